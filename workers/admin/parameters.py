"""A box for each parameter of a report's query, with the date templates on offer."""

import json
from collections.abc import Mapping
from typing import Any

from django import forms
from django.forms.renderers import BaseRenderer
from django.template.loader import render_to_string
from django.utils.safestring import SafeString

from schedulers.models import Report
from schedulers.text import json_input
from schedulers.timing import templates
from workers.admin import recipients
from workers.reports import options

TEMPLATES = ["{{" + name + "}}" for name in (*templates.DAYS, "slot", "previous_slot")]


class Boxes(forms.Widget):
    """Its value is the text of each box, by the parameter's name."""

    use_fieldset = True
    report: Report | None = None
    #: Where a script gets the boxes of another report.
    url = ""

    class Media:
        js = ("onbeat/parameters.js",)
        css = {"all": ("onbeat/parameters.css",)}

    def value_from_datadict(self, data: Mapping[str, str], files: object, name: str) -> dict[str, str]:
        keys = {parameter: f"{name}-{parameter}" for parameter in options.parameters(self.report)}
        return {parameter: data[key].strip() for parameter, key in keys.items() if key in data}

    def render(
        self,
        name: str,
        value: Mapping[str, str] | None,
        attrs: dict[str, Any] | None = None,
        renderer: BaseRenderer | None = None,
    ) -> SafeString:
        boxes = {parameter: (value or {}).get(parameter, "") for parameter in options.parameters(self.report)}
        context = {"name": name, "boxes": boxes, "templates": TEMPLATES, "url": self.url}
        return render_to_string("onbeat/admin/parts/parameters.html", context)


class Parameters(forms.Field):
    def __init__(self) -> None:
        super().__init__(label="The query's parameters", widget=Boxes, required=False)

    @staticmethod
    def read(params: object) -> dict[str, str]:
        given = recipients.read(params, ["report_params"])
        return {name: _text(value) for name, value in given.items()} if isinstance(given, dict) else {}

    @staticmethod
    def written(params: object, shown: dict[str, str], typed: dict[str, str] | None) -> object:
        """The params, with each box that was changed written over them. An empty box gives nothing."""
        changed = {name: text for name, text in (typed or {}).items() if text != shown.get(name, "")}
        if not changed or not isinstance(params, dict | None):
            return params
        given = recipients.read(params, ["report_params"])
        kept = (
            {name: value for name, value in given.items() if changed.get(name) != ""} if isinstance(given, dict) else {}
        )
        return recipients.written(params, ["report_params"], kept | {n: _value(t) for n, t in changed.items() if t})


def _value(text: str) -> object:
    """JSON where it plainly is JSON. Text such as 007, 1.10 or NaN stays as it was typed."""
    try:
        value = json_input.parse(text)
    except json_input.BadJSON:
        return text
    return text if isinstance(value, int | float) and json.dumps(value) != text else value


def _text(value: object) -> str:
    if isinstance(value, str) and value.isprintable() and value == value.strip() != "" and _value(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False)
