"""Joining a project's own `celery worker`. It gets one more process, which runs onbeat's jobs beside its pool."""

import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

import django
from celery import current_app

from schedulers.process import doorbell
from schedulers.process.log import log
from workers.jobs import processes

if TYPE_CHECKING:
    from celery.apps.worker import Worker
    from celery.worker.consumer import Consumer

# A gevent pool may have a concurrency of thousands, and each slot is a process here.
MOST_SLOTS = 100


class Companion:
    """The process that runs a `celery worker`'s jobs. It is started again if it ends before the worker does."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.options: dict[str, object] = {}
        self.stopping = False

    def start(self, instance: "Worker", **_: object) -> None:
        """A worker of the Celery queue `x` serves onbeat's queue `x`, and one of the default queue serves `default`."""
        app, own = instance.app, f"{doorbell.PREFIX()}."
        consumed = list(app.amqp.queues.consume_from)
        served = ["default" if name == app.conf.task_default_queue else name.removeprefix(own) for name in consumed]
        # Rings are no Celery tasks, so the pool leaves them to the companion.
        app.amqp.queues.deselect([name for name in consumed if name.startswith(own)])
        concurrency = 1 if instance.pool_cls.__module__.endswith(".solo") else instance.concurrency
        self.options = {
            "queues": list(dict.fromkeys(served)),
            "concurrency": min(concurrency, MOST_SLOTS),
            "log_level": instance.loglevel,
            "log_file": instance.logfile,
        }
        self._spawn()

    def watch(self, sender: "Consumer", **_: object) -> None:
        sender.timer.call_repeatedly(1.0, self._restart_if_ended)

    def stop(self, how: str = "Warm", **_: object) -> None:
        self.stopping = True
        if self.process:
            self.process.send_signal(signal.SIGTERM if how == "Warm" else signal.SIGQUIT)

    def wait(self, **_: object) -> None:
        self.stop()
        if self.process:
            self.process.wait()

    def _restart_if_ended(self) -> None:
        if self.process and not self.stopping and (code := self.process.poll()) is not None:
            log.error("The process that runs onbeat's jobs %s, and is started again", processes.describe_exit(code))
            self._spawn()

    def _spawn(self) -> None:
        from workers.runtime.runners import modules_of_jobs, start_module

        self.process = start_module(__name__, [str(os.getpid()), json.dumps(self.options), *modules_of_jobs()])


companion = Companion()


def run_jobs(
    queues: Sequence[str], concurrency: int, log_level: int = logging.INFO, log_file: str | None = None
) -> None:
    """What `onbeat worker` does, and a `celery worker`'s companion."""
    from workers.alerts import wiring
    from workers.jobs import celery_tasks
    from workers.runtime import worker

    celery_tasks.load()
    current_app.log.setup_logging_subsystem(log_level, log_file)
    wiring.start_lookout()
    worker.serve(queues, concurrency, on_stop=wiring.stop_lookout)


def main(parent: str, options: str, *modules: str) -> None:
    # If the `celery worker` is killed, the companion and its jobs die too, as the pool's tasks do.
    processes.signal_on_parent_death(signal.SIGKILL)
    if os.getppid() == int(parent):
        django.setup()
        for module in modules:
            import_module(module)
        run_jobs(**json.loads(options))


if __name__ == "__main__":
    main(*sys.argv[1:])
