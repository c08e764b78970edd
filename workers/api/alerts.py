"""/incidents."""

from datetime import datetime

from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from schedulers import permissions
from schedulers.api import schemas
from schedulers.api.endpoints import Endpoint, Page, PageQuery, each, find, operation, route
from schedulers.operations import model_fields, records
from schedulers.text import parsing
from workers.alerts import incidents
from workers.models import Incident

READ = permissions.to("view", Incident)


class IncidentQuery(PageQuery):
    open: bool | None = Field(None, description="Whether it is still going on.")
    scheduler_id: parsing.Id | None = None
    kind: Incident.Kind | None = None


class SentAlert(schemas.Shape):
    event: str
    medium: str
    recipient: str
    state: str = Field(examples=["sent"])
    detail: str
    attempts: int
    sent_at: datetime | None


Listed = model_fields.shown(Incident)
InFull = model_fields.shown(Incident, "IncidentInFull", alerts=list[SentAlert])


def _in_full(incident: Incident) -> records.Record:
    return records.row(incident) | {"alerts": list(incident.alerts.values(*SentAlert.model_fields))}


class Incidents(Endpoint):
    @operation(READ, query=IncidentQuery, returns=Page(Listed))
    def get(self, request: Request) -> Response:
        """List incidents, newest first"""
        chosen = Incident.objects.filter(**self.query.model_dump(include={"scheduler_id", "kind"}, exclude_none=True))
        if self.query.open is not None:
            chosen = chosen.filter(closed_at__isnull=self.query.open)
        return self.page(chosen, each(records.row))


class OneIncident(Endpoint):
    @operation(READ, returns=InFull)
    def get(self, request: Request, id: str) -> Response:
        """Read an incident, with who was told of it"""
        return Response(_in_full(find(Incident.objects.all(), id)))


class Close(Endpoint):
    @operation(permissions.OPERATE, returns=InFull)
    def post(self, request: Request, id: str) -> Response:
        """Close an incident

        If the trouble comes again, that is a new incident, with a new alert.
        """
        return Response(_in_full(incidents.close(find(Incident.objects.all(), id), by=self.actor)))


urlpatterns = [
    route("incidents", Incidents),
    route("incidents/{id}", OneIncident),
    route("incidents/{id}/close", Close),
]
