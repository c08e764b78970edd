"""Waiting for another run from a thread that a job has started, which has none of the job's context."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from schedulers.lifecycle import waiting
from workers.jobs.job import Job
from workers.jobs.waiting import waiter_for


class ThreadWaiter(waiting.Waiter):
    """`client.wait` in a thread that a job has started gives back the slot of the runner's current job."""

    def __init__(self) -> None:
        self.job: Job[object] | None = None
        self._pid, self._waiting, self._lock = os.getpid(), 0, threading.Lock()

    @contextmanager
    def waiting_for(self, execution_id: int) -> Iterator[None]:
        job = None
        if os.getpid() == self._pid:
            with self._lock:
                job = self.job
                self._waiting += job is not None
        if job is None:
            yield
            return
        try:
            with waiter_for(job).waiting_for(execution_id):
                yield
        finally:
            with self._lock:
                self._waiting -= 1

    def end_job(self) -> bool:
        """Returns whether a thread still waits. It would read the next job's messages, so the runner must retire."""
        with self._lock:
            self.job = None
            return self._waiting > 0
