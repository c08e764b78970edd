"""Working on a batch of schedulers so that one bad row, as plain SQL may write, cannot hold up the others."""

from collections.abc import Callable, Collection

from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db import DataError, Error, IntegrityError, transaction
from django.db.models import Field, QuerySet

from schedulers import db
from schedulers.errors import error_message
from schedulers.models import HeldCause, Scheduler, Trigger, tolerance
from schedulers.planning.planner import mark_planned
from schedulers.process.log import log, one_line
from schedulers.timing.errors import TimingError

UNUSABLE = "The stored value cannot be used."
MAX_RUNS = Scheduler._meta.get_field("max_runs")

Schedulers = QuerySet[Scheduler]
#: What the drivers raise for a stored value that is not a time.
UNREADABLE = (DataError, ValueError, AttributeError)


def contained(chosen: Schedulers, limit: int, work: Callable[[Schedulers], int], *, wait: bool = False) -> int:
    """Lock up to `limit` rows and give them to `work`, which says how many there were.

    If it raises, the batch is halved until the rows at fault are found. They are flagged, and the rest are done.
    """
    locked = chosen.select_for_update(skip_locked=not wait, no_key=db.has_no_key_locks())[:limit]
    with db.short_transaction():
        try:
            with transaction.atomic():
                return work(locked)
        except Exception as error:
            if not _fault_of_a_row(error):
                raise
        ids = list(locked.values_list("pk", flat=True))
        _divide(ids, work)
    return len(ids)


def _divide(ids: list[int], work: Callable[[Schedulers], int]) -> None:
    try:
        with transaction.atomic():
            work(Scheduler.objects.filter(pk__in=db.numbers(ids)))
    except Exception as error:
        if not _fault_of_a_row(error):
            raise
        if len(ids) > 1:
            _divide(ids[: len(ids) // 2], work)
            _divide(ids[len(ids) // 2 :], work)
            return
        # What it resets might make `mark_planned` fail too.
        unusable_values(ids)
        for pk in ids:
            Scheduler.objects.filter(pk=pk).update(
                next_run_at=None, closed_at=None, problem=report(pk, problem_of(error))
            )
            # Otherwise its time conditions would be due again at once.
            Trigger.objects.filter(scheduler_id=pk).update(next_at=None)
            HeldCause.objects.filter(trigger__scheduler_id=pk, is_time=True).delete()
        mark_planned(ids)


def _fault_of_a_row(error: Exception) -> bool:
    """An outage or a missing table is nobody's fault. SQLite reports text that is not UTF-8 as an outage."""
    of_the_data = isinstance(error, DataError | IntegrityError) or str(error).startswith("Could not decode")
    return of_the_data or not isinstance(error, Error)


def unusable_values(ids: Collection[int]) -> dict[int, str]:
    """By id: the problem of each locked row that holds a value which is read as something else.

    A column that beat keeps is not the user's to correct, and is reset instead.
    """
    problems = {}
    for pk, fields in tolerance.unusable(Scheduler, f"id IN ({db.listed([0, *ids])})").items():
        if db.vendor() == "mysql" and MAX_RUNS in fields:
            # There the column is unsigned, and holds more than its `planned_` twin can. No scheduler runs so often.
            Scheduler.objects.filter(pk=pk).update(max_runs=2**31 - 1)
            fields.remove(MAX_RUNS)
        if own := {field.attname: field.get_default() for field in fields if not field.editable}:
            Scheduler.objects.filter(pk=pk).update(**own | {"planned_status": None})
        if problem := described(fields):
            problems[pk] = problem
    return problems


def described(unusable: Collection[Field]) -> str:
    return " ".join(f"{field.column}: {UNUSABLE} {tolerance.expected(field)}" for field in unusable if field.editable)


def problem_of(error: Exception) -> str:
    if isinstance(error, TimingError):
        cause = f"{error.field}: {error}"
    elif isinstance(error, ValidationError | ObjectDoesNotExist):
        cause = error_message(error)
    else:
        cause = f"The row holds a value that cannot be used ({type(error).__name__}: {error_message(error)})."
    return db.storable(cause, 2000)


def report(pk: int, problem: str) -> str:
    log.error("[scheduler_id=%s] Invalid scheduler, skipped: %s", pk, one_line(problem))
    return problem
