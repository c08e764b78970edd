"""Joining every process. A lookout's own modules are loaded only by a role that keeps one."""

import os
from typing import Any

from celery import signals
from django.core import checks

from schedulers.lifecycle import hooks
from schedulers.loops import LoopThread
from workers.alerts import failures, heartbeat

hooks.on_attempt_end(failures.note)
checks.register(heartbeat.check_url)

_lookouts: dict[int, LoopThread] = {}


@signals.beat_init.connect
def start_lookout(**_: Any) -> None:
    """Watch beat from a thread of this process. Call it after any fork."""
    from workers.alerts.lookout import Lookout

    if os.getpid() not in _lookouts:
        _lookouts[os.getpid()] = LoopThread(Lookout())
        _lookouts[os.getpid()].start()


@signals.worker_shutting_down.connect
def stop_lookout(**_: Any) -> None:
    """A process that is told to stop may outlast beat by as long as its jobs take, which is no incident."""
    if thread := _lookouts.pop(os.getpid(), None):
        thread.stop()


@signals.worker_ready.connect
def _start_unless_it_forks(sender: Any, **_: Any) -> None:
    from celery.concurrency.prefork import TaskPool

    # A SQLite connection must not be carried across a fork, and this parent may fork at any time.
    if not isinstance(sender.pool, TaskPool):
        start_lookout()


@signals.worker_process_init.connect
def _start_in_the_first_child(**_: Any) -> None:
    from celery.utils.log import current_process_index

    if current_process_index(base=0) == 0:
        start_lookout()
