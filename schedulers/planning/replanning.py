"""Planning again when the rules change and the rows do not: a calendar, the default zone or the zone database."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from importlib.metadata import version

from schedulers import db
from schedulers.conf import TIMEZONE
from schedulers.db import bulk
from schedulers.lifecycle import creation
from schedulers.models import Calendar, Installation, Scheduler
from schedulers.planning import adoption, isolation
from schedulers.planning.isolation import Schedulers
from schedulers.planning.planner import Planner, gap_record, is_active, next_closed, runs_left, timing_of
from schedulers.process.log import log
from schedulers.timing import plans
from schedulers.timing.errors import TimingError

BATCH = 1000


def follow_zones(database_version: str, now: datetime) -> None:
    """The new value is noted last, so a beat that dies on the way leaves the work to the next."""
    for name, value, affected in (
        ("default_zone", TIMEZONE(), Scheduler.objects.filter(timezone="")),
        ("zone_database", database_version, Scheduler.objects.all()),
    ):
        noted, _ = Installation.objects.get_or_create(name=name, defaults={"value": value})
        if noted.value != value:
            log.info("The %s has changed, so schedulers are planned again", name.replace("_", " "))
            # A new default zone plans from now. New rules for the same zone do not, so a slot that they move into the
            # past is not dropped.
            _each(affected, partial(_replan, now=now, from_now=name == "default_zone"))
            Installation.objects.filter(name=name).update(value=value)


def follow_calendars(now: datetime) -> None:
    for calendar in Calendar.objects.all():
        follow_calendar(calendar, now)


def follow_calendar(calendar: Calendar, now: datetime) -> None:
    current = {"rules": calendar.rules, "holidays": _holidays_version()}
    if calendar.planned == current:
        return
    if calendar.planned:
        before = None
        # Plain SQL may have put anything there.
        with suppress(TypeError, KeyError):
            before = Calendar(**calendar.planned["rules"])
        _each(calendar.schedulers.all(), partial(_replan, now=now, from_now=True, before=before))
        # One that is left with no slot may now be invalid.
        recheck(calendar.schedulers.exclude(problem="", next_run_at__isnull=False), now, flagged_only=False)
    calendar.planned = current
    Calendar.objects.filter(pk=calendar.pk).update(planned=current)


def recheck(schedulers: Schedulers, now: datetime, *, flagged_only: bool = True) -> None:
    """Check them again, after a change outside their rows that may have fixed or broken them."""
    _each(schedulers.exclude(problem="") if flagged_only else schedulers, partial(adoption.adopt_rows, since=now))


@cache
def _holidays_version() -> str:
    return version("holidays")


def _each(schedulers: Schedulers, work: Callable[[Schedulers], int]) -> None:
    ids = list(schedulers.filter(unplanned=0).order_by("pk").values_list("pk", flat=True))
    for chunk in db.batches(ids, BATCH):
        batch = Scheduler.objects.filter(pk__in=db.numbers(chunk), unplanned=0)
        isolation.contained(batch.order_by("pk"), BATCH, work, wait=True)


def _replan(locked: Schedulers, now: datetime, from_now: bool, before: Calendar | None = None) -> int:
    planner, earlier = Planner(), Planner()
    if before:
        earlier.calendar = cache(lambda _: before.days)
    cursors, closed = [], []
    for scheduler in locked:
        cursor, accounted = scheduler.next_run_at, scheduler.planned_after or now
        # A row that is due is about to be fired, and that plans it by the new rules.
        if (cursor and cursor <= now) or not scheduler.schedule or not is_active(scheduler):
            continue
        if runs_left(scheduler) == 0 or (scheduler.problem and not cursor):
            continue
        timing, late = timing_of(scheduler), plans.offset(scheduler.pk, scheduler.jitter)
        after = max(accounted, now - late) if from_now or not cursor else accounted
        with suppress(TimingError):
            if cursor and (gap := earlier.of(timing).closed(accounted, after)):
                closed.append(gap_record(scheduler, earlier.of(timing), gap))
        following = planner.of(timing).cursor_after(after)
        cursors.append({"id": scheduler.pk, "next_run_at": following and following + late, "planned_after": after})
        cursors[-1]["closed_at"] = next_closed(planner.of(timing), after, late)
    creation.create(closed, now)
    bulk.update_rows(Scheduler, cursors)
    return len(cursors)
