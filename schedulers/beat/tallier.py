"""The chores that keep the figures quick to read."""

import time
from datetime import datetime

from schedulers.lifecycle import admission
from schedulers.loops import Loop
from schedulers.operations.figures import outlook
from schedulers.tallies import rolling


class Tallier(Loop):
    """Keeps the tail of the tallies short."""

    interval = 15.0

    def tick(self, now: datetime) -> float | None:
        began = time.monotonic()
        if not rolling.roll(now):
            return None
        # There is more. While runs wait for a Celery worker, they get nineteen twentieths of the time.
        return max(0.1, 19 * (time.monotonic() - began)) if admission.waiting_queues() else 0.1


class Forecaster(Loop):
    interval = 120.0

    def tick(self, now: datetime) -> float:
        # It rests about a thousand times as long as it has worked.
        return min(max(self.interval, outlook.renew(now).steps / 100), 3600.0)
