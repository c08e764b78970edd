"""Alert rules, and the incidents that they are about."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db.models import F, Q, QuerySet, Value
from django.db.models.functions import Concat
from django.http import HttpRequest, HttpResponse

from schedulers import permissions
from schedulers.admin import markup
from schedulers.admin.addresses import number
from schedulers.admin.conditional import only
from schedulers.admin.definitions import DefinitionForm, DefinitionPages
from schedulers.admin.fields import pick_many
from schedulers.admin.listing import Filter, ListPages
from schedulers.admin.pages import WRITE, Route, actor
from schedulers.admin.sorting import Orders, SortedPages, alphabetical, first_of
from schedulers.text import wording
from workers.admin import recipients
from workers.admin.executions import DELIVERIES_SHOWN, TONES
from workers.alerts import incidents, rules
from workers.models import AlertRule, Channel, Incident

EVERY, GONE = "All schedulers", "A deleted scheduler"
STATES = {"open": Q(closed_at=None), "closed": ~Q(closed_at=None)}


class RuleForm(DefinitionForm[AlertRule]):
    to_users = pick_many(get_user_model(), label="Users", help_text="With nobody named, the scheduler's owner.")
    to_groups = pick_many(Group, label="Groups")
    to_addresses = recipients.Addresses(label="Addresses", example="on-call@example.com, …")
    to_channels = pick_many(Channel, label="Channels")
    field_order = ("event", "scheduler", *rules.OPTIONS, "to_users", "to_groups", "to_addresses", "to_channels")
    places = {"deliver_to": "to_addresses", "channels": "to_channels"}

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        for name, events in rules.OPTIONS.items():
            only(f"event={' '.join(events)}", self.fields[name]).widget.attrs.pop("class", None)
        self.fields["deadline"].widget = forms.TextInput({"placeholder": "06:00"})
        named = self.instance.deliver_to
        self.initial = {
            **self.initial,
            "to_users": recipients.existing(get_user_model(), recipients.read(named, ["user_id"])),
            "to_groups": recipients.existing(Group, recipients.read(named, ["group_id"])),
            "to_addresses": recipients.listed(recipients.read(named, ["email"])),
            "to_channels": recipients.channel_ids(self.instance.channels),
        }

    def built(self) -> AlertRule:
        rule, typed = super().built(), self.cleaned_data
        named = {
            "user_id": recipients.keys(typed["to_users"]),
            "group_id": recipients.keys(typed["to_groups"]),
            "email": typed["to_addresses"],
        }
        rule.deliver_to = {key: value for key, value in named.items() if value}
        rule.channels = [channel.name for channel in typed["to_channels"]]
        return rule


class RulePages(DefinitionPages[AlertRule]):
    form = RuleForm
    fields = ("event", "scheduler", *rules.OPTIONS, "email", "inbox", "status")
    list_display = ("tells_of", "covers", "by", "state")
    search_help_text = ""

    def blank(self, request: HttpRequest) -> dict[str, object]:
        return {"event": "failed", "scheduler_id": number(request.GET.get("scheduler_id"))}

    def shown(self, rows: QuerySet[AlertRule]) -> QuerySet[AlertRule]:
        return rows.select_related("scheduler")

    def tells_of(self, rule: AlertRule) -> str:
        detail = rule.failures or rule.deadline or wording.span(rule.seconds)
        return rule.get_event_display() + (f" ({detail})" if detail else "")

    @admin.display(description="for")
    def covers(self, rule: AlertRule) -> str:
        return str(getattr(rule, "scheduler", None) or GONE) if rule.scheduler_id else EVERY

    def by(self, rule: AlertRule) -> str:
        media = [name for name, used in (("mail", rule.email), ("inbox", rule.inbox)) if used]
        return ", ".join([*media, *map(str, recipients.listed(rule.channels))])

    def state(self, rule: AlertRule) -> str:
        return markup.badge("on", "good") if rule.status else markup.badge("off", "idle")


class IncidentPages(SortedPages[Incident]):
    routes = (
        *ListPages.routes,
        Route("<int:pk>/", "detail"),
        Route("<int:pk>/close/", "close", permissions.OPERATE, WRITE),
    )
    row_page = "detail"
    lead = "Each stretch of trouble, and who was told of it."
    list_display = ("incident", "state", "opened", "details")
    filters = (Filter("state", "State", {word: (word.capitalize(), rule.copy) for word, rule in STATES.items()}),)
    orders: Orders = {
        "incident": alphabetical(Concat("subject", Value(": "), "kind")),
        "state": first_of(STATES.items()),
        "opened": F("opened_at"),
        "details": alphabetical("detail"),
    }
    newest_first = True

    def incident(self, incident: Incident) -> str:
        return str(incident)

    def state(self, incident: Incident) -> str:
        return markup.badge("closed", "idle") if incident.closed_at else markup.badge("open", "bad")

    def opened(self, incident: Incident) -> str:
        return markup.when(incident.opened_at)

    def details(self, incident: Incident) -> str:
        return incident.detail

    def detail_page(self, request: HttpRequest, incident: Incident) -> HttpResponse:
        told = [(alert, TONES[alert.state]) for alert in incident.alerts.all()[:DELIVERIES_SHOWN]]
        page = {"incident": incident, "state": self.state(incident), "deliveries": told, "trail": self.trail()}
        page["close_url"] = self.url("close", incident.pk)
        return self.render(request, "incident", incident, **page)

    def close_page(self, request: HttpRequest, incident: Incident) -> HttpResponse:
        incidents.close(incident, by=actor(request))
        return self.done(
            request, "Closed. If the trouble goes on, that is a new incident.", self.url("detail", incident.pk)
        )
