"""The loops of every role, ticked in the test's own thread."""

from unittest import mock

from schedulers.beat import chores
from schedulers.beat.firing import Firing
from schedulers.beat.recovery import Reaper
from schedulers.watchers import chore as watcher_chore
from workers.alerts.beat_monitor import BeatMonitor
from workers.services.supervisor import Supervisor

#: A loop that asks for its next tick within this many seconds may have more to do, and is given more ticks.
AT_ONCE, MOST_TICKS = 0.1, 50


class EveryLoop:
    """Beat with each registered chore, a Celery worker and a supervisor. A service's process is a stand-in."""

    def __init__(self, sim):
        self.sim, self.supervisor = sim, Supervisor()
        self.supervisor.lease = mock.Mock(id=1, valid=True)
        self.supervisor.lease.name = "supervisor"
        self.supervisor.launch = lambda *_: _Process()
        registered = [chore.make() for chore in chores.registered.values() if chore.needed()]
        reaper = Reaper(mock.Mock(seconds=20))
        # A restart takes the supervisor two ticks.
        self.loops = [*registered, Firing(), reaper, BeatMonitor(), self.supervisor, self.supervisor]

    def tick(self, chance):
        """Real loops run side by side, so any of them may be the first to meet a change."""
        with mock.patch.object(watcher_chore, "threading", mock.Mock(Thread=_InPlace)):
            for loop in chance.sample(self.loops, len(self.loops)):
                for _ in range(MOST_TICKS):
                    pause = loop.tick(self.sim.now)
                    if pause is None or pause > AT_ONCE:
                        break
        while self.sim.work():
            pass

    def serves(self, scheduler):
        managed = self.supervisor.held.get(scheduler.pk)
        return bool(managed and managed.process and managed.process.is_alive())


class _Process:
    stopping = False

    def stop(self, grace=None):
        self.stopping = True

    def is_alive(self):
        return not self.stopping


class _InPlace:
    """Another thread would not see the test's transaction."""

    def __init__(self, target, args, **_):
        self.start = lambda: target(*args)

    def is_alive(self):
        return False
