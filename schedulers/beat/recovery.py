"""The chores that make up for a lost message or a dead process."""

from datetime import datetime

from schedulers.lifecycle import admission, recovery
from schedulers.lifecycle.lease import Lease
from schedulers.lifecycle.records import Group
from schedulers.models import ConcurrencyLimit
from schedulers.process import doorbell
from schedulers.process.loops import Loop


class Ringer(Loop):
    """Rings again for work that still waits."""

    def tick(self, now: datetime) -> None:
        for queue in admission.waiting_queues():
            doorbell.bell.ring_again(queue)


class Admitter(Loop):
    """Goes round every line of waiting runs, a part at a time."""

    interval = 2.0

    def __init__(self) -> None:
        self._after: Group | None = None

    def tick(self, now: datetime) -> None:
        limits = list(ConcurrencyLimit.objects.all())
        for limit in limits:
            limit.follow_rate()
        admission.set_idle_queues_aside([limit.pk for limit in limits], now)
        self._after = admission.admit_waiting(self._after)


class Reaper(Loop):
    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.interval = lease.seconds / 8

    def tick(self, now: datetime) -> None:
        # After an outage nobody could renew, so an expired lease says nothing about its holder.
        if self.lease.in_touch_for_a_lease(now):
            recovery.reap(now)
