"""Trouble that is found by looking: runs that last too long, crash loops, lost slots and failing chores."""

from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, Subquery

from schedulers import db
from schedulers.lifecycle import stuck
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.planning import status
from schedulers.stats import losses, troubles, vitals
from workers.alerts import incidents
from workers.alerts.audience import Notice
from workers.models import AlertRule, Incident

Event, Kind = AlertRule.Event, Incident.Kind


def watch_long_runs(now: datetime) -> None:
    """Open one incident for each long attempt. A rule's recipients hear of it once it passes that rule's time."""
    running = SchedulerExecution.objects.filter(phase="running")
    if not running.exists():
        return
    stuck.flag(now)
    rules = AlertRule.objects.filter(event=Event.RUNNING_TOO_LONG, status=True, seconds__isnull=False)
    rules = rules.filter(Q(scheduler__isnull=True) | Q(scheduler_id__in=running.values("scheduler_id")))
    limits = list(rules.values_list("scheduler_id", "seconds"))
    long = Q(stuck_at__gte=F("started_at"))
    if shortest := min((seconds for _, seconds in limits if seconds), default=None):
        long |= Q(started_at__lt=now - timedelta(seconds=shortest))
    own = Subquery(Scheduler.objects.filter(pk=OuterRef("scheduler_id")).values("stuck_after"))
    runs = list(running.filter(long).annotate(allowed=own).only("scheduler_id", "started_at", "claimed_by"))
    # Check without the lock first, so that a run which has already been reported takes no lock.
    if runs and _passed(runs, limits, now):
        with incidents.exclusively():
            notices = _passed(runs, limits, now)
            incidents.record([notice.incident for notice in notices], notices, now)


def _passed(runs: list[Any], limits: list[Any], now: datetime) -> list[Notice]:
    known = {incident.execution_id: incident for incident in incidents.unclosed(Kind.RUNNING_TOO_LONG)}
    notices = []
    for run in runs:
        incident = known.get(run.pk)
        usual = run.allowed or stuck.STUCK_AFTER()
        told, lasted = (
            (at - run.started_at).total_seconds() for at in (incident.last_at if incident else run.started_at, now)
        )
        applying = [usual, *(seconds for scheduler_id, seconds in limits if scheduler_id in (None, run.scheduler_id))]
        if any(told <= seconds < lasted for seconds in applying):
            incident = incident or Incident(
                kind=Kind.RUNNING_TOO_LONG, scheduler_id=run.scheduler_id, execution_id=run.pk, opened_at=run.started_at
            )
            incident.last_at, incident.detail = now, f"It is running on {run.claimed_by}, and has not been stopped."
            notices.append(Notice(incident, Event.RUNNING_TOO_LONG, partial(_exceeded, lasted, usual)))
    return notices


def _exceeded(lasted: float, usual: float, rule: AlertRule) -> bool:
    return lasted > (rule.seconds or usual)


def close_ended_attempts(now: datetime) -> None:
    attempt = SchedulerExecution.objects.filter(
        pk=OuterRef("execution_id"), phase="running", started_at__lte=OuterRef("opened_at")
    )
    over = incidents.unclosed(Kind.RUNNING_TOO_LONG).filter(~Exists(attempt))
    incidents.close_all(list(over.values_list("pk", flat=True)), "The attempt has ended.", now)


def crash_loops(now: datetime) -> list[Incident]:
    return [
        Incident(scheduler_id=service.pk, detail=service.last_exit, opened_at=service.crash_loop_since or now)
        for service in troubles.crash_loops()
    ]


def lost_slots(now: datetime) -> list[Incident]:
    losing = losses.losing(now)
    return [
        Incident(scheduler_id=lost.scheduler_id, execution_id=lost.pk, detail=lost.skip_reason or "", opened_at=now)
        for lost in (losses.latest(Scheduler.objects.filter(pk__in=db.numbers(losing))) if losing else ())
    ]


def failing_chores(now: datetime) -> list[Incident]:
    return [
        Incident(subject=chore.name, detail=chore.error, opened_at=chore.since) for chore in vitals.failing_chores()
    ]


#: Trouble that lasts for as long as its function finds it. Each kind has an event of the same name.
LASTING = {Kind.FAILING_CHORE: failing_chores, Kind.CRASH_LOOP: crash_loops, Kind.LOSING_SLOTS: lost_slots}


def watch_lasting(kinds_open: Collection[str], now: datetime) -> None:
    """Open an incident for each trouble that is new, and close those whose trouble has gone."""
    for kind, find in LASTING.items():
        present = {_identity(incident): incident for incident in find(now)}
        known = _unclosed(kind) if present or kind in kinds_open else {}
        _close([incident for identity, incident in known.items() if identity not in present], now)
        if present.keys() - known.keys():
            with incidents.exclusively():
                opened = [present[identity] for identity in present.keys() - _unclosed(kind).keys()]
                for incident in opened:
                    incident.kind, incident.last_at = kind, now
                incidents.record(opened, [Notice(incident, kind) for incident in opened], now)


def _identity(incident: Incident) -> int | str:
    return incident.scheduler_id or incident.subject


def _unclosed(kind: str) -> dict[int | str, Incident]:
    return {_identity(incident): incident for incident in incidents.unclosed(kind).only("scheduler_id", "subject")}


def _close(over: list[Incident], now: datetime) -> None:
    if not over:
        return
    owners = Scheduler.objects.filter(pk__in=db.numbers(filter(None, (incident.scheduler_id for incident in over))))
    at_work = {None, *owners.filter(status.matching("active", now)).values_list("pk", flat=True)}
    incidents.close_all([i.pk for i in over if i.scheduler_id in at_work], incidents.RECOVERED, now)
    incidents.close_all([i.pk for i in over if i.scheduler_id not in at_work], incidents.SWITCHED_OFF, now)
