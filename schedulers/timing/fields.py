"""One field of a cron expression. Each item is checked and put in croniter's spelling, and croniter expands it."""

import re
from functools import lru_cache
from typing import NamedTuple

from croniter import croniter

from schedulers.timing.days import MONTHS, WEEKDAYS, MonthDay, NthWeekday
from schedulers.timing.errors import TimingError, quote


class Field(NamedTuple):
    name: str
    low: int
    high: int
    #: Its place in croniter's order.
    position: int
    names: tuple[str, ...] = ()
    #: How many values it has before it comes round again.
    cycle: int = 0

    def fault(self, cause: str) -> TimingError:
        return TimingError("schedule", f"In the {self.name} field, {cause}.")

    def value(self, text: str) -> int:
        if text.isascii() and text.isdigit() and self.low <= int(text) <= self.high:
            return int(text)
        for number, name in enumerate(self.names, self.low):
            if len(text) >= 3 and name.lower().startswith(text):
                return number
        allowed = f"a number from {self.low} to {self.high}"
        if self.names:
            allowed += f" ({self.low} is {self.names[0]}) or a name such as {self.names[1][:3].upper()}"
        raise self.fault(f"{quote(text) if text else 'an empty value'} is not {allowed}")


SECOND = Field("second", 0, 59, 5, cycle=60)
MINUTE = Field("minute", 0, 59, 0, cycle=60)
HOUR = Field("hour", 0, 23, 1, cycle=24)
DAY = Field("day of month", 1, 31, 2, cycle=31)
MONTH = Field("month", 1, 12, 3, MONTHS, cycle=12)
UNIX_WEEKDAY = Field("day of week", 0, 7, 4, WEEKDAYS, cycle=7)
QUARTZ_WEEKDAY = Field("day of week", 1, 7, 4, WEEKDAYS, cycle=7)
YEAR = Field("year", 1970, 2099, 6)


@lru_cache(maxsize=4096)
def values(field: Field, text: str) -> tuple[int, ...]:
    """Sorted. Weekdays count from Sunday as 0 in either dialect."""
    return tuple(sorted({value for item in set(text.split(",")) for value in _item(field, item)}))


def _item(field: Field, item: str) -> list[int]:
    span, slash, step_text = item.partition("/")
    if slash and not (re.fullmatch("[0-9]{1,4}", step_text) and int(step_text)):
        raise field.fault(f"the step in {quote(item)} must be a whole number from 1 up")
    step = int(step_text or 1)
    if span == "*" or (slash and not span):
        first, last = field.low, field.high
    else:
        start, dash, end = span.partition("-")
        first = field.value(start)
        last = field.value(end) if dash else field.high if slash else first
    if first <= last:
        return _expand(field, first, last, step)
    if not field.cycle:
        raise field.fault(f"the range {quote(item)} runs backwards")
    # A range that wraps is two ranges, and the step carries over from one to the other.
    top = field.low + field.cycle - 1
    resumed = field.low + (first - top - 1) % step
    return _expand(field, first, top, step) + _expand(field, resumed, last, step)


def _expand(field: Field, first: int, last: int, step: int) -> list[int]:
    if first > last:
        return []
    weekday = field.position == UNIX_WEEKDAY.position
    if weekday:
        first, last = first - field.low, last - field.low
    # croniter reads `5-5` as the whole cycle.
    if last - first < step:
        return [first % 7 if weekday else first]
    parts = ["*"] * 7
    parts[field.position] = f"{first}-{last}/{step}"
    found = croniter.expand(" ".join(parts))[0][field.position]
    everything = range(7) if weekday else range(field.low, field.high + 1)
    return list(everything) if found == ["*"] else [int(value) for value in found]


def month_days(text: str) -> tuple[tuple[int, ...], tuple[MonthDay, ...]]:
    """The plain days of the month, and those that differ from month to month."""
    plain, special = [], set()
    for item in text.split(","):
        if last := re.fullmatch(r"l(?:-([0-9]+))?(w)?", item):
            if int(last[1] or 0) > 30:
                raise DAY.fault(f"{quote(item.upper())} counts back more than 30 days")
            special.add(MonthDay("end", int(last[1] or 0), bool(last[2])))
        elif item in ("29l", "30l"):
            special.add(MonthDay("clamped", int(item[:2])))
        elif re.fullmatch("[0-9]+w", item):
            special.add(MonthDay("start", DAY.value(item[:-1]), nearest_weekday=True))
        else:
            plain.append(item)
    return values(DAY, ",".join(plain)) if plain else (), tuple(sorted(special))


def weekdays(field: Field, text: str) -> tuple[tuple[int, ...], tuple[NthWeekday, ...]]:
    """The days of every week, and those of one week in the month."""
    plain, special = [], set()
    for item in text.split(","):
        name, mark, nth = item.partition("#")
        if item == "l" and field is QUARTZ_WEEKDAY:
            plain.append("sat")
        elif mark:
            if nth not in ("1", "2", "3", "4", "5"):
                raise field.fault(f"the number after # in {quote(item)} must be from 1 to 5")
            special.add(NthWeekday((field.value(name) - field.low) % 7, int(nth)))
        elif last := re.fullmatch(r"(\w+)l|l([0-9])", item):
            special.add(NthWeekday((field.value(last[1] or last[2]) - field.low) % 7))
        else:
            plain.append(item)
    return values(field, ",".join(plain)) if plain else (), tuple(sorted(special))
