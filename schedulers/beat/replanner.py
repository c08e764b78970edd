"""The chore that notices new rules: for a calendar, the default zone or the zone database."""

from datetime import datetime, timedelta

from schedulers.models import Scheduler
from schedulers.planning import replanning
from schedulers.process.loops import Loop
from schedulers.timing import zones

ZONES_READ_EVERY = timedelta(hours=1)


class Replanner(Loop):
    interval = 10.0

    def __init__(self) -> None:
        self._zones_read: datetime | None = None
        self._version = ""

    def tick(self, now: datetime) -> None:
        if not self._zones_read or now - self._zones_read >= ZONES_READ_EVERY:
            self._follow_zones(now)
            self._zones_read = now
        replanning.follow_calendars(now)

    def _follow_zones(self, now: datetime) -> None:
        # Compare with the version that this process last saw, not the stored one. Otherwise two hosts with different
        # zone files would replan each other's work for ever.
        if (version := zones.database_version()) != self._version:
            zones.reload()
            replanning.follow_zones(version, now)
            replanning.recheck(Scheduler.objects.all(), now)
            self._version = version
