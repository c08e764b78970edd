"""Rules that hold both when a scheduler is saved and when it is checked again later."""

from datetime import datetime
from functools import lru_cache

from django.core.exceptions import ObjectDoesNotExist

from schedulers.errors import invalid
from schedulers.models import TARGETS, Scheduler
from schedulers.planning.planner import Planner
from schedulers.timing.errors import TimingError
from schedulers.timing.plans import Plan


def check_target(scheduler: Scheduler) -> None:
    if scheduler.stay_alive and not scheduler.worker_id:
        raise invalid("stay_alive", "Only a worker can be always on.")
    # SQLite's own shell checks no foreign key, so it can delete a target that is in use.
    for name in TARGETS:
        try:
            getattr(scheduler, name)
        except ObjectDoesNotExist:
            cause = f"There is no {name} {getattr(scheduler, f'{name}_id')}. Choose another, or delete this scheduler."
            raise invalid(f"{name}_id", cause) from None


def needs_all_params(scheduler: Scheduler, *, has_payload: bool) -> bool:
    """A scheduler that starts by itself needs all its params, though a handler's may have none until later."""
    worker = scheduler.worker
    may_wait = not has_payload and worker and worker.handler and not worker.params_schema
    return scheduler.stay_alive or bool((scheduler.schedule or scheduler.date_time) and not may_wait)


def lacking_key(scheduler: Scheduler) -> str:
    """A slot or a trigger adds no params, so the scheduler's own must hold the key. Says so if they do not."""
    starts_itself = scheduler.schedule or scheduler.date_time or scheduler.triggers
    own = scheduler.params if isinstance(scheduler.params, dict) else {}
    is_lacking = starts_itself and scheduler.key and own.get(scheduler.key) is None
    return f"Its runs are grouped by the param {scheduler.key!r}, so it needs a value for that." if is_lacking else ""


def check_calendar_exists(scheduler: Scheduler, planner: Planner) -> None:
    """Without the calendar, which SQLite's shell can delete, it would run on closed days."""
    if scheduler.calendar_id is not None and planner.calendar(scheduler.calendar_id) is None:
        raise TimingError("calendar_id", f"There is no calendar {scheduler.calendar_id}. Choose another, or none.")


def check_calendar(plan: Plan, now: datetime) -> None:
    if plan.dropped and _always_closed(plan, now):
        raise TimingError("calendar_id", "The calendar is closed on every day of this schedule.")


@lru_cache(maxsize=64)
def _always_closed(plan: Plan, now: datetime) -> bool:
    """Cached, because the search may span a century, and many schedulers of a batch share one plan."""
    assert plan.expression and plan.dropped
    return not plan.expression.next_after(now, plan.zone) and bool(plan.dropped.next_after(now, plan.zone))
