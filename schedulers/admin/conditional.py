"""Forms that show only what applies, rows that can be added, and noticing another editor."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

from django import forms
from django.db.models import Model
from django.http import QueryDict
from django.utils.crypto import salted_hmac

from schedulers.errors import Conflict
from schedulers.models import AuditEntry
from schedulers.text import wording

F = TypeVar("F", bound=forms.Field)


def only(when: str, field: F) -> F:
    """The field applies only while another has one of some values, as in "kind=report reminder"."""
    field.when = when  # type: ignore[attr-defined]
    return field


def tabs(label: str, choices: Mapping[str, str]) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, choices=list(choices.items()), widget=forms.RadioSelect)


class Conditional(forms.BaseForm):
    """A field that does not apply is left out of `cleaned_data`, and what was typed in it is no error."""

    def clean(self) -> None:
        for name, field in self.fields.items():
            chooser, _, values = getattr(field, "when", "").partition("=")
            if chooser and self.cleaned_data.get(chooser) not in values.split():
                self.cleaned_data.pop(name, None)
                self.errors.pop(name, None)
            elif isinstance(text := self.cleaned_data.get(name), str):
                self.cleaned_data[name] = text.replace("\r\n", "\n")


class Entries(forms.BaseFormSet):
    deletion_widget = forms.HiddenInput

    @classmethod
    def of(
        cls,
        form: type[forms.Form],
        prefix: str,
        data: Mapping[str, object] | None,
        initial: Sequence[Mapping[str, object]],
        **options: Any,
    ) -> Self:
        formset = forms.formset_factory(form, cls, extra=0, can_delete=True)
        sent = data if data and f"{prefix}-TOTAL_FORMS" in data else None
        return formset(sent, initial=list(initial), prefix=prefix, form_kwargs=options)

    def kept(self) -> list[dict[str, object]]:
        """The values of each row that is filled in and was not removed."""
        if not self.is_valid():
            raise forms.ValidationError("Correct the rows that are marked.")
        rows = [form.cleaned_data for form in self.forms if form.cleaned_data and form not in self.deleted_forms]
        return [{name: value for name, value in row.items() if name != "DELETE"} for row in rows]


def fingerprint(values: Mapping[str, object]) -> str:
    """Sent with a form, to tell whether the row has been changed since, even by plain SQL."""
    return salted_hmac("onbeat.admin", repr(sorted(values.items())), algorithm="sha256").hexdigest()


def check_unchanged(form: forms.BaseForm, row: Model) -> None:
    """Refuse if the row has changed since the form was opened. What was typed is kept, and a second try saves."""
    if form.cleaned_data.get("seen", "") in ("", form.initial["seen"]):
        return
    data = QueryDict(mutable=True)
    data.update(form.data)
    data["seen"] = form.initial["seen"]
    form.data = data
    kind = row._meta.verbose_name
    edits = AuditEntry.objects.filter(subject_type=kind, subject_id=str(row.pk))
    last = edits.filter(action__in=["update", "pause", "resume"]).order_by("-pk").first()
    latest = (
        f" The last edit on record is by {last.actor}, on {wording.stamp(last.at)}: {', '.join(last.after or ())}."
        if last
        else ""
    )
    raise Conflict(
        f"Somebody else changed this {kind} while you were editing.{latest} Save again to overwrite their changes."
    )
