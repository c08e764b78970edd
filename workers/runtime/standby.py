"""A prefork child that has had no job yet. It shows that its queues are served, without the cost of a warden."""

from collections.abc import Sequence
from datetime import datetime

from schedulers import database
from schedulers.loops import Loop, LoopThread
from schedulers.models import Process
from schedulers.presence import Presence


class Standby(Loop):
    def __init__(self, queues: Sequence[str]) -> None:
        self.presence = Presence(Process.Role.WORKER, queues=queues, concurrency=1)
        self.interval = self.presence.interval
        self._thread = LoopThread(self)
        self._thread.start()

    def tick(self, now: datetime) -> None:
        self.presence.tick(now)

    def close(self) -> None:
        self._thread.stop()
        self._thread.join(2)
        with database.tolerating_outage():
            self.presence.leave()
