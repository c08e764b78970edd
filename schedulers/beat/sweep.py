"""Finds the rows that plain SQL has written. The database keeps an index of them, so looking costs almost nothing."""

from datetime import datetime, timedelta
from functools import partial

from schedulers import db
from schedulers.beat.inspection import Inspection
from schedulers.models import Scheduler
from schedulers.planning import adoption, isolation
from schedulers.process.loops import Loop

BATCH = 1000


class Sweep(Loop):
    def __init__(self) -> None:
        self._last: datetime | None = None
        self._inspection = Inspection()

    def tick(self, now: datetime) -> None:
        # A changed row was written after the last sweep began. Planning from then keeps any slot that has come since.
        since = max(self._last or now, now - timedelta(minutes=1))
        while db.query(f"SELECT 1 FROM {db.table(Scheduler)} WHERE unplanned = 1 LIMIT 1"):
            changed = Scheduler.objects.filter(unplanned=1)
            if isolation.contained(changed, BATCH, partial(adoption.adopt_rows, since=since)) < BATCH:
                break
        self._last = now
        self._inspection.advance(since)
