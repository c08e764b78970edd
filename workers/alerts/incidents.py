"""Opening and closing incidents. Only one process does so at a time, so no alert is raised twice."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from django.db.models import QuerySet

from schedulers import db
from schedulers.db import bulk
from schedulers.errors import Conflict
from schedulers.models import Installation, Scheduler
from schedulers.models.audit import PYTHON, Actor
from schedulers.models.columns import json_text
from schedulers.operations import audit
from schedulers.process import clock
from schedulers.process.log import log, one_line
from workers.alerts import audience
from workers.alerts.audience import Notice
from workers.models import AlertRule, Incident

BATCH = 1000
RECOVERED = "Recovered."
SWITCHED_OFF = "Its scheduler was paused or deleted."


def unclosed(*kinds: str) -> QuerySet[Incident]:
    return Incident.objects.filter(closed_at__isnull=True, kind__in=kinds or Incident.Kind.values)


@contextmanager
def exclusively() -> Iterator[None]:
    """The transaction in which incidents are read and then written."""
    Installation.objects.get_or_create(name="incidents lock")
    with db.short_transaction():
        Installation.objects.select_for_update().get(name="incidents lock")
        yield


def record(incidents: Sequence[Incident], notices: Sequence[Notice], now: datetime) -> None:
    """Store new and changed incidents, and the alerts that they call for. Call it `exclusively`."""
    ids = db.numbers({incident.scheduler_id for incident in incidents if incident.scheduler_id})
    named = Scheduler.objects.filter(pk__in=ids).only("name", "description", "created_by")
    schedulers = {scheduler.pk: scheduler for scheduler in named}
    columns = ("id", "execution_id", "detail", "count", "last_at", "closed_at", "ending")
    rows = [{name: getattr(i, name) for name in columns} | {"counted": json_text(i.counted)} for i in incidents if i.pk]
    bulk.update_rows(Incident, rows)
    new = [incident for incident in incidents if not incident.pk]
    for incident in new:
        incident.subject = incident.subject or str(
            schedulers.get(incident.scheduler_id or 0) or Scheduler(pk=incident.scheduler_id)
        )
    bulk.create_all(new)
    audience.tell(notices, schedulers, now)
    for incident in new[:20]:
        log.warning("[incident_id=%s] Incident: %s", incident.pk, one_line(str(incident)))


def end(incident: Incident, ending: str, at: datetime) -> list[Notice]:
    incident.closed_at, incident.ending = at, ending
    return [Notice(incident, AlertRule.Event.RECOVERED)] if ending == RECOVERED else []


def close_all(ids: Sequence[int], ending: str, now: datetime) -> int:
    closed = 0
    for batch in db.batches(ids, BATCH):
        with exclusively():
            incidents = list(unclosed().filter(pk__in=batch))
            record(incidents, [notice for incident in incidents for notice in end(incident, ending, now)], now)
        closed += len(incidents)
    return closed


def close(incident: Incident, *, by: Actor = PYTHON) -> Incident:
    """Say that it has been dealt with. If the trouble comes again, or goes on, that is a new incident."""
    with exclusively():
        if not close_all([incident.pk], f"Closed by {by}.", clock.now()):
            raise Conflict(f"Incident {incident.pk} is already closed.")
        audit.record(by, "close", "incident", [audit.Change(incident.pk)])
    return Incident.objects.get(pk=incident.pk)
