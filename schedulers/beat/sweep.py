"""Finds the rows that plain SQL has written. The database keeps an index of them, so looking costs almost nothing."""

from datetime import datetime, timedelta

from schedulers import database, planning
from schedulers.loops import Loop
from schedulers.models import Scheduler

BATCH = 500


class Sweep(Loop):
    def __init__(self) -> None:
        self._last: datetime | None = None

    def tick(self, now: datetime) -> None:
        # A row was written after the last sweep began, so a slot since then still counts.
        since = max(self._last or now, now - timedelta(minutes=1))
        while database.query(f"SELECT 1 FROM {database.table(Scheduler)} WHERE unplanned = 1 LIMIT 1"):
            with database.short_transaction():
                changed = Scheduler.objects.filter(unplanned=1).prefetch_related("report", "worker", "reminder")
                locked = list(changed.select_for_update(skip_locked=True)[:BATCH])
                planning.adopt(locked, since)
            if len(locked) < BATCH:
                break
        self._last = now
