"""A scheduler's slots: its expression in its zone, under its calendar and within its bounds, and its date."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from schedulers.timing import expressions
from schedulers.timing.calendars import BusinessCalendar, Closed, Filtered, Moved
from schedulers.timing.errors import TimingError, quote
from schedulers.timing.series import END, INSTANT, SECOND, START, Expression, Interval
from schedulers.timing.slots import Due, Gap, Slot

#: A slot found later than this was missed.
GRACE = timedelta(minutes=1)
MAX_JITTER = 366 * 86_400
NO_OFFSET = timedelta()
GOLDEN_RATIO = 0x9E3779B97F4A7C15


@dataclass(eq=False, slots=True)
class Plan:
    zone: ZoneInfo
    #: The recurring slots, with the calendar applied.
    expression: Expression | None
    #: The slots that the calendar drops.
    dropped: Expression | None
    calendar: BusinessCalendar | None
    date: datetime | None
    #: Slots lie after `opens`, up to and including `closes`.
    opens: datetime
    closes: datetime

    def next_after(self, after: datetime) -> datetime | None:
        """The first slot, recurring or one-time."""
        recurring = self._next(after)
        return min(self.date, recurring or self.date) if self.date and self.date > after else recurring

    def slots(self, after: datetime, until: datetime = END) -> Iterator[datetime]:
        while (slot := self.next_after(after)) and slot <= until:
            yield (after := slot)

    def last_before(self, before: datetime) -> datetime | None:
        """The last recurring slot."""
        before = min(before, self.closes + INSTANT)
        return self.expression.last_before(before, self.zone, self.opens) if self.expression else None

    def count(self, after: datetime, until: datetime) -> int:
        """How many recurring slots there are."""
        after, until = max(after, self.opens), min(until, self.closes)
        return self.expression.count(after, until, self.zone) if self.expression else 0

    def closed(self, after: datetime, until: datetime) -> Gap | None:
        """The slots that fall on closed days and are skipped."""
        if not self.dropped:
            return None
        after, until = max(after, self.opens), min(until, self.closes)
        if not (first := self.dropped.next_after(after, self.zone, until)):
            return None
        last = self.dropped.last_before(until + INSTANT, self.zone, after) or first
        return Gap(first, last, self.dropped.count(after, until, self.zone), "closed")

    def cursor_after(self, after: datetime) -> datetime | None:
        """The next slot. If only closed days are left before the end, their last slot, so that they get recorded."""
        if (slot := self.next_after(after)) or self.closes == END:
            return slot
        return gap.last if (gap := self.closed(after, self.closes)) else None

    def due(self, cursor: datetime, accounted: datetime, now: datetime, missed: str, cap: int) -> Due:
        """Settle the slots from `cursor` up to `now`. Those up to `accounted` were settled before.

        The cursor is itself a slot, whoever set it. `missed` is the policy, or "none" to run nothing.
        """
        following = self.cursor_after(max(now, accounted) if cursor == self.date else now)
        first = self._first(cursor, accounted)
        run, passed = self._recurring(first, now, missed, cap) if first and first <= now else ([], [])
        if gap := self.closed(accounted, now):
            passed.append(gap)
        date = self.date if self.date and cursor <= self.date <= now else None
        if date and all(slot.at != date for slot in run):
            if missed == "none" or (missed == "skip" and now - date > GRACE):
                # A date that is also a recurring slot is in that slot's gap.
                if not (first and first <= date and self.count(date - INSTANT, date)):
                    passed.append(Gap(date, date, 1, cause="date"))
            else:
                run.append(Slot(date, "date"))
        return Due(tuple(sorted(run)), tuple(sorted(passed)), following, spent=bool(date and not self.expression))

    def _first(self, cursor: datetime, accounted: datetime) -> datetime | None:
        if cursor == self.date:
            return self._next(max(cursor - INSTANT, accounted))
        if not self.opens < cursor <= self.closes or self.closed(cursor - INSTANT, cursor):
            return self._next(cursor)
        return cursor

    def _recurring(self, first: datetime, now: datetime, missed: str, cap: int) -> tuple[list[Slot], list[Gap]]:
        if missed != "none" and now - first < SECOND and not first.microsecond:
            # Nearly every firing: on time, and too soon for another slot.
            return [Slot(first, "cron")], []
        later = self.count(first, now)
        wanted = {"all": cap, "none": 0}.get(missed, 1)
        # Newest first, and one more than is wanted, since that one ends the gap.
        newest = [now + INSTANT]
        for _ in range(min(later, wanted + 1)):
            newest.append(self.last_before(newest[-1]) or first)
        newest = [*newest[1:], first]
        if missed == "skip" and now - newest[0] > GRACE:
            wanted = 0
        behind = missed == "all" and (later > 0 or now - first > GRACE)
        run = [Slot(at, "catch-up" if behind else "cron") for at in newest[:wanted]]
        left = later + 1 - len(run)
        return run, [Gap(first, newest[wanted], left)] if left else []

    def _next(self, after: datetime) -> datetime | None:
        return self.expression.next_after(max(after, self.opens), self.zone, self.closes) if self.expression else None


def build(
    schedule: str | None,
    zone: ZoneInfo,
    date_time: datetime | None = None,
    start_at: datetime | None = None,
    end_at: datetime | None = None,
    paused_until: datetime | None = None,
    calendar: BusinessCalendar | None = None,
    closed_day: str = "skip",
) -> Plan:
    """Raises TimingError."""
    opens = max(start_at or START, paused_until or START, START) - INSTANT
    closes = min(end_at or END, END)
    date = date_time if date_time and opens < date_time <= closes else None
    if not schedule:
        return Plan(zone, expression=None, dropped=None, calendar=calendar, date=date, opens=opens, closes=closes)

    expression, dropped = expressions.parse(schedule), None
    if isinstance(expression, Interval) and start_at:
        expression = replace(expression, anchor=-((START - start_at) // SECOND))
    if calendar and closed_day == "skip":
        dropped = replace(expression, days=Filtered(expression.days, Closed(calendar), keep_closed=True))
        expression = replace(expression, days=Filtered(expression.days, Closed(calendar), keep_closed=False))
    elif calendar:
        if closed_day not in ("next", "previous"):
            raise TimingError("closed_day", f"Must be skip, next or previous, not {quote(closed_day)}.")
        if isinstance(expression, Interval):
            raise TimingError("closed_day", "@every has no time of day to move. Use skip, or a cron expression.")
        direction = 1 if closed_day == "next" else -1
        expression = replace(expression, days=Moved(expression.days, Closed(calendar), direction))
    return Plan(zone, expression, dropped, calendar, date, opens, closes)


def offset(scheduler_id: int | None, jitter: float | None) -> timedelta:
    """How long after its slots a scheduler fires. The golden ratio spreads any run of ids evenly over the window."""
    if not jitter:
        return NO_OFFSET
    # SQLite stores any text in a number's column.
    if isinstance(jitter, str) or not 0 < jitter <= MAX_JITTER:
        raise TimingError("jitter", "Must be from 0 seconds to a year.")
    share = (scheduler_id or 0) * GOLDEN_RATIO % 2**64 / 2**64
    return timedelta(milliseconds=int(share * jitter * 1000))
