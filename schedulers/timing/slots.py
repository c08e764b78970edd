"""Which slots are due, and which of those run."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from schedulers.timing.expressions import Expression


@dataclass(frozen=True)
class Gap:
    """Consecutive slots that were passed over."""

    first: datetime
    last: datetime
    count: int


@dataclass(frozen=True)
class Due:
    run: tuple[datetime, ...]
    missed: Gap | None
    next: datetime | None


def due(expression: Expression, zone: ZoneInfo, first: datetime, now: datetime) -> Due:
    """Of the slots from `first` up to `now`, the newest runs."""
    newest, before, count = first, first, 0
    while (following := expression.next_after(newest, zone)) and following <= now:
        before, newest, count = newest, following, count + 1
    return Due((newest,), Gap(first, before, count) if count else None, following)


def key(prefix: str, slot: datetime) -> str:
    """A slot's execution key. It is in UTC, so that a repeated local hour stays distinct."""
    text = f"{prefix}-{slot.year}-{slot.month}-{slot.day}-{slot.hour}-{slot.minute}"
    if slot.microsecond:
        return f"{text}-{slot.second}.{slot.microsecond:06}"
    return f"{text}-{slot.second}" if slot.second else text
