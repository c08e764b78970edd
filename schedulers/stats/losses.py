"""Schedulers that have lost every slot for a minute, or any slot if theirs are an hour or more apart."""

from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice, pairwise

from django.db.models import Max, OuterRef, Q, QuerySet, Subquery

from schedulers import db
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.models.execution import LOST_SLOT, UNFINISHED
from schedulers.planning import status
from schedulers.stats import reading
from schedulers.timing import plans, zones
from schedulers.timing.errors import TimingError
from schedulers.timing.series import END, START

PATIENCE = timedelta(minutes=1)
RARE = timedelta(hours=1)

executions = SchedulerExecution.objects


def losing(now: datetime) -> set[int]:
    """The schedulers that are losing slots.

    One leaves the list when any run of it starts. If its slots are rare, that must be a run made after the loss.
    """
    if not (totals := reading.losing()):
        return set()
    suspects = Scheduler.objects.filter(status.matching("active", now), pk__in=db.numbers(totals))
    started = executions.filter(UNFINISHED, scheduler_id__in=db.numbers(totals), attempt__gt=0)
    at_work = dict(started.values_list("scheduler_id").annotate(Max("executed_at")))
    # A slot that was passed over for an obstacle had been waiting since it was due.
    old = Q(finished_at__lte=now - PATIENCE) | Q(obstacle__isnull=False, due_at__lte=now - PATIENCE)
    earlier = Subquery(_history().filter(old).values("pk")[:1])
    rows = list(suspects.annotate(earlier=earlier).values_list("pk", "schedule", "triggers", "earlier"))
    lost = executions.filter(LOST_SLOT, pk__in=db.numbers(row[-1] for row in rows if row[-1]))
    lost_at = dict(lost.values_list("scheduler_id", "finished_at"))

    def is_losing(pk: int, schedule: str | None, triggers: object) -> bool:
        part = totals[pk]
        if all(map(_is_rare, [schedule] if schedule else _times_among(triggers))):
            return pk not in at_work or db.microseconds(at_work[pk]) <= part.last_loss_us
        last_end = max(part.last_success_us, part.last_failure_us)
        return pk not in at_work and (at := lost_at.get(pk)) is not None and db.microseconds(at) > last_end

    return {pk for pk, schedule, triggers, _ in rows if is_losing(pk, schedule, triggers)}


def latest(schedulers: QuerySet[Scheduler]) -> QuerySet[SchedulerExecution]:
    """The record of each one's latest lost slot."""
    newest = schedulers.annotate(lost=Subquery(_history().filter(LOST_SLOT).values("pk")[:1]))
    return executions.filter(pk__in=db.numbers(filter(None, newest.values_list("lost", flat=True))))


def _history() -> QuerySet[SchedulerExecution]:
    return executions.filter(scheduler=OuterRef("pk")).order_by("-scheduler_id", "-pk")


def _times_among(triggers: object) -> list[str]:
    entries = [entry for entry in triggers if isinstance(entry, dict)] if isinstance(triggers, list) else []
    return [str(entry["schedule"]) for entry in entries if "schedule" in entry]


@lru_cache(maxsize=1024)
def _is_rare(schedule: str) -> bool:
    """Judged by a few slots in UTC, which has no changes of the clocks."""
    try:
        plan = plans.build(schedule, zones.zone("UTC"))
    except TimingError:
        return True
    return all(later - first >= RARE for first, later in pairwise(islice(plan.slots(START, END), 5)))
