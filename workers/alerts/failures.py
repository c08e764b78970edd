"""Dead letters, and the successes that follow them. A scheduler's failures in a row are one incident."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q

from schedulers import db
from schedulers.db import bulk
from schedulers.lifecycle.rows import Related, by_id
from schedulers.models import FollowUp, Scheduler, SchedulerExecution
from schedulers.stats import reading, sums
from workers.alerts import incidents
from workers.alerts.audience import Notice
from workers.models import AlertRule, Failure, Incident

Event, Kind = AlertRule.Event, Incident.Kind

REMEMBERED_RUNS = 100


class Success(NamedTuple):
    at: datetime
    execution_id: int

    def ends(self, incident: Incident) -> bool:
        """The success of a run that is older than the latest failed one, as after a retry by hand, is no recovery."""
        return self.at >= incident.last_at and self.execution_id >= (incident.execution_id or 0)


def note(owed: Sequence[FollowUp], now: datetime) -> None:
    """The follower of dead letters."""
    runs = by_id(Related, {follow_up.subject_id for follow_up in owed})
    rows = [
        {"scheduler_id": run["scheduler_id"], "execution_id": run["id"], "at": f.at, "reason": f.detail["reason"]}
        for f in owed
        if (run := runs.get(f.subject_id))
    ]
    bulk.insert_rows(Failure, rows)


def fold(now: datetime) -> int:
    """Count a batch of failures into incidents. Returns how many it took."""
    if not Failure.objects.exists():
        return 0
    with incidents.exclusively():
        batch = list(Failure.objects.order_by("pk")[: incidents.BATCH])
        by_scheduler = defaultdict(list)
        for failure in sorted(batch, key=lambda failure: failure.at):
            by_scheduler[failure.scheduler_id or 0].append(failure)
        unclosed = incidents.unclosed(Kind.FAILING).filter(scheduler_id__in=by_scheduler)
        current = {incident.scheduler_id: incident for incident in unclosed}
        since = {pk: current[pk].last_at if pk in current else found[0].at for pk, found in by_scheduler.items()}
        successes = _successes(since, max((failure.at for failure in batch), default=now))
        changed: list[Incident] = []
        notices: list[Notice] = []
        for pk, failures in by_scheduler.items():
            _replay(current.get(pk), failures, successes[pk], changed, notices)
        incidents.record(changed, notices, now)
        Failure.objects.filter(pk__in=[failure.pk for failure in batch]).delete()
    return len(batch)


def close_recovered(now: datetime) -> None:
    """A success writes nothing for alerts, so it is looked for on behalf of the open incidents."""
    exists = Exists(Scheduler.objects.filter(pk=OuterRef("scheduler_id")))
    unclosed = incidents.unclosed(Kind.FAILING, Kind.NO_SUCCESS).annotate(exists=exists)
    rows = list(unclosed.only("scheduler_id", "execution_id", "last_at"))
    latest = last_successes({incident.scheduler_id for incident in rows if incident.scheduler_id})
    # A failure that no incident counts yet may have come before the success, so its scheduler waits a round.
    for owner in Failure.objects.values_list("scheduler_id", flat=True).distinct() if latest else ():
        latest.pop(owner or 0, None)
    recovered = [i.pk for i in rows if (success := latest.get(i.scheduler_id or 0)) and success.ends(i)]
    incidents.close_all(recovered, incidents.RECOVERED, now)
    incidents.close_all([i.pk for i in rows if not i.exists], "Its scheduler was deleted.", now)


def last_successes(scheduler_ids: Collection[int]) -> dict[int, Success]:
    """For each scheduler, the time of its latest success and the id of its newest run that succeeded."""
    if not scheduler_ids:
        return {}
    ids = db.numbers(scheduler_ids)
    found = reading.read(
        sums.Scope.SCHEDULER, Q(key__in=ids, succeeded__gt=0), Q(scheduler_id__in=ids, state="succeeded")
    )
    times = {pk: sums.time_of(part.last_success_us) for pk, part in found.items()}
    return {pk: Success(at, found[pk].newest_success_id) for pk, at in times.items() if at}


def _successes(since: dict[int, datetime], until: datetime) -> dict[int, list[Success]]:
    """By scheduler: the successes that may lie between its failures, latest first."""
    successes: dict[int, list[Success]] = defaultdict(list)
    if mixed := {pk: since[pk] for pk, last in last_successes(since).items() if last.at > since[pk]}:
        found = SchedulerExecution.objects.filter(
            scheduler_id__in=mixed, state="succeeded", finished_at__range=(min(mixed.values()), until)
        )
        for owner, at, pk in found.order_by("-finished_at").values_list("scheduler_id", "finished_at", "pk"):
            if owner and at and at > mixed[owner]:
                successes[owner].append(Success(at, pk))
    return successes


def _replay(
    incident: Incident | None,
    failures: list[Failure],
    successes: list[Success],
    changed: list[Incident],
    notices: list[Notice],
) -> None:
    """Take one scheduler's failures and successes in the order in which they came."""
    changed += [incident] if incident else []
    for failure in failures:
        while successes and successes[-1].at < failure.at:
            success = successes.pop()
            if incident and success.ends(incident):
                notices += incidents.end(incident, incidents.RECOVERED, success.at)
                incident = None
        if incident is None:
            incident = Incident(
                kind=Kind.FAILING, scheduler_id=failure.scheduler_id, count=0, opened_at=failure.at, last_at=failure.at
            )
            changed.append(incident)
            notices.append(Notice(incident, Event.FAILED))
        if not _is_counted(failure.execution_id, incident):
            incident.count += 1
            incident.counted = sorted([*incident.counted, failure.execution_id])[-REMEMBERED_RUNS:]
            notices.append(Notice(incident, Event.FAILURES_IN_A_ROW, partial(_reached, incident.count)))
        if failure.execution_id >= (incident.execution_id or 0):
            incident.execution_id, incident.detail = failure.execution_id, failure.reason
        incident.last_at = max(incident.last_at, failure.at)


def _is_counted(execution_id: int, incident: Incident) -> bool:
    """Whether the incident has counted this run.

    Only its newest runs are remembered, so an older one is assumed to be a retry of a counted run.
    """
    forgotten = len(incident.counted) == REMEMBERED_RUNS and execution_id < incident.counted[0]
    return forgotten or execution_id in (incident.execution_id, *incident.counted)


def _reached(count: int, rule: AlertRule) -> bool:
    return count >= (rule.failures or 0)
