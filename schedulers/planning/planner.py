"""A scheduler's plan: `next_run_at`, the one cursor that beat fires from, and the values it was made from.

Slots are in the schedule's own time. The cursor is when the next one fires, which with jitter is later.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, time, timedelta
from functools import cache, lru_cache
from operator import attrgetter
from typing import NamedTuple

from schedulers.conf import TIMEZONE
from schedulers.db import bulk
from schedulers.lifecycle.creation import NewRun, Skip, SkipKind
from schedulers.lifecycle.options import SchedulerRow
from schedulers.models import Calendar, Scheduler
from schedulers.models.scheduler import TIMING_COLUMNS, WATCHED_COLUMNS
from schedulers.timing import plans, slots, zones
from schedulers.timing.calendars import BusinessCalendar
from schedulers.timing.errors import TimingError
from schedulers.timing.plans import Plan
from schedulers.timing.series import INSTANT

PLAN_COLUMNS = ("next_run_at", "closed_at", "planned_after", "problem", "run_count")
# A change to these moves no slot, so one that is due stays due.
LIMIT_COLUMNS = {"end_at", "max_runs"}
# Only SQL or a wrong clock puts `planned_after` or `created_at` further ahead. Such a time is not kept.
FURTHEST_AHEAD = timedelta(days=1)
PLANNED = {column: f"planned_{column}" for column in WATCHED_COLUMNS}


class Timing(NamedTuple):
    """Columns of a scheduler. Schedulers that agree in these have the same slots."""

    schedule: str | None
    timezone: str | None
    date_time: datetime | None
    start_at: datetime | None
    end_at: datetime | None
    paused_until: datetime | None
    calendar_id: int | None
    closed_day: str


_present = attrgetter(*Timing._fields)
_planned = attrgetter(*(f"planned_{column}" for column in Timing._fields))


def timing_of(scheduler: SchedulerRow) -> Timing:
    return Timing._make(_present(scheduler))


class Planner:
    """Plans for one batch of schedulers, looking up each calendar and each distinct timing once."""

    def __init__(self) -> None:
        self.default_zone = TIMEZONE()
        self.calendar: Callable[[int], BusinessCalendar | None] = cache(_calendar)
        self._plans: dict[Timing, Plan] = {}
        # Schedulers that share a plan mostly ask it the same questions.
        self._due, self._cursor_after = cache(Plan.due), cache(Plan.cursor_after)

    def of(self, timing: Timing) -> Plan:
        """Raises TimingError."""
        if (plan := self._plans.get(timing)) is None:
            plan = self._plans[timing] = plans.build(
                schedule=timing.schedule,
                zone=zones.zone(timing.timezone or self.default_zone),
                date_time=timing.date_time,
                start_at=timing.start_at,
                end_at=timing.end_at,
                paused_until=timing.paused_until,
                calendar=self.calendar(timing.calendar_id) if timing.calendar_id else None,
                closed_day=timing.closed_day,
            )
        return plan

    def replan(self, scheduler: Scheduler, now: datetime) -> list[NewRun]:
        """Plan one that is being edited. Returns what its old plan owed. Raises TimingError."""
        owed = self.owed(scheduler, now)
        self.move_cursor(scheduler, now)
        note_planned(scheduler)
        return owed

    def owed(self, scheduler: Scheduler, after: datetime) -> list[NewRun]:
        """Records for the slots up to `after` that the old plan had and the new one will not fire."""
        cursor, accounted = scheduler.next_run_at, scheduler.planned_after
        if not cursor or not accounted or _changes(scheduler) <= LIMIT_COLUMNS:
            return []
        try:
            plan = self.of(Timing._make(_planned(scheduler)))
            late = _planned_offset(scheduler)
        except TimingError:
            return []
        gaps = self._due(plan, cursor - late, accounted, after - late, "none", 0).passed
        keeps_date = is_active(scheduler) and scheduler.date_time == plan.date
        return [gap_record(scheduler, plan, gap, changed=True) for gap in gaps if gap.cause != "date" or not keeps_date]

    def move_cursor(self, scheduler: Scheduler, after: datetime) -> None:
        """Plan from `after` if a timing column has changed. Raises TimingError, and then leaves no plan."""
        changes, cursor = _changes(scheduler), scheduler.next_run_at
        if cursor and not changes:
            return
        new = scheduler.planned_after is None
        if scheduler.planned_after and scheduler.planned_after > after + FURTHEST_AHEAD:
            scheduler.planned_after = after
        slot = None if new or not cursor else cursor - _planned_offset(scheduler)
        # A slot that is waiting out its jitter has not passed.
        after -= _planned_offset(scheduler) if slot else plans.NO_OFFSET
        after = max(after, scheduler.planned_after or after)
        if slot and changes <= LIMIT_COLUMNS:
            after = min(after, max(slot - INSTANT, scheduler.planned_after or after))
        else:
            scheduler.planned_after = after
        scheduler.next_run_at = scheduler.closed_at = None
        scheduler.run_count = scheduler.run_count if scheduler.max_runs else 0

        plan, late = self.of(timing_of(scheduler)), plans.offset(scheduler.pk, scheduler.jitter)
        if not is_active(scheduler) or runs_left(scheduler) == 0:
            return
        following = self._cursor_after(plan, after)
        if plan.date and plan.date <= after and ("date_time" in changes or (slot and slot <= plan.date)):
            following = plan.date
        # A new row has a cursor only if a plain SQL INSERT gave `next_run_at`. That one is kept.
        scheduler.next_run_at = cursor if new and cursor else following and following + late
        scheduler.closed_at = next_closed(plan, after, late)


def _calendar(pk: int) -> BusinessCalendar | None:
    return calendar.days if (calendar := Calendar.objects.filter(pk=pk).first()) else None


def _changes(scheduler: Scheduler) -> set[str]:
    return {name for name in TIMING_COLUMNS if getattr(scheduler, name) != getattr(scheduler, PLANNED[name])}


def _planned_offset(scheduler: SchedulerRow) -> timedelta:
    return plans.offset(scheduler.id, scheduler.planned_jitter)  # type: ignore[union-attr]


def plan_of(scheduler: SchedulerRow) -> Plan:
    """The slots of a scheduler, stored or not, whether or not it is enabled. Raises TimingError."""
    return Planner().of(timing_of(scheduler))


def is_active(scheduler: SchedulerRow) -> bool:
    return bool(scheduler.status and not scheduler.stay_alive and scheduler.stage != "development")


def runs_left(scheduler: SchedulerRow) -> int | None:
    return None if scheduler.max_runs is None else max(scheduler.max_runs - scheduler.run_count, 0)


def run_count_after(scheduler: SchedulerRow, made: int) -> int:
    """Runs count towards `max_runs` while that is set, whether a slot or a trigger made them."""
    return max(scheduler.run_count + made, 0) if scheduler.max_runs else 0


def next_closed(plan: Plan, after: datetime, late: timedelta) -> datetime | None:
    """When next to record a closed day's slots.

    The day's first slot is recorded as it passes, and the rest together at its last.
    """
    if not plan.dropped or not (first := plan.dropped.next_after(max(after, plan.opens), plan.zone, plan.closes)):
        return None
    midnight = datetime.combine(first.astimezone(plan.zone).date(), time(), plan.zone)
    if plan.closed(midnight - INSTANT, after) and (rest := plan.closed(after, midnight + timedelta(days=1) - INSTANT)):
        return rest.last + late
    return first + late


def gap_record(scheduler: SchedulerRow, plan: Plan, gap: slots.Gap, *, changed: bool = False) -> NewRun:
    """The one row that accounts for a gap. It stands at the gap's first slot."""
    key, skip = _key_and_reason(plan, gap, changed)
    return NewRun(scheduler, key, gap.cause, gap.first, "{}", skip=skip, slot_count=gap.size)


# Schedulers that share a plan mostly have the same gap.
@lru_cache(maxsize=128)
def _key_and_reason(plan: Plan, gap: slots.Gap, changed: bool) -> tuple[str, Skip]:
    first, last = (at.astimezone(plan.zone) for at in (gap.first, gap.last))
    which = f"{gap.size:,} slots from {first.isoformat()} to {last.isoformat()}"
    which = f"the slot at {first.isoformat()}" if gap.size == 1 else which
    if gap.reason == "closed" and plan.calendar:
        cause = plan.calendar.closed_for(first.date())
        skip = Skip(SkipKind.CLOSED, f"{which} fell while the calendar {plan.calendar.name} was closed ({cause}).")
    elif changed:
        skip = Skip(SkipKind.CHANGED, f"the scheduler was paused, edited or deleted before a beat had fired {which}.")
    else:
        skip = Skip(SkipKind.MISSED, f"{which} passed before a beat could fire {'it' if gap.size == 1 else 'them'}.")
    return slots.key(gap.cause, gap.first), skip


def note_planned(scheduler: Scheduler) -> None:
    for column, planned in PLANNED.items():
        setattr(scheduler, planned, getattr(scheduler, column))


def mark_planned(ids: Sequence[int]) -> None:
    """The database copies the values itself, since SQL may spell the same time or JSON in its own way."""
    bulk.copy_columns(Scheduler, ids, {planned: column for column, planned in PLANNED.items()})


def stagger(created: Sequence[Scheduler]) -> None:
    """Add the jitter of new schedulers, which follows from the ids that they have just been given."""
    moved = []
    for scheduler in created:
        if scheduler.jitter and scheduler.next_run_at:
            scheduler.next_run_at += plans.offset(scheduler.pk, scheduler.jitter)
            moved.append({"id": scheduler.pk, "next_run_at": scheduler.next_run_at})
    bulk.update_rows(Scheduler, moved)
