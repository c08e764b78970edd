"""A process's lease: the row that says it is alive. What it runs is held under that lease."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from schedulers.conf import LEASE
from schedulers.models import Process
from schedulers.process import clock, loops
from schedulers.process.lease import SAFE_SHARE, LifeLock, lock_folder, steady
from schedulers.process.log import container_id

NEVER = float("inf")


class Lease(loops.Loop):
    def __init__(self, role: Process.Role, *, queues: Sequence[str] = (), concurrency: int = 0) -> None:
        self.role = role
        self.queues = list(queues)
        self.concurrency = concurrency
        self.seconds = LEASE()
        self.interval = self.seconds / 4
        self.name = container_id()
        self.id: int | None = None
        #: Only for a role that runs jobs.
        self.life_lock = LifeLock(folder) if role != Process.Role.BEAT and (folder := lock_folder()) else None
        #: For how many seconds after a renewal a job that has just started may run, if no further renewal comes.
        self.safe_for = NEVER if self.life_lock else self.seconds * SAFE_SHARE
        #: When the last renewal was asked for, on the steady clock.
        self.renewed = -NEVER
        #: Goes up whenever the lease is renewed after a lapse. What was claimed in an earlier term must not be started.
        self.term = 0
        #: Called with the time of each renewal, before anything else relies on it.
        self.on_renewal: Callable[[float], object] = lambda renewed: None
        #: By worker id: when the oldest run in one of its shared runners started.
        self.shared_since: Mapping[int, float] = {}
        self.ticked_at: datetime | None = None
        self._stored_tick: datetime | None = None
        self._in_touch_since = self._renewed_at = datetime.min.replace(tzinfo=UTC)

    def tick(self, now: datetime) -> None:
        asked = steady()
        clock.current.sync()
        now, ticked_at = clock.now(), self.ticked_at
        state = {
            "seen_at": now,
            "expires_at": now + timedelta(seconds=self.seconds),
            "ticked_at": ticked_at,
            "queues": self.queues,
            "shared_since": self.shared_since or None,
            "troubles": loops.troubles() or None,
        }
        unbroken = self.id is not None and (now - self._renewed_at).total_seconds() < self.seconds / 2
        if self.id is None or not Process.objects.filter(pk=self.id).update(**state):
            lock_name = self.life_lock.path.name if self.life_lock else None
            self.id = Process.objects.create(
                role=self.role,
                name=self.name,
                concurrency=self.concurrency,
                started_at=now,
                lock_name=lock_name,
                **state,
            ).pk
            self.term += 1
        self._renewed_at, self._stored_tick = now, ticked_at
        if not unbroken:
            self._in_touch_since = now
        self.on_renewal(asked)
        self.term += not self.valid
        self.renewed = asked

    def ticked(self, now: datetime) -> None:
        """Note a beat's completed tick, for the next renewal to store.

        The first is stored at once, and so is the first after a freeze, or beat would seem silent for longer.
        """
        self.ticked_at = now
        is_stale = self._stored_tick is None or (now - self._stored_tick).total_seconds() > 1.5 * self.interval
        if is_stale and self.id and Process.objects.filter(pk=self.id).update(ticked_at=now):
            self._stored_tick = now

    @property
    def valid(self) -> bool:
        return steady() - self.renewed < self.safe_for

    def in_touch_for_a_lease(self, now: datetime) -> bool:
        """Whether the database has been in reach for long enough that every live process could have renewed."""
        return (
            self.id is not None
            and (now - self._renewed_at).total_seconds() < self.seconds / 2
            and (now - self._in_touch_since).total_seconds() >= self.seconds
        )

    def leave(self) -> None:
        self.renewed = -NEVER
        if self.life_lock:
            self.life_lock.release()
            self.life_lock = None
        Process.objects.filter(pk=self.id or 0).delete()
