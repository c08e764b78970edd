"""The chores that make up for a lost message or a dead process."""

from datetime import datetime

from schedulers import doorbell
from schedulers.lifecycle import admission, finishing
from schedulers.loops import Loop
from schedulers.presence import Presence


class Ringer(Loop):
    """Rings again for work that still waits."""

    def tick(self, now: datetime) -> None:
        for queue in admission.waiting_queues():
            doorbell.ring(queue, 2)


class Admitter(Loop):
    interval = 5.0

    def tick(self, now: datetime) -> None:
        admission.admit_all()


class Reaper(Loop):
    def __init__(self, presence: Presence) -> None:
        self.presence = presence
        self.interval = presence.lease / 8

    def tick(self, now: datetime) -> None:
        # After an outage nobody could renew, so an expired lease says nothing about its holder.
        if self.presence.in_touch_for_a_lease(now):
            finishing.reap(now)
