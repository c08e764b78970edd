"""The slots of the next 24 hours, and the minutes in which they pile up.

They are worked out afresh while that is quick. For a large installation, readers share a stored copy that beat renews.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import median
from typing import NamedTuple

from django.db.models import BigIntegerField, Count, F
from django.db.models.functions import Cast

from schedulers.conf import TIMEZONE, Setting
from schedulers.models import Calendar, Installation, Scheduler
from schedulers.planning.planner import Planner, Timing
from schedulers.process import clock
from schedulers.timing import plans, zones
from schedulers.timing.errors import TimingError
from schedulers.timing.plans import Plan
from schedulers.timing.series import INSTANT

PILE_UP = Setting("ONBEAT_PILE_UP", 5)

MINUTE, DAY_MINUTES = timedelta(minutes=1), 24 * 60
# A stored copy covers this many minutes beyond the 24 hours, and so can be used until it is that old.
SPARE_MINUTES = 70
# A forecast of more steps than this is stored. A step is the work of finding one slot, some ten microseconds.
QUICK_STEPS = 5000
STORED = "forecast"


@dataclass(frozen=True)
class Upcoming:
    start: datetime
    runs: int
    #: The most that fall in any one minute of it.
    peak: int


@dataclass(frozen=True)
class PileUp:
    minute: datetime
    runs: int


@dataclass(frozen=True)
class Forecast:
    total: int
    #: By the clock's hours, so the first and the last hold only a part of theirs.
    hours: list[Upcoming]
    #: Minutes with more than twice the usual number of runs, the busiest first.
    pile_ups: list[PileUp]
    #: Schedulers that changed after this are not in it yet.
    as_of: datetime


class _Group(NamedTuple):
    """Schedulers that fire in the same minutes."""

    timing: Timing
    runs_left: int | None
    #: In whole minutes.
    jitter: int


class Minutes(NamedTuple):
    made_at: datetime
    #: How many runs fall in each minute, starting after that of `made_at`.
    runs: list[int]
    steps: int = 0


def forecast(pile_ups: int = 5) -> Forecast:
    now = clock.now()
    found = _stored(now) or renew(now)
    first = _next_minute(now)
    runs = found.runs[(first - _next_minute(found.made_at)) // MINUTE :][:DAY_MINUTES]
    past = first.astimezone(zones.zone(TIMEZONE())).minute
    hours = {start: runs[max(start, 0) : start + 60] for start in range(-past, DAY_MINUTES, 60)}
    least = max(PILE_UP(), 2 * median(runs) + 1)
    busiest = Counter(dict(enumerate(runs))).most_common(pile_ups)
    return Forecast(
        sum(runs),
        [Upcoming(first + start * MINUTE, sum(hour), max(hour)) for start, hour in hours.items()],
        [PileUp(first + minute * MINUTE, count) for minute, count in busiest if count >= least],
        found.made_at,
    )


def renew(now: datetime) -> Minutes:
    found, stored = _work_out(now), Installation.objects.filter(name=STORED)
    if found.steps > QUICK_STEPS:
        value = json.dumps([now.timestamp(), found.runs])
        Installation.objects.update_or_create(name=STORED, defaults={"value": value})
    elif stored.exists():
        stored.delete()
    return found


def _stored(now: datetime) -> Minutes | None:
    for value in Installation.objects.filter(name=STORED).values_list("value", flat=True):
        timestamp, runs = json.loads(value)
        if 0 <= now.timestamp() - timestamp < (SPARE_MINUTES - 1) * 60:
            return Minutes(datetime.fromtimestamp(timestamp, UTC), runs)
    return None


def _work_out(now: datetime) -> Minutes:
    first, runs = _next_minute(now), [0] * (DAY_MINUTES + SPARE_MINUTES)
    groups, planner = _groups(first + len(runs) * MINUTE), Planner()
    calendars = Calendar.objects.in_bulk()
    planner.calendar = lambda pk: calendars[pk].days if pk in calendars else None
    steps = groups.total() // 5 + 10 * len(groups)
    for group, count in groups.items():
        start = first - group.jitter * MINUTE
        with suppress(TimingError):
            for minute, slots in _slots(planner.of(group.timing), start, len(runs), group.runs_left):
                runs[minute] += count * slots
                steps += 1
    return Minutes(now, runs, steps)


def _groups(end: datetime) -> Counter[_Group]:
    """How many schedulers each group has."""
    due = Scheduler.objects.filter(next_run_at__lt=end, problem="")
    left = Cast("max_runs", BigIntegerField()) - F("run_count")
    columns = (*Timing._fields, "left")
    groups: Counter[_Group] = Counter()
    for *timing, runs_left, count in (
        due.filter(jitter__lt=60).annotate(left=left).values_list(*columns).annotate(count=Count("*"))
    ):
        groups[_Group(Timing._make(timing), runs_left, jitter=0)] += count
    jittered = due.filter(jitter__gte=60).annotate(left=left)
    for pk, jitter, *timing, runs_left in jittered.values_list("pk", "jitter", *columns):
        groups[_Group(Timing._make(timing), runs_left, plans.offset(pk, jitter) // MINUTE)] += 1
    return groups


def _slots(plan: Plan, first: datetime, minutes: int, left: int | None) -> Iterator[tuple[int, int]]:
    """Each minute that has slots, counted from `first`, and how many it has."""
    slot, end = plan.next_after(first - INSTANT), first + minutes * MINUTE
    left = sys.maxsize if left is None else left
    while slot and slot < end and left > 0:
        minute = (slot - first) // MINUTE
        last, following = first + (minute + 1) * MINUTE - INSTANT, plan.next_after(slot)
        crowded = following is not None and following <= last
        count = min(1 + plan.count(slot, last) if crowded else 1, left)
        yield minute, count
        left -= count
        slot = plan.next_after(last) if crowded else following


def _next_minute(moment: datetime) -> datetime:
    return moment.replace(second=0, microsecond=0) + MINUTE
