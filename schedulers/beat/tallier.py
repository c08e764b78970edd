"""The chore that keeps the tail of the tallies short."""

from datetime import datetime

from schedulers.loops import Loop
from schedulers.tallies import rolling


class Tallier(Loop):
    interval = 15.0

    def tick(self, now: datetime) -> float | None:
        return 0.1 if rolling.roll(now) else None
