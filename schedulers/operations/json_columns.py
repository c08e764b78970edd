"""A scheduler's `triggers`, `steps` and `unique`, after plain SQL has written them."""

from collections.abc import Sequence
from datetime import datetime

from django.core.exceptions import ValidationError

from schedulers.errors import invalid
from schedulers.models import Scheduler
from schedulers.operations.fields import SchedulerFields
from schedulers.planning import isolation, params
from schedulers.text import parsing
from schedulers.timing.errors import TimingError
from schedulers.triggers import conditions
from schedulers.triggers.validation import TriggerChecker

COLUMNS = ("triggers", "steps", "unique")


def adopt(locked: Sequence[Scheduler], now: datetime) -> dict[int, str]:
    """Put changed triggers in force. Returns the problem of each row that has one, by id."""
    changed, problems = conditions.out_of_step(locked), {}
    for scheduler in locked:
        try:
            check_shapes(scheduler)
            if scheduler.pk in changed:
                _put_in_force(scheduler, now)
        except (ValidationError, TimingError) as error:
            problems[scheduler.pk] = isolation.problem_of(error)
    return problems


def need_adopting(schedulers: Sequence[Scheduler]) -> set[int]:
    """It only reads, so a healthy scheduler is neither locked nor planned again."""
    return conditions.out_of_step(schedulers) | {s.pk for s in schedulers if s.problem or not _is_valid(s)}


def check_shapes(scheduler: Scheduler) -> None:
    for column in COLUMNS:
        # Text that is not JSON is read as a string, which none of them may be.
        if isinstance(getattr(scheduler, column), str):
            raise invalid(column, "The stored text is not a JSON list. SQL must write no comment or trailing comma.")
    if scheduler.steps is not None or scheduler.unique is not None:
        parsing.parse(SchedulerFields, {"steps": scheduler.steps, "unique": scheduler.unique})


def _is_valid(scheduler: Scheduler) -> bool:
    try:
        check_shapes(scheduler)
        if scheduler.steps is not None:
            params.check(scheduler, complete=False)
    except Exception:  # Adoption says what is wrong, whatever it is.
        return False
    return True


def _put_in_force(scheduler: Scheduler, now: datetime) -> None:
    given = parsing.parse(SchedulerFields, {"triggers": scheduler.triggers}).given()
    TriggerChecker([given]).apply(scheduler, given)
    conditions.update([conditions.Wanted.after_edit(scheduler, given)], now)
    Scheduler.objects.filter(pk=scheduler.pk).update(triggers=scheduler.triggers)
