"""The slots of a scheduler's time conditions, taken together, and the periods between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache

from schedulers.conf import TIMEZONE
from schedulers.models import Scheduler, Trigger
from schedulers.timing import expressions, zones
from schedulers.timing.series import INSTANT


@dataclass(frozen=True)
class Periods:
    schedules: tuple[str, ...]
    zone_name: str

    @classmethod
    def of(cls, scheduler: Scheduler, triggers: Sequence[Trigger]) -> "Periods":
        return cls(tuple(t.schedule for t in triggers if t.schedule), scheduler.timezone or TIMEZONE())

    def after(self, moment: datetime) -> datetime | None:
        """The first slot strictly after `moment`, which ends the period that `moment` is in."""
        return min(filter(None, (_after(text, self.zone_name, moment) for text in self.schedules)), default=None)

    def latest(self, moment: datetime) -> datetime | None:
        """The last slot at or before `moment`."""
        return max(filter(None, (_latest(text, self.zone_name, moment) for text in self.schedules)), default=None)

    def halfway(self, slot: datetime) -> datetime | None:
        following = self.after(slot)
        return following and slot + (following - slot) / 2

    def expiry(self, trigger: Trigger, arrived_at: datetime, valid_for: float | None) -> datetime | None:
        """When an input to an `and` stops counting."""
        if valid_for:
            return arrived_at + timedelta(seconds=valid_for)
        if trigger.schedule:
            return Periods((trigger.schedule,), self.zone_name).halfway(arrived_at)
        ends = []
        for text in self.schedules:
            start, end = _latest(text, self.zone_name, arrived_at), _after(text, self.zone_name, arrived_at)
            if not (start and end):
                # Before the first slot, or after the last, there is no period to measure.
                return None
            # An input that arrives exactly on a slot must still count at the next slot.
            ends.append(max(arrived_at + (end - start), end + INSTANT))
        return max(ends, default=None)


# A fan-out asks the same question for each of its dependents.
@lru_cache(maxsize=1024)
def _after(schedule: str, zone_name: str, moment: datetime) -> datetime | None:
    return expressions.parse(schedule).next_after(moment, zones.zone(zone_name))


@lru_cache(maxsize=1024)
def _latest(schedule: str, zone_name: str, moment: datetime) -> datetime | None:
    return expressions.parse(schedule).last_before(moment + INSTANT, zones.zone(zone_name))
