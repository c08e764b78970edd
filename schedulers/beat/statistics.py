"""The chores that keep the stats quick to read."""

import time
from datetime import datetime

from schedulers.lifecycle import admission
from schedulers.process.loops import Loop
from schedulers.stats import rollup, upcoming


class Rollup(Loop):
    """Adds finished runs to the stored sums, so that reading the stats has few runs left to add up."""

    interval = 15.0

    def tick(self, now: datetime) -> float | None:
        began = time.monotonic()
        if not rollup.roll(now):
            return None
        # More is waiting. While runs are ready too, rest for 95% of the time, to leave the database to them.
        return max(0.1, 19 * (time.monotonic() - began)) if admission.waiting_queues() else 0.1


class Forecaster(Loop):
    interval = 120.0

    def tick(self, now: datetime) -> float:
        # It rests about a thousand times as long as it has worked.
        return min(max(self.interval, upcoming.renew(now).steps / 100), 3600.0)
