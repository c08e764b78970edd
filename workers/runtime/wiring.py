"""Joining any Celery worker: its queues, its start and its shutdown."""

import signal
from datetime import datetime
from typing import Any

from celery import signals
from celery.worker import state

from schedulers import doorbell, host_checks
from schedulers.lifecycle import admission
from schedulers.loops import Loop, LoopThread
from workers.runtime import station
from workers.runtime.standby import Standby

EVERY_QUEUE = "*"

#: The queues that this Celery worker serves. `onbeat worker` sets them; otherwise they follow Celery's own.
served: list[str] = []
_standby: list[Standby] = []


@signals.celeryd_after_setup.connect
def subscribe(instance: Any, **_: Any) -> None:
    """A worker of the host's Celery queue `x` serves onbeat's queue `x`, and one of its default queue `default`."""
    host_checks.log_problems()
    app = instance.app
    queues = app.amqp.queues
    if not served:
        own = f"{doorbell.PREFIX()}."
        names = ["default" if n == app.conf.task_default_queue else n.removeprefix(own) for n in queues.consume_from]
        served.extend(dict.fromkeys(names))
    for name in served:
        queues.select_add(doorbell.broker_queue("default" if name == EVERY_QUEUE else name))
    # With `--beat` a fork is still to come, and a SQLite connection that crosses one corrupts the file.
    if not instance.beat:
        _open_station(instance)


def _open_station(worker: Any) -> None:
    from celery.concurrency import prefork, solo

    # A prefork parent may fork at any time, so it has no thread of ours and no database connection.
    if not issubclass(worker.pool_cls, prefork.TaskPool):
        station.open_for_worker(served, 1 if issubclass(worker.pool_cls, solo.TaskPool) else worker.concurrency)


@signals.worker_process_init.connect
def stand_by(**_: Any) -> None:
    # The solo pool sends this too, before the queues are known.
    if served and not station.current:
        _standby.append(Standby(served))


def own_station() -> station.Station:
    """A prefork child opens its station when it is first woken."""
    here = station.open_for_worker(served, 1)
    while _standby:
        _standby.pop().close()
    return here


@signals.worker_ready.connect
def start(sender: Any, **_: Any) -> None:
    _open_station(sender.controller)
    if EVERY_QUEUE in served:
        LoopThread(Subscriber(sender)).start()
    if station.current:
        signal.signal(signal.SIGQUIT, _abort)


@signals.worker_shutting_down.connect
def drain(**_: Any) -> None:
    """Running jobs finish, unless an interrupt follows."""
    if station.current:
        station.current.drain()
        signal.signal(signal.SIGINT, _abort)


@signals.worker_shutdown.connect
@signals.worker_process_shutdown.connect
def leave(**_: Any) -> None:
    """A prefork child ends without running `atexit`."""
    doorbell.bell.flush()
    while _standby:
        _standby.pop().close()
    if station.current:
        station.current.close()


def _abort(*_: Any) -> None:
    if station.current:
        station.current.abort("The Celery worker was stopped before the job had finished.")
    state.should_stop = 0


class Subscriber(Loop):
    """Starts serving each queue as soon as a run waits in it."""

    def __init__(self, consumer: Any) -> None:
        self.consumer = consumer
        self.known = {"default"}

    def tick(self, now: datetime) -> None:
        for name in set(admission.waiting_queues()) - self.known:
            self.known.add(name)
            queue = self.consumer.app.amqp.queues.select_add(doorbell.broker_queue(name))
            self.consumer.call_soon(self.consumer.add_task_queue, queue.name)
