"""The events that were sent, and sending one."""

from django import forms
from django.contrib import admin, messages
from django.db.models import F, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from schedulers import permissions
from schedulers.admin import markup
from schedulers.admin.fields import JSONArea
from schedulers.admin.listing import ListPages
from schedulers.admin.outcomes import with_deleted_names
from schedulers.admin.pages import FORM, Route, actor, posted
from schedulers.admin.scanning import ScannedPages
from schedulers.admin.sorting import Orders
from schedulers.models import Event
from schedulers.text import wording
from schedulers.triggers import events, receptions


class EventForm(forms.Form):
    name = forms.CharField()
    idempotency_key = forms.CharField(required=False, help_text="A second event with the same key is ignored.")
    payload = JSONArea(example='{"invoice": 42}')


class EventPages(ScannedPages[Event]):
    routes = (*ListPages.routes, Route("add/", "add", permissions.OPERATE, FORM))
    row_page = ""
    list_template = "event_list"
    lead = "Named events that were sent to start schedulers."
    list_display = ("name", "sent", "sent_by", "carries")
    search_help_text = "An event's exact name"
    orders: Orders = {"sent": F("received_at")}
    indexed_orders = ("sent",)
    made_at = "received_at"

    def search(self, rows: QuerySet[Event], text: str) -> QuerySet[Event]:
        return rows.filter(name=text)

    def describe(self, request: HttpRequest, rows: list[Event]) -> dict[str, object]:
        for event, outcomes in zip(rows, with_deleted_names(receptions.of_events(rows)), strict=True):
            vars(event)["outcomes"] = outcomes
        return super().describe(request, rows)

    def sent(self, event: Event) -> str:
        return markup.when(event.received_at)

    @admin.display(description="payload")
    def carries(self, event: Event) -> str:
        return JSONArea.text(event.payload)

    def add_page(self, request: HttpRequest) -> HttpResponse:
        def send(values: dict[str, object]) -> HttpResponse:
            given = {name: value for name, value in values.items() if value not in (None, "")}
            event = events.send(given, by=actor(request))
            if not event.sent_before:
                return self.done(request, f"Sent {event}. The list shows what it started.", self.url("changelist"))
            first = wording.stamp(event.received_at)
            self.message_user(request, f"Not sent: {event} was sent with this key on {first}.", messages.WARNING)
            return HttpResponseRedirect(self.url("changelist", q=event.name))

        return self.ask(request, "Send an event", EventForm(posted(request)), send, trail=self.trail(), button="Send")
