"""Stopping code that knows nothing of `job.cancelled`, in the way that it expects to be stopped."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from workers.jobs.errors import Cancellation


@contextmanager
def raising(error: type[BaseException], cancelled: Cancellation) -> Iterator[None]:
    """Raise `error` in the block when the job is told to stop. Code that handles SIGTERM itself gets that instead."""

    is_raised = False

    def interrupt(*_: object) -> None:
        nonlocal is_raised
        if cancelled and not is_raised and signal.getsignal(signal.SIGTERM) is interrupt:
            is_raised = True
            raise error

    if threading.current_thread() is not threading.main_thread():
        # Only test mode runs this outside the main thread, and it sends no signals.
        yield
        return
    before = signal.signal(signal.SIGTERM, interrupt)
    outer, cancelled.interrupt = cancelled.interrupt, interrupt
    try:
        cancelled.check()
        yield
    finally:
        cancelled.interrupt = outer
        signal.signal(signal.SIGTERM, before)
