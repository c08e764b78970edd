"""What in a scheduler's own fields keeps it from firing at a given time."""

from collections.abc import Iterator
from copy import copy
from datetime import datetime
from typing import Any

from schedulers.models import AuditEntry, Scheduler
from schedulers.models.scheduler import TIMING_COLUMNS
from schedulers.planning import status
from schedulers.planning.planner import runs_left
from schedulers.text import wording
from schedulers.why.findings import Finding, clause, spelled

MOST_EDITS = 1000


def as_of(scheduler: Scheduler, at: datetime) -> Scheduler:
    """A copy of the scheduler with the timing that it had at `at`, from the audit log. Plain SQL's edits are missed."""
    then = copy(scheduler)
    edits = AuditEntry.objects.filter(subject_type="scheduler", subject_id=str(scheduler.pk), before__isnull=False)
    later: list[Any] = list(edits.filter(at__gt=at).order_by("pk").values_list("before", flat=True)[:MOST_EDITS])
    for before in reversed(later):
        for column in TIMING_COLUMNS.keys() & before.keys():
            setattr(then, column, TIMING_COLUMNS[column].to_python(before[column]))
    return then


def obstacles(scheduler: Scheduler, at: datetime, *, past: bool = False) -> Iterator[Finding]:
    be = "was" if past else "is"
    afterwards = "Run it by hand, or backfill the time, if that run is still wanted."
    if scheduler.problem and not past:
        yield invalid(scheduler.problem)
    if scheduler.stage == Scheduler.Stage.DEVELOPMENT:
        yield Finding(
            "development",
            f"It {be} in the development stage, where a job runs by hand only.",
            "Promote it to production, or run it by hand.",
        )
    if not scheduler.status and _spent(scheduler, at):
        yield Finding(
            "finished",
            f"Its one date, {spelled(scheduler.date_time or at, scheduler)}, has passed, and it is switched off.",
            "Give it a new date, or run it by hand.",
        )
    elif not scheduler.status:
        # A one-time scheduler switches itself off as it fires, so being off now does not mean it was paused then.
        if not (past and scheduler.date_time and _spent(scheduler, scheduler.date_time)):
            yield Finding("paused", f"It {be} paused{_paused_by(scheduler, at)}.", afterwards if past else "Resume it.")
    elif scheduler.paused_until and at < scheduler.paused_until:
        cause = f"It {be} paused until {spelled(scheduler.paused_until, scheduler)}."
        yield Finding("paused", cause, afterwards if past else "Wait until then, or resume it now.")
    if scheduler.start_at and at < scheduler.start_at:
        cause = f"Its start date {be} {spelled(scheduler.start_at, scheduler)}, and nothing runs before that."
        yield Finding("not_started", cause, "Move or clear start_at for it to run sooner.")
    if scheduler.end_at and at > scheduler.end_at:
        cause = f"Its end date {be} {spelled(scheduler.end_at, scheduler)}, and nothing runs after that."
        yield Finding("ended", cause, "Move or clear end_at for it to run again.")
    if runs_left(scheduler) == 0 and not past:
        yield used_up(scheduler)


def used_up(scheduler: Scheduler) -> Finding:
    cause = f"It has made the {wording.counted(scheduler.max_runs or 0, 'run')} that it is allowed."
    return Finding("ended", cause, "Set max_runs again, raise it or clear it for it to run again.")


def invalid(problem: str, execution_id: int | None = None) -> Finding:
    remedy = "Correct the field that is named, and it fires from its next slot."
    return Finding("invalid", f"Its definition cannot be used: {clause(problem)}.", remedy, execution_id)


def _spent(scheduler: Scheduler, at: datetime) -> bool:
    return (scheduler.date_time or at) <= at and status.is_spent(scheduler)


def _paused_by(scheduler: Scheduler, at: datetime) -> str:
    entries = AuditEntry.objects.filter(subject_type="scheduler", subject_id=str(scheduler.pk), at__lte=at)
    last = entries.filter(action__in=["pause", "resume"]).order_by("-pk").first()
    return f", by {last.actor} at {spelled(last.at, scheduler)}" if last and last.action == "pause" else ""
