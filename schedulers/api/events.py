"""/events."""

from typing import Any

from rest_framework.request import Request
from rest_framework.response import Response

from schedulers import permissions
from schedulers.api import schemas
from schedulers.api.definitions import NamedQuery
from schedulers.api.endpoints import Endpoint, Page, operation, route
from schedulers.models import Event
from schedulers.operations import model_fields, records
from schedulers.triggers import events
from schedulers.triggers.events import EventFields

Shown: Any = model_fields.shown(Event, outcomes=list[schemas.Outcome])


class Events(Endpoint):
    @operation(permissions.to("view", Event), query=NamedQuery, returns=Page(Shown))
    def get(self, request: Request) -> Response:
        """List events, newest first, with what each has started"""
        chosen = Event.objects.filter(**self.query.model_dump(include={"name"}, exclude_none=True))
        return self.page(chosen, records.events)

    @operation(
        permissions.OPERATE,
        body=EventFields | list[EventFields],
        example={"name": "invoice.paid", "payload": {"invoice": 1042}, "idempotency_key": "invoice-1042"},
        returns=Shown | list[Shown],
        status=201,
    )
    def post(self, request: Request) -> Response:
        """Send an event, or a list of them

        A repeated `idempotency_key` answers with the first event. A list is stored whole or not at all, and the answer
        is a list in the same order.
        """
        body: Any = request.data
        if isinstance(body, list):
            return Response(records.events(events.send_many(body, by=self.actor)), 201)
        return Response(records.events([events.send(body, by=self.actor)])[0], 201)


urlpatterns = [route("events", Events)]
