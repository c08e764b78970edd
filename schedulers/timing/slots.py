"""What a plan says about the slots that have come: which run, and which are passed over."""

from datetime import datetime
from typing import Literal, NamedTuple


class Slot(NamedTuple):
    at: datetime
    cause: Literal["cron", "catch-up", "date"]


class Gap(NamedTuple):
    """Slots that do not run, and are recorded as one row."""

    first: datetime
    last: datetime
    size: int
    reason: Literal["missed", "closed"] = "missed"
    cause: Literal["cron", "date"] = "cron"


class Due(NamedTuple):
    #: Oldest first.
    run: tuple[Slot, ...]
    passed: tuple[Gap, ...]
    #: Where the cursor goes.
    next: datetime | None
    #: The one-time date has come, and there is nothing else to wait for.
    spent: bool = False


def key(prefix: str, slot: datetime) -> str:
    """A slot's execution key. It is in UTC, so that a repeated local hour stays distinct."""
    text = f"{prefix}-{slot.year}-{slot.month}-{slot.day}-{slot.hour}-{slot.minute}"
    if slot.microsecond:
        return f"{text}-{slot.second}.{slot.microsecond:06}"
    return f"{text}-{slot.second}" if slot.second else text
