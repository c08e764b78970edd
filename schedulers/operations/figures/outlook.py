"""The slots of the next 24 hours, and the minutes in which they pile up."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count

from schedulers import clock
from schedulers.conf import TIMEZONE, Setting
from schedulers.models import Scheduler
from schedulers.timing import expressions, zones

PILE_UP = Setting("ONBEAT_PILE_UP", 5)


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
    hours: list[Upcoming]
    #: The busiest minutes, the busiest first.
    pile_ups: list[PileUp]


def forecast(pile_ups: int = 5) -> Forecast:
    first = clock.now().replace(minute=0, second=0, microsecond=0)
    end = first + timedelta(hours=24)
    minutes: Counter[int] = Counter()
    due = Scheduler.objects.filter(next_run_at__lt=end).values_list("schedule", "timezone", "next_run_at")
    for schedule, timezone, slot, count in due.annotate(count=Count("*")):
        while slot and slot < end:
            minutes[(slot - first) // timedelta(minutes=1)] += count
            slot = schedule and expressions.parse(schedule).next_after(slot, zones.zone(timezone or TIMEZONE()))
    hours = [[minutes[60 * hour + minute] for minute in range(60)] for hour in range(24)]
    return Forecast(
        sum(map(sum, hours)),
        [Upcoming(first + timedelta(hours=n), sum(hour), max(hour)) for n, hour in enumerate(hours)],
        [PileUp(first + timedelta(minutes=n), runs) for n, runs in minutes.most_common(pile_ups) if runs >= PILE_UP()],
    )
