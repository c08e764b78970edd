"""A scheduler's recipients, format and delivery, as ordinary fields."""

from typing import Any

from django import forms
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.http import HttpRequest, HttpResponse, QueryDict

from schedulers import permissions
from schedulers.admin import scheduler
from schedulers.admin.addresses import number
from schedulers.admin.conditional import only
from schedulers.admin.fields import pick_many
from schedulers.admin.scheduler.form import SchedulerForm
from schedulers.models import Report, Scheduler
from workers.admin import command_lines, recipients
from workers.admin.parameters import Parameters
from workers.delivery import mailer
from workers.delivery.options import FORMAT_NAMES
from workers.jobs import definition
from workers.models import AlertRule, Channel

BOTH, REPORT = "kind=report reminder", "kind=report"
DELIVERY, FILE = ("options_interface", "delivery"), ("options_interface", "output", "file")
#: Where each field's value is in `params`.
PATHS = {
    "to_users": (*DELIVERY, "deliver_to", "user_id"),
    "to_groups": (*DELIVERY, "deliver_to", "group_id"),
    "to_addresses": (*DELIVERY, "deliver_to", "email"),
    "to_channels": (*DELIVERY, "channels"),
    "subject": ("subject",),
    "message": ("message",),
    "by_mail": (*DELIVERY, "email"),
    "in_inbox": (*DELIVERY, "web_notification"),
    "formats": (*FILE, "format"),
    "file_type": (*FILE, "type"),
    "filename": (*FILE, "filename"),
    "charts": ("report_params", "include_charts"),
    "only_with_rows": (*DELIVERY, "only_with_rows"),
}
FORMATS = {"pdf": "PDF", "xlsx": "Excel", "csv": "CSV", "json": "JSON"}


def _tick(when: str, label: str) -> forms.BooleanField:
    return only(when, forms.BooleanField(label=label, required=False))


class DeliveringForm(SchedulerForm):
    """The JSON box holds all of `params`. A field that was changed is written over it, and no other."""

    parameters = only(REPORT, Parameters())
    to_users = only(BOTH, pick_many(get_user_model(), label="Users", help_text="With nobody named, its owner."))
    to_groups = only(BOTH, pick_many(Group, label="Groups"))
    to_addresses = only(BOTH, recipients.Addresses(label="Addresses", example="finance@example.com, …"))
    to_channels = only(BOTH, pick_many(Channel, label="Channels"))
    subject = only(BOTH, forms.CharField(required=False, widget=forms.TextInput({"class": "is-wide"})))
    message = only(BOTH, forms.CharField(required=False, widget=forms.Textarea({"rows": 2})))
    by_mail = _tick(BOTH, "Send by mail")
    in_inbox = _tick(BOTH, "Put in the inbox")
    formats = only(
        REPORT,
        forms.MultipleChoiceField(
            choices=[(name, name) for name in FORMATS.values()], required=False, widget=forms.CheckboxSelectMultiple
        ),
    )
    file_type = only(
        REPORT,
        forms.ChoiceField(
            label="Send the file as", choices=[("Attachment", "An attachment"), ("Direct", "A link")], required=False
        ),
    )
    filename = only(
        REPORT,
        forms.CharField(label="File name", required=False, widget=forms.TextInput({"placeholder": "sales_{{date}}"})),
    )
    charts = _tick(REPORT, "Include charts")
    only_with_rows = _tick(REPORT, "Send only if there are rows")

    def __init__(self, data: QueryDict | None, source: Scheduler, user: permissions.User, lookup_url: str) -> None:
        super().__init__(data, source, user, lookup_url)
        chosen = number(data.get("report")) if data else source.report_id
        self.fields["parameters"].widget.report = Report.objects.filter(pk=chosen).first() if chosen else None

    def shown(self, source: Scheduler) -> dict[str, object]:
        # A worker's params may use the same keys for something else.
        params = {} if source.worker_id else source.params
        found = {name: recipients.read(params, path) for name, path in PATHS.items()}
        mixed = [str(key) for key in recipients.listed(recipients.read(params, ["recipients"]))]
        users = [*recipients.listed(found["to_users"]), *(key for key in mixed if "@" not in key)]
        formats = [
            name.strip().lower() for item in recipients.listed(found["formats"]) for name in str(item).split(",")
        ]
        return {
            **super().shown(source),
            **found,
            "parameters": Parameters.read(params),
            "to_users": recipients.existing(get_user_model(), users),
            "to_groups": recipients.existing(Group, found["to_groups"]),
            "to_addresses": [*recipients.listed(found["to_addresses"]), *(key for key in mixed if "@" in key)],
            "to_channels": recipients.channel_ids(found["to_channels"]),
            "by_mail": found["by_mail"] is not False,
            "formats": [FORMATS[FORMAT_NAMES[name]] for name in formats if name in FORMAT_NAMES] or ["CSV"],
            "file_type": "Direct" if str(found["file_type"]).strip().lower() == "direct" else "Attachment",
        }

    def whole_params(self) -> object:
        params, typed = super().whole_params(), self.cleaned_data
        params = Parameters.written(params, self.initial["parameters"], typed.get("parameters"))
        changed = {name for name in PATHS if name in typed and self._differs(name)}
        if not isinstance(params, dict) or not changed:
            return params
        values = {name: typed[name] for name in PATHS if name in typed}
        values |= {name: recipients.keys(typed[name]) for name in ("to_users", "to_groups")}
        values["to_channels"] = [channel.name for channel in typed["to_channels"]]
        if changed & {"to_users", "to_addresses"}:
            # People can be named in two places, and the fields showed both. A reminder's usual one is `recipients`.
            changed |= {"to_users", "to_addresses"}
            people = None
            if typed["kind"] == "reminder":
                people, values["to_users"], values["to_addresses"] = values["to_users"] + values["to_addresses"], [], []
            params = recipients.written(params, ["recipients"], people or None)
        if len(values.get("formats", ())) == 1:
            values["formats"] = values["formats"][0]
        for name in filter(changed.__contains__, PATHS):
            params = recipients.written(params, PATHS[name], None if values[name] in ("", []) else values[name])
        return params

    def delivery_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in ("parameters", *PATHS)]

    def commands(self) -> list[str]:
        typed = self.cleaned_data
        if not (worker := typed.get("worker")) or not isinstance(params := typed.get("params") or {}, dict):
            return []
        try:
            definition.check(worker)
            return [
                command_lines.as_run(action.command, params, self.source.pk or "ID", pass_params=worker.pass_params)
                for action in definition.actions(worker, typed.get("steps") or None)
                if action.type == "command"
            ]
        except forms.ValidationError:
            # Show no preview. The error is reported on saving.
            return []

    def _differs(self, name: str) -> bool:
        if name in ("subject", "message", "filename"):
            return self.cleaned_data[name] != str(self.initial[name] or "").strip()
        return name in self.changed_data


class SchedulerPages(scheduler.SchedulerPages):
    scheduler_form = DeliveringForm

    def render(self, request: HttpRequest, template: str, title: object, **context: Any) -> HttpResponse:
        if template == "dashboard" and mailer.only_saves():
            template = "dashboard_without_mail"
        if isinstance(form := context.get("form"), DeliveringForm):
            form.fields["parameters"].widget.url = self.url("parameters", of=Report)
        return super().render(request, template, title, **context)

    def more_tools(self, request: HttpRequest, scheduler: Scheduler) -> list[tuple[str, str]]:
        tools = super().more_tools(request, scheduler)
        if scheduler.report_id and permissions.EDIT.held_by(request.user):
            tools.append(
                ("Preview the report", self.url("preview", scheduler.report_id, of=Report, scheduler_id=scheduler.pk))
            )
        if permissions.to("add", AlertRule).held_by(request.user):
            tools.append(("Add an alert", self.url("add", of=AlertRule, scheduler_id=scheduler.pk)))
        return tools
