"""The list and the form of each row of the table of definitions."""

from copy import copy
from typing import Any, Generic

from django import forms
from django.contrib import admin, messages
from django.db import models
from django.forms.models import construct_instance
from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst

from schedulers import permissions, resources
from schedulers.admin.conditional import Conditional, check_unchanged, fingerprint
from schedulers.admin.fields import JSONArea, MultiplePicker, Picker, refusals
from schedulers.admin.listing import ListPages
from schedulers.admin.pages import FORM, READ, Route, actor, posted
from schedulers.admin.sorting import SortedPages
from schedulers.models import Scheduler, Target
from schedulers.operations import definitions, references
from schedulers.operations.validation import REFERENCES
from schedulers.resources import M


class DefinitionForm(Conditional, forms.ModelForm, Generic[M]):
    """It only reads what was typed. The operation that saves the row checks it."""

    seen = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.concealed = [name for name in getattr(self.instance, "secret_fields", ()) if name in self.fields]
        for name in self.concealed:
            field, stored = self.fields[name], bool(self.instance.pk)
            hint = "Stored. Leave it empty to keep it." if stored else ""
            if self.data.get(name):
                hint = "Type it again. A secret is never sent back to the page."
            field.widget = forms.PasswordInput(
                {"class": "is-wide", "autocomplete": "new-password", "placeholder": hint}
            )
            field.required = not stored
            self.initial.pop(name, None)
        self.initial["seen"] = fingerprint(definitions.values_of(self.instance)) if self.instance.pk else ""

    def clean(self) -> None:
        super().clean()
        for name in self.concealed:
            self.cleaned_data[name] = self.cleaned_data.get(name) or getattr(self.instance, name)

    def _post_clean(self) -> None:
        pass

    def built(self) -> M:
        """A copy of the row with what was typed. A field that is empty, or does not apply, has its default."""
        row = construct_instance(self, copy(self.instance))
        for field in row._meta.concrete_fields:
            if field.name in self.fields and self.cleaned_data.get(field.name) is None:
                setattr(row, field.attname, field.get_default())
        return row


class DefinitionPages(SortedPages[M]):
    """A plain definition needs no subclass. Others set ModelAdmin's own `form`, `fields` and `list_display`.

    ModelAdmin builds the form and the columns, but its views are not used. They put a whole POST in one transaction,
    which on SQLite would stop beat while every scheduler of the definition is checked again, and they cannot show a
    refusal from `save_model` or `delete_model`. Its list counts rows, and sorts only by what the database holds.
    """

    routes: tuple[Route, ...] = (
        *ListPages.routes,
        Route("add/", "add", "add", FORM),
        Route("<pk>/change/", "change", "view", FORM),
        Route("<pk>/delete/", "delete", "delete", FORM),
    )
    form = DefinitionForm
    form_template = "definition"
    search_fields = ("name",)
    search_help_text = "Search by name"
    is_short = True

    def __init__(self, model: type[models.Model], admin_site: admin.AdminSite) -> None:
        if self.list_display == ("__str__",):
            # Unless a subclass chooses, every field that is not a secret.
            self.list_display = [name.removesuffix("_id") for name in definitions.values_of(model())]
        super().__init__(model, admin_site)
        self.lead = resources.table()[model].about

    def formfield_for_dbfield(self, db_field: models.Field, request: HttpRequest, **options: Any) -> forms.Field | None:
        if isinstance(db_field, models.JSONField):
            return JSONArea(label=capfirst(db_field.verbose_name), help_text=db_field.help_text, rows=4)
        if isinstance(db_field, models.CharField) and (db_field.max_length or 0) >= 500:
            options["widget"] = forms.TextInput({"class": "is-wide"})
        if db_field.is_relation:
            options["widget"] = MultiplePicker if db_field.many_to_many else Picker
        return db_field.formfield(**options)

    def add_page(self, request: HttpRequest) -> HttpResponse:
        return self._edit(request, self.model(**self.blank(request)), f"Add {self.opts.verbose_name}")

    def change_page(self, request: HttpRequest, row: M) -> HttpResponse:
        if request.method not in READ:
            self.right("change").require(request.user)
        return self._edit(request, row, str(row))

    def delete_page(self, request: HttpRequest, row: M) -> HttpResponse:
        def delete(values: object) -> HttpResponse:
            definitions.delete(copy(row), by=actor(request))
            return self.done(request, f"Deleted {row}.", self.url("changelist"))

        page = {
            "trail": self.trail(row),
            "lead": "This cannot be undone.",
            "button": "Delete",
            "button_class": "is-bad",
        }
        return self.ask(request, f"Delete {row}?", forms.Form(posted(request)), delete, **page)

    def blank(self, request: HttpRequest) -> dict[str, object]:
        """What a new row starts with."""
        return {}

    def about(self, request: HttpRequest, row: M) -> dict[str, object]:
        """Extra template context for a stored row's page."""
        return {}

    def _edit(self, request: HttpRequest, row: M, title: str) -> HttpResponse:
        form: Any = self.get_form(request, row)(posted(request), instance=row)
        if form.is_valid():
            with refusals(form, getattr(form, "places", None)):
                check_unchanged(form, row)
                saved = definitions.saver(self.model)(form.built(), by=actor(request))
                if warning := references.broken(saved):
                    self.message_user(request, warning, messages.WARNING)
                stay = "_continue" in request.POST
                return self.done(
                    request, f"Saved {saved}.", self.url("change", saved.pk) if stay else self.url("changelist")
                )
        context: dict[str, object] = {"may_save": self.right("change" if row.pk else "add").held_by(request.user)}
        if row.pk:
            context |= self.about(request, row)
            context["audit_url"] = self.audit_url(request, row)
            context["delete_url"] = self.url("delete", row.pk) if self.may(request, "delete") else ""
            scope = {column: row.pk for column, model in REFERENCES.items() if model is self.model}
            if isinstance(row, Target) and permissions.to("add", Scheduler).held_by(request.user):
                context["schedule_url"] = self.url("add", of=Scheduler, **scope)
            if scope and permissions.VIEW.held_by(request.user):
                context["users_url"] = self.url("changelist", of=Scheduler, **scope)
        return self.render(
            request, self.form_template, title, form=form, row=row, trail=self.trail(), lead=self.lead, **context
        )
