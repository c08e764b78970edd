"""Starting and stopping the thread from which a process watches beat."""

import os

from schedulers.process.loops import LoopThread
from workers.alerts.beat_monitor import BeatMonitor

_monitors: dict[int, LoopThread] = {}


def start_lookout(**_: object) -> None:
    """Watch beat from a thread of this process. Call it after any fork."""
    if os.getpid() not in _monitors:
        _monitors[os.getpid()] = LoopThread(BeatMonitor())
        _monitors[os.getpid()].start()


def stop_lookout(**_: object) -> None:
    """A process that is told to stop may outlast beat by as long as its jobs take, which is no incident."""
    if thread := _monitors.pop(os.getpid(), None):
        thread.stop()
