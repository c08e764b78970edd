"""Cron expressions, and their firings in a zone."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from croniter import CroniterError, croniter

from schedulers.timing.errors import TimingError


@dataclass(frozen=True)
class Expression:
    text: str

    def next_after(self, after: datetime, zone: ZoneInfo) -> datetime | None:
        """The first firing strictly after `after`, in UTC."""
        start = after.replace(microsecond=0).astimezone(zone)
        steps = croniter(self.text, start, second_at_beginning=True, implement_cron_bug=True)
        return steps.get_next(datetime).astimezone(UTC)


@lru_cache(maxsize=10_000)
def parse(text: str) -> Expression:
    try:
        croniter.expand(text, second_at_beginning=True, strict=True)
    except CroniterError as error:
        raise TimingError("schedule", f"{text!r} is not a cron expression: {error}") from None
    return Expression(text)
