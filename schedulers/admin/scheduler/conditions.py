"""One row of the Triggers tab. Its boxes follow from the fields of the condition types."""

import json
from typing import Any, get_args

from django import forms
from pydantic.fields import FieldInfo

from schedulers.admin.conditional import Conditional, only
from schedulers.admin.fields import JSONArea, code, connect_pickers, pick
from schedulers.text.json_types import JsonObject
from schedulers.timing import forms as simple_forms
from schedulers.timing.errors import TimingError
from schedulers.triggers.types import ENDINGS, REFERENCES, TYPES, Match


class TimeOrCron(forms.CharField):
    """A time of day stands for the expression that fires at it daily."""

    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        try:
            return simple_forms.read({"unit": "day", "time": text}).expression
        except TimingError:
            return text

    def prepare_value(self, value: Any) -> Any:
        return simple_forms.time_of_day(str(value)) or value


def _box(name: str, field: FieldInfo, *, required: bool) -> forms.Field:
    label, example = field.title or name, next(iter(field.examples or ()), "")
    if name in REFERENCES:
        return pick(REFERENCES[name], label=label, required=required)
    if name == "schedule":
        return TimeOrCron(label="Time of day, or cron", widget=forms.TextInput(code(placeholder="06:00")))
    if Match in get_args(field.annotation):
        return JSONArea(label=label, example=json.dumps(example), rows=1)
    if isinstance(field.default, str):
        choices = [(choice, ENDINGS.get(choice, choice)) for choice in get_args(field.annotation)]
        return forms.ChoiceField(label=label, choices=choices, initial=field.default)
    return forms.CharField(
        label=label, required=required, widget=forms.TextInput(code(placeholder=example) if example else {})
    )


def _boxes() -> dict[str, forms.Field]:
    """A field that several types have is one box."""
    by_name: dict[str, dict[str, FieldInfo]] = {}
    for kind, condition in TYPES.items():
        for name, field in condition.model_fields.items():
            by_name.setdefault(name, {})[kind] = field
    choices = [(kind, condition.label) for kind, condition in TYPES.items()]
    boxes: dict[str, forms.Field] = {"type": forms.ChoiceField(label="When", choices=choices, initial="job")}
    for name in sorted(list(by_name)[1:], key=lambda name: name == "match"):
        fields = list(by_name[name].values())
        box = _box(name, fields[0], required=all(field.is_required() for field in fields))
        boxes[name] = only(f"type={' '.join(by_name[name])}", box)
    return boxes


class ConditionForm(Conditional, type("Boxes", (forms.Form,), _boxes())):  # type: ignore[misc]
    """Its fields have the names of an entry of `triggers`."""

    def __init__(self, *, lookup_url: str, **options: Any) -> None:
        super().__init__(**options)
        connect_pickers(self, lookup_url)


def entry(values: dict[str, object]) -> JsonObject:
    """Defaults are left out, as they are when the API is used."""
    fields = TYPES[str(values["type"])].model_fields
    return {
        name: getattr(v, "pk", v) for name, v in values.items() if v and name in fields and v != fields[name].default
    }
