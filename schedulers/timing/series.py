"""The firings of an expression in a zone. They are found and counted by arithmetic, never one after another.

Inside, a time is whole seconds since 1970, and a range leaves out its upper end. A *reading* is what the local
clock shows, counted in the same way.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from schedulers.timing import zones
from schedulers.timing.days import EVERY_DAY, Days

DAY = 86_400
WEEK = 7 * DAY
# In any zone, a local day's firings are within this many days of the same day in UTC.
MARGIN = 2
START = datetime(1970, 1, 1, tzinfo=UTC)
END = datetime(9000, 1, 1, tzinfo=UTC)
SECOND = timedelta(seconds=1)
INSTANT = timedelta(microseconds=1)
# How far a search goes. It spans every year that an expression can name.
HORIZON = 131 * 366 * DAY


def _range(after: datetime, until: datetime) -> tuple[int, int]:
    return max((after - START) // SECOND + 1, 0), (min(until, END) - START) // SECOND + 1


class Expression:
    """Times are given with any offset and returned in UTC. `after` is left out and `until` is counted."""

    days: Days

    def next_after(self, after: datetime, zone: ZoneInfo, until: datetime = END) -> datetime | None:
        low, high = _range(after, until)
        return self._nearest(low, min(high, low + HORIZON), zone, backwards=False)

    def last_before(self, before: datetime, zone: ZoneInfo, after: datetime = START) -> datetime | None:
        low, high = _range(after, before.astimezone(UTC) - INSTANT)
        return self._nearest(max(low, high - HORIZON), high, zone, backwards=True)

    def count(self, after: datetime, until: datetime, zone: ZoneInfo) -> int:
        low, high = _range(after, until)
        return sum(self._count(span, low, high) for span in zones.spans(zone, low, high)) if low < high else 0

    def _nearest(self, low: int, high: int, zone: ZoneInfo, *, backwards: bool) -> datetime | None:
        """Searches a week, and then jumps to the next of its days: finding a zone's clock changes is the slow part."""
        while low < high:
            start, end = (max(low, high - WEEK), high) if backwards else (low, min(high, low + WEEK))
            for span in zones.spans(zone, start, end, backwards=backwards):
                if (second := self._find(span, start, end, backwards)) is not None:
                    return datetime.fromtimestamp(second, UTC)
            low, high = (low, start) if backwards else (end, high)
            day = next(self.days.between(low // DAY - MARGIN, high // DAY + MARGIN, backwards=backwards), None)
            if day is None:
                break
            if backwards:
                high = min(high, (day + 1 + MARGIN) * DAY)
            else:
                low = max(low, (day - MARGIN) * DAY)
        return None

    def _find(self, span: zones.Span, low: int, high: int, backwards: bool) -> int | None:
        raise NotImplementedError

    def _count(self, span: zones.Span, low: int, high: int) -> int:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Cron(Expression):
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: Days
    #: If true, it fires whenever the local clock shows a matching time: twice in a repeated hour, and never in a
    #: skipped one. If false, each matching time fires exactly once.
    follows_clock: bool

    @property
    def per_day(self) -> int:
        return len(self.hours) * len(self.minutes) * len(self.seconds)

    def time_of_day(self, index: int) -> int:
        rest, second = divmod(index, len(self.seconds))
        hour, minute = divmod(rest, len(self.minutes))
        return self.hours[hour] * 3600 + self.minutes[minute] * 60 + self.seconds[second]

    def _before(self, time: int) -> int:
        """How many of a day's times come before this second of the day."""
        hour, minute = divmod(time // 60, 60)
        minutes = bisect_left(self.hours, hour) * len(self.minutes)
        if hour not in self.hours:
            return minutes * len(self.seconds)
        count = (minutes + bisect_left(self.minutes, minute)) * len(self.seconds)
        return count + bisect_left(self.seconds, time % 60) if minute in self.minutes else count

    def _readings(self, span: zones.Span, low: int, high: int) -> tuple[int, int]:
        first = max(low, span.start) + span.offset
        if not self.follows_clock:
            first = span.fresh if low <= span.start else max(first, span.fresh)
        return first, min(high, span.end) + span.offset

    def _find(self, span: zones.Span, low: int, high: int, backwards: bool) -> int | None:
        first, end = self._readings(span, low, high)
        for day in self.days.between(first // DAY, end // DAY, backwards=backwards):
            start = self._before(first % DAY) if day == first // DAY else 0
            stop = self._before(end % DAY) if day == end // DAY else self.per_day
            if start < stop:
                reading = day * DAY + self.time_of_day(stop - 1 if backwards else start)
                return max(reading - span.offset, span.start)
        return None

    def _count(self, span: zones.Span, low: int, high: int) -> int:
        first, end = self._readings(span, low, high)
        if first >= (opening := span.start + span.offset):
            return self._matches(first, end)
        # All the times that a clock change skips fire as one, just after the change.
        return min(self._matches(first, opening + 1), 1) + self._matches(opening + 1, end)

    def _matches(self, first: int, end: int) -> int:
        if first >= end:
            return 0
        head, tail = (self._before(at % DAY) if at // DAY in self.days else 0 for at in (first, end))
        return self.days.count(first // DAY, end // DAY) * self.per_day - head + tail


@dataclass(frozen=True, eq=False)
class Interval(Expression):
    """`@every`. Its firings are whole steps from one fixed time, so a late run moves none of the others."""

    step: int
    anchor: int = 0
    days: Days = EVERY_DAY

    def _nearest(self, low: int, high: int, zone: ZoneInfo, *, backwards: bool) -> datetime | None:
        if self.days is not EVERY_DAY:
            return super()._nearest(low, high, zone, backwards=backwards)
        # Without a calendar, the zone makes no difference.
        second = self._find(zones.Span(low, high, 0, low), low, high, backwards)
        return None if second is None else datetime.fromtimestamp(second, UTC)

    def _firings(self, span: zones.Span, low: int, high: int, backwards: bool = False) -> Iterator[range]:
        low, high = max(low, span.start), min(high, span.end)
        windows = iter([(low, high)])
        if self.days is not EVERY_DAY:
            days = self.days.between((low + span.offset) // DAY, (high + span.offset) // DAY, backwards=backwards)
            midnights = (day * DAY - span.offset for day in days)
            windows = ((max(low, midnight), min(high, midnight + DAY)) for midnight in midnights)
        return (range(start + (self.anchor - start) % self.step, end, self.step) for start, end in windows)

    def _find(self, span: zones.Span, low: int, high: int, backwards: bool) -> int | None:
        return next(
            (found[-1 if backwards else 0] for found in self._firings(span, low, high, backwards) if found), None
        )

    def _count(self, span: zones.Span, low: int, high: int) -> int:
        return sum(map(len, self._firings(span, low, high)))
