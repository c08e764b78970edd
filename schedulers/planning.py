"""A scheduler's plan: `next_run_at`, the one cursor that beat fires from, and the values it was made from."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db.models import F

from schedulers import database, params
from schedulers.conf import TIMEZONE
from schedulers.errors import sentence
from schedulers.journal import log, one_line
from schedulers.models import Scheduler
from schedulers.models.scheduler import TIMING_COLUMNS, WATCHED_COLUMNS
from schedulers.timing import expressions, zones
from schedulers.timing.errors import TimingError

PLAN_COLUMNS = ("next_run_at", "planned_after", "problem")


def plan(scheduler: Scheduler, after: datetime) -> None:
    """Plan from `after` if a timing column has changed. Raises TimingError, and then leaves no plan."""
    changed = {c for c in TIMING_COLUMNS if getattr(scheduler, c) != getattr(scheduler, f"planned_{c}")}
    for column in WATCHED_COLUMNS:
        setattr(scheduler, f"planned_{column}", getattr(scheduler, column))
    if not changed and not scheduler.problem:
        return
    cursor, scheduler.next_run_at = scheduler.next_run_at, None
    scheduler.planned_after = after = max(after, scheduler.planned_after or after)

    zone = zones.zone(scheduler.timezone or TIMEZONE())
    times = [expressions.parse(scheduler.schedule).next_after(after, zone)] if scheduler.schedule else []
    date = scheduler.date_time
    if date and (date > after or "date_time" in changed or (cursor and cursor <= date)):
        times.append(date)
    if scheduler.status and not scheduler.stay_alive and scheduler.stage == Scheduler.Stage.PRODUCTION:
        scheduler.next_run_at = min(filter(None, times), default=None)


def adopt(locked: Sequence[Scheduler], since: datetime) -> None:
    """Check and plan rows that plain SQL wrote at some time after `since`. A bad one is flagged and logged."""
    for scheduler in locked:
        try:
            plan(scheduler, since if scheduler.planned_after else min(since, scheduler.created_at))
            params.check(scheduler.target, {} if scheduler.params is None else scheduler.params, complete=False)
            problem = ""
        except TimingError as error:
            problem = f"{error.field}: {error}"
        except (ValidationError, ObjectDoesNotExist) as error:
            problem = sentence(error)
        if problem and problem != scheduler.problem:
            log.error("[scheduler_id=%s] Invalid scheduler, skipped: %s", scheduler.pk, one_line(problem))
        scheduler.problem = database.storable(problem, 2000)
    database.update_rows(Scheduler, [_plan_row(scheduler) for scheduler in locked])
    mark_planned([scheduler.pk for scheduler in locked])


def mark_planned(ids: Sequence[int]) -> None:
    """The database copies the values itself, since SQL may spell the same time or JSON in its own way."""
    Scheduler.objects.filter(pk__in=ids).update(**{f"planned_{column}": F(column) for column in WATCHED_COLUMNS})


def _plan_row(scheduler: Scheduler) -> dict[str, Any]:
    return {name: getattr(scheduler, name) for name in ("id", *PLAN_COLUMNS)}
