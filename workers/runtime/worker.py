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
from workers.runtime.consumer import FORK_SERVER, QueueConsumer
from workers.runtime.listener import DoorbellListener, FallbackPoller
from workers.runtime.stop_notice import StopNotice

#: Sent once, when the Celery worker can run jobs and others can see that it is alive.
ready = Signal()

ABORTED = "The Celery worker was stopped before the job had finished."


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
    # A worker counts as alive from its first renewal, so that waits until it can run a job.
    while not consumer.is_ready and not consumer.closing:
        consumer.turn()
        if trouble := loops.troubles().get(FORK_SERVER):
            consumer.fork_server.close()
            raise CommandError(trouble["error"])
    listener = DoorbellListener(consumer)
    threads = [LoopThread(loop) for loop in (consumer.lease, listener, FallbackPoller(listener))]
    for thread in threads:
        thread.start()
    try:
        while not consumer.lease.valid and not consumer.closing:
            consumer.turn()
        ready.send(consumer)
        consumer.run()
    finally:
        for thread in threads:
            thread.stop()
        threads[0].join(2)
        doorbell.bell.flush()
        with db.tolerating_outage():
            consumer.lease.leave()
