"""The chores that keep the figures quick to read."""

from datetime import datetime

from schedulers.loops import Loop
from schedulers.operations.figures import outlook
from schedulers.tallies import rolling


class Tallier(Loop):
    """Keeps the tail of the tallies short."""

    interval = 15.0

    def tick(self, now: datetime) -> float | None:
        return 0.1 if rolling.roll(now) else None


class Forecaster(Loop):
    interval = 120.0

    def tick(self, now: datetime) -> float:
        # It rests about a thousand times as long as it has worked.
        return min(max(self.interval, outlook.renew(now).steps / 100), 3600.0)
