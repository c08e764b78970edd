"""Form fields that the pages share."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django import forms
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Model
from django.forms.models import ModelChoiceIterator
from django.forms.renderers import BaseRenderer
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from schedulers.admin.addresses import BadAddress
from schedulers.errors import Conflict, error_message
from schedulers.text import json_input, wording


def code(**attrs: object) -> dict[str, object]:
    return {"class": "ob-code", "spellcheck": "false", "autocapitalize": "off", "autocomplete": "off", **attrs}


@contextmanager
def refusals(form: forms.BaseForm, places: Mapping[str, str] | None = None) -> Iterator[None]:
    """Show an operation's refusal on the form, beside the field at fault. `places` gives the form's own names."""
    try:
        yield
    except BadAddress:
        raise
    except (Conflict, PermissionDenied) as error:
        form.add_error(None, str(error))
    except ValidationError as error:
        for field, causes in error.update_error_dict({}).items():
            head = field.split(".")[0].split("[")[0]
            place = (places or {}).get(head, head.removesuffix("_id"))
            if place in form.fields and field == head:
                form.add_error(place, ValidationError(causes))
            else:
                form.add_error(place if place in form.fields else None, error_message(ValidationError({field: causes})))


class JSONArea(forms.CharField):
    """JSON, indented, with a mistake pointed out by line and column."""

    def __init__(self, *, rows: int = 6, example: str = "", **options: Any) -> None:
        super().__init__(widget=forms.Textarea(code(rows=rows, placeholder=example)), required=False, **options)

    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        try:
            return json_input.read(text, "text") if text else None
        except ValidationError as error:
            raise ValidationError(error.messages) from None

    @staticmethod
    def text(value: object) -> str:
        if value is None or value in ({}, []):
            return ""
        # Plain SQL can store text that is not JSON. It is shown as it is, so that it can be corrected.
        return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)

    def prepare_value(self, value: Any) -> Any:
        return self.text(value)

    def has_changed(self, initial: Any, data: Any) -> bool:
        return self.text(initial).split() != (data or "").split()


class Lines(forms.CharField):
    """A list of texts, one a line."""

    def __init__(self, *, rows: int = 3, example: str = "", **options: Any) -> None:
        super().__init__(widget=forms.Textarea(code(rows=rows, placeholder=example)), required=False, **options)

    def to_python(self, value: Any) -> Any:
        return [line.strip() for line in str(super().to_python(value)).splitlines() if line.strip()]

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(map(str, value)) if isinstance(value, list) else value


class Words(forms.CharField):
    """A list of texts, separated by commas."""

    def __init__(self, *, example: str = "", **options: Any) -> None:
        super().__init__(widget=forms.TextInput({"placeholder": example}), required=False, **options)

    def to_python(self, value: Any) -> Any:
        return [word.strip() for word in str(super().to_python(value)).split(",") if word.strip()]

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(map(str, value)) if isinstance(value, list) else value

    def has_changed(self, initial: Any, data: Any) -> bool:
        return self.to_python(self.prepare_value(initial)) != self.to_python(data)


class LocalTime(forms.Field):
    """A time without a zone. Django's own field would read it in the site's, and it is meant in the scheduler's."""

    def __init__(self, **options: Any) -> None:
        widget = forms.DateTimeInput({"type": "datetime-local", "step": 1}, format="%Y-%m-%dT%H:%M:%S")
        super().__init__(widget=widget, **{"required": False, **options})

    def to_python(self, value: Any) -> datetime | None:
        try:
            return datetime.fromisoformat(value.strip()) if value else None
        except ValueError:
            raise ValidationError("Must be a date and a time, such as 2030-12-15 15:00.") from None

    @staticmethod
    def shown(moment: datetime | None, zone_name: str) -> datetime | None:
        return moment and moment.astimezone(wording.zone_of(zone_name)).replace(tzinfo=None, microsecond=0)


class Suggesting(forms.TextInput):
    """Any text, with the known values on offer."""

    def __init__(self, known: Callable[[], Iterable[str]], attrs: Mapping[str, object] | None = None) -> None:
        super().__init__({"autocomplete": "off", **(attrs or {})})
        self.known = known

    def render(
        self, name: str, value: Any, attrs: dict[str, Any] | None = None, renderer: BaseRenderer | None = None
    ) -> SafeString:
        box = super().render(name, value, {**(attrs or {}), "list": f"{name}-known"}, renderer)
        options = format_html_join("", '<option value="{}">', ([known] for known in sorted(self.known())))
        return format_html('{}<datalist id="{}-known">{}</datalist>', box, name, options)


class Picker(forms.Select):
    """The admin's own search box, fed by `lookups`. It draws only what is chosen, however many rows there are."""

    choices: ModelChoiceIterator

    class Media:
        js = tuple(
            f"admin/js/{name}.js"
            for name in ("vendor/jquery/jquery.min", "vendor/select2/select2.full.min", "jquery.init", "autocomplete")
        )
        css = {"screen": ("admin/css/vendor/select2/select2.min.css", "admin/css/autocomplete.css")}

    def __init__(self) -> None:
        searching = {"data-ajax--delay": 200, "data-theme": "admin-autocomplete"}
        super().__init__({"class": "admin-autocomplete", "data-placeholder": "", **searching})

    def build_attrs(self, base_attrs: dict[str, Any], extra_attrs: dict[str, Any] | None = None) -> dict[str, Any]:
        clearable = not self.is_required and not self.allow_multiple_selected
        return {**super().build_attrs(base_attrs, extra_attrs), "data-allow-clear": json.dumps(clearable)}

    def use_required_attribute(self, initial: Any) -> bool:
        return False

    def optgroups(
        self, name: str, value: list[str], attrs: dict[str, Any] | None = None
    ) -> list[tuple[str | None, list[dict[str, Any]], int | None]]:
        try:
            chosen = list(self.choices.queryset.filter(pk__in=[key for key in value if key]))
        except (ValueError, ValidationError):
            chosen = []
        blank = [] if self.allow_multiple_selected else [self.create_option(name, "", "", False, 0)]
        return [(None, blank + [self.create_option(name, row.pk, str(row), True, 1) for row in chosen], 0)]


class MultiplePicker(Picker, forms.SelectMultiple):
    pass


def pick(model: type[Model], **options: Any) -> forms.ModelChoiceField:
    return forms.ModelChoiceField(model._default_manager.all(), widget=Picker, **{"required": False, **options})


def pick_many(model: type[Model], **options: Any) -> forms.ModelMultipleChoiceField:
    return forms.ModelMultipleChoiceField(
        model._default_manager.all(), widget=MultiplePicker, required=False, **options
    )


def connect_pickers(form: forms.BaseForm, lookup_url: str) -> None:
    """Give the form's pickers their search URL, which depends on the admin site."""
    for field in form.fields.values():
        if isinstance(field.widget, Picker):
            field.widget.attrs["data-ajax--url"] = (
                f"{lookup_url}?of={field.widget.choices.queryset.model._meta.label_lower}"
            )
