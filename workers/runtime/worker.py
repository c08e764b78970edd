"""Running a Celery worker's jobs until it is told to stop."""

import gc
import signal
from collections.abc import Callable, Sequence

from django.core.management import CommandError
from django.dispatch import Signal

from schedulers import checks, db
from schedulers.lifecycle.lease import Lease
from schedulers.models import Process
from schedulers.process import doorbell, loops
from schedulers.process.loops import LoopThread
from workers.runtime import starts
from workers.runtime.consumer import FORK_SERVER, QueueConsumer
from workers.runtime.listener import DoorbellListener, FallbackPoller
from workers.runtime.stop_notice import StopNotice

#: Sent once, when the Celery worker can run jobs and others can see that it is alive.
ready = Signal()

ABORTED = "The Celery worker was stopped before the job had finished."
# A Celery worker exits if its first runner keeps failing to start for this long. A single failure may be chance.
TRY_SECONDS = 2.0


def serve(queues: Sequence[str], concurrency: int, on_stop: Callable[[], object] = lambda: None) -> None:
    """SIGTERM or SIGINT lets running jobs finish. SIGQUIT, or SIGINT after either, stops them."""
    checks.log_problems()
    consumer = QueueConsumer(Lease(Process.Role.WORKER, queues=queues, concurrency=concurrency))

    def told_to_stop(number: int, frame: object) -> None:
        if number == signal.SIGQUIT or (number == signal.SIGINT and consumer.closing):
            consumer.abort(ABORTED)
        if not consumer.closing:
            consumer.loop.post(LoopThread(StopNotice()).start)
        consumer.drain()
        on_stop()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, told_to_stop)
    signal.set_wakeup_fd(consumer.loop.waker.fileno(), warn_on_full_buffer=False)
    doorbell.answer_locally(consumer.wake)
    # Objects made at start-up live for good. Otherwise a large batch would have the garbage collector rescan them.
    gc.freeze()
    listener = DoorbellListener(consumer)
    renewing, *listening = (LoopThread(loop) for loop in (consumer.lease, listener, FallbackPoller(listener)))
    try:
        # Load the jobs' code before the first renewal, from which the Celery worker counts as alive.
        _load_code(consumer)
        renewing.start()
        _start_a_runner(consumer)
        for thread in listening:
            thread.start()
        ready.send(consumer)
        consumer.run()
    finally:
        consumer.fork_server.close()
        for thread in (renewing, *listening):
            thread.stop()
        if renewing.is_alive():
            renewing.join(2)
        doorbell.bell.flush()
        with db.tolerating_outage():
            consumer.lease.leave()


def _load_code(consumer: QueueConsumer) -> None:
    while not (consumer.is_ready or consumer.closing):
        consumer.turn()
        if trouble := loops.troubles().get(FORK_SERVER):
            raise CommandError(trouble["error"])


def _start_a_runner(consumer: QueueConsumer) -> None:
    """Make sure that one can start. A runner lives only under a lease, so this also waits for that."""
    slots = consumer.slots
    while not (slots.starts.has_succeeded or consumer.closing):
        if consumer.is_ready and consumer.lease.valid and not slots.starts.is_paused:
            slots.keep_one_idle()
        consumer.turn()
        if (trouble := loops.troubles().get(starts.CHORE)) and trouble["last"] - trouble["since"] >= TRY_SECONDS:
            raise CommandError(f"No process for jobs can start. {trouble['error']}")
