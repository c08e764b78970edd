"""The process that runs the Celery tasks which jobs send, as with `.delay()`. It is a plain `celery worker`.

`onbeat worker` starts one only if the user's modules define tasks, since it takes memory.
"""

import gc
import os
import signal
import sys
import threading
import time
import warnings
from typing import TYPE_CHECKING

import django
from celery import signals
from celery.exceptions import SecurityWarning

from schedulers.process.log import container_id, log
from workers.jobs import processes

if TYPE_CHECKING:
    from workers.runtime.consumer import QueueConsumer

CHECK_SECONDS = 0.2
# A process that ends is started again no sooner than this after its last start.
RESTART_SECONDS = 2.0


def start(sender: "QueueConsumer", **_: object) -> None:
    """Receives the worker's `ready` signal. The thread is no daemon, so the worker exits only after its tasks."""
    from scheduler_project import routing
    from scheduler_project.celery import app

    declared = routing.declared_queues(app)
    if served := [routing.broker_queue(queue) for queue in sorted(declared) if sender.serves(queue)]:
        threading.Thread(target=_supervise, args=[sender, served], name="Subtasks").start()
    if others := sorted(queue for queue in declared if not sender.serves(queue)):
        log.info("Celery tasks that are sent to %s wait for a Celery worker of that queue", " or ".join(others))


def _supervise(consumer: "QueueConsumer", queues: list[str]) -> None:
    from workers.runtime.runners import start_module

    def is_wanted() -> bool:
        return not consumer.closing and threading.main_thread().is_alive()

    arguments = [str(os.getpid()), str(consumer.lease.concurrency), *queues]
    process, started = start_module(__name__, arguments), time.monotonic()
    while is_wanted():
        if (code := process.poll()) is not None and time.monotonic() > started + RESTART_SECONDS:
            log.error("The process that runs Celery tasks %s, and is started again", processes.describe_exit(code))
            process, started = start_module(__name__, arguments), time.monotonic()
        time.sleep(CHECK_SECONDS)
    # To Celery, as to onbeat, SIGTERM means to finish what is running and SIGQUIT to stop it.
    process.terminate()
    while process.poll() is None and not consumer.aborted:
        time.sleep(CHECK_SECONDS)
    process.send_signal(signal.SIGQUIT)
    process.wait()


def main(parent: str, concurrency: str, *queues: str) -> None:
    processes.signal_on_parent_death(signal.SIGKILL)
    if os.getppid() != int(parent):
        return
    django.setup()
    from scheduler_project import broker_connection
    from scheduler_project.celery import app
    from workers.integrations.celery_worker import companion

    broker_connection.consumed += [app.amqp.queues[name] for name in queues]
    # The parent process already runs onbeat's jobs, so this Celery worker needs no companion.
    signals.celeryd_after_setup.disconnect(companion.start)
    # The parent process has already warned of running as root.
    warnings.simplefilter("ignore", SecurityWarning)
    # The garbage collector then leaves these memory pages alone, so the pool's processes go on sharing them.
    gc.freeze()
    alone = dict.fromkeys(["without_gossip", "without_mingle", "without_heartbeat"], True)
    worker = app.Worker(
        hostname=f"onbeat@{container_id()}", queues=queues, concurrency=int(concurrency), quiet=True, **alone
    )
    worker.start()
    sys.exit(worker.exitcode)


if __name__ == "__main__":
    main(*sys.argv[1:])
