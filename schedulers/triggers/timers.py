"""The chore that fires time conditions. Every beat runs it; the gates' locks make each slot count once."""

from datetime import datetime, timedelta

from schedulers import clock, database
from schedulers.loops import Loop
from schedulers.models import Trigger
from schedulers.triggers import gates


class Timers(Loop):
    def tick(self, now: datetime) -> float:
        slot = earliest()
        if slot and slot <= now:
            while gates.fire_slots(now):
                pass
            # One that another transaction holds is looked at again shortly.
            return 0.02
        # Slots fall on whole seconds, so waking on them finds even a condition saved a moment ago on time.
        return max(0.0, (now.replace(microsecond=0) + timedelta(seconds=1)).timestamp() - clock.timestamp())


def earliest() -> datetime | None:
    rows = database.query(f"SELECT next_at FROM {database.table(Trigger)} WHERE next_at IS NOT NULL ORDER BY 1 LIMIT 1")
    return database.aware(rows[0][0]) if rows else None
