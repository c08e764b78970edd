"""The threads that a job starts itself. They have database connections of their own, and none of its context."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from schedulers.lifecycle import waiting
from workers.jobs.job import Job
from workers.jobs.waiting import waiter_for
from workers.runtime import hygiene


class ThreadConnections:
    """A connection outlives its thread until it is collected as garbage, and so would its transaction and its locks."""

    def __init__(self) -> None:
        self._owners: dict[BaseDatabaseWrapper, threading.Thread] = {}
        connection_created.connect(self._note)

    def _note(self, connection: BaseDatabaseWrapper, **_: object) -> None:
        if (thread := threading.current_thread()) is not threading.main_thread():
            self._owners[connection] = thread

    def ignore_new(self) -> None:
        connection_created.disconnect(self._note)

    def close_abandoned(self) -> bool:
        """Close those whose threads have ended. Returns whether one had a transaction open."""
        abandoned = [connection for connection, thread in list(self._owners.items()) if not thread.is_alive()]
        for connection in abandoned:
            del self._owners[connection]
            connection.inc_thread_sharing()
        return bool(abandoned) and hygiene.end_sessions(abandoned, close_all=True)


class ThreadWaiter(waiting.Waiter):
    """`client.wait` in such a thread gives back the slot of the job that the runner is at."""

    def __init__(self) -> None:
        self.job: Job[Any] | None = None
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
