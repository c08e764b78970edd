"""The threads that a job starts itself. They have database connections of their own, and none of its context."""

import os
import threading
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from schedulers import db
from schedulers.lifecycle import waiting
from schedulers.lifecycle.records import Claim
from workers.jobs.job import Job
from workers.jobs.waiting import waiter_for
from workers.runtime import sessions

# A thread that outlasts its job, such as one that flushes a buffer, has this long to end a transaction that it is in.
COMMIT_SECONDS = 1.0
# A thread of these pools works for whoever gives it a call.
POOLS = ("concurrent.futures.thread", "multiprocessing.pool")

#: In a shared runner: the run that this code is part of.
running: ContextVar[Claim] = ContextVar("running")


class Origin(NamedTuple):
    """Where a thread comes from."""

    claim: Claim
    is_pooled: bool


class OwnThreads:
    """Which run each thread works for, and what it has done with its database connections."""

    def __init__(self) -> None:
        #: In an unshared runner: its current run.
        self.claim: Claim | None = None
        #: In a shared runner: the ids of its runs.
        self.shared: Container[int] | None = None
        self._origins: WeakKeyDictionary[threading.Thread, Origin] = WeakKeyDictionary()
        self._owners: dict[BaseDatabaseWrapper, threading.Thread] = {}
        self._note_starts()
        connection_created.connect(self._note_connection)

    def _note_starts(self) -> None:
        """Python keeps no record of who starts a thread."""
        start = threading.Thread.start

        @wraps(start)
        def noting(thread: threading.Thread) -> None:
            parent = self._origins.get(threading.current_thread())
            inherits = self.shared is not None or self.is_leftover()
            if claim := running.get(parent.claim if parent and inherits else self.claim):
                module = getattr(getattr(thread, "_target", None), "__module__", None)
                self._origins[thread] = Origin(claim, is_pooled=module in POOLS)
            start(thread)

        threading.Thread.start = noting  # type: ignore[method-assign,assignment]

    def _note_connection(self, connection: BaseDatabaseWrapper, **_: object) -> None:
        if (thread := threading.current_thread()) is not threading.main_thread():
            self._owners[connection] = thread

    def _works_for(self, thread: threading.Thread, claim: Claim) -> bool:
        """A thread that an earlier run of the same target started may be a helper that all its runs share."""
        origin = self._origins.get(thread)
        if self.shared is not None:
            return origin is not None and origin.claim.id == claim.id and not (origin.is_pooled and thread.is_alive())
        if origin is None or origin.is_pooled:
            return True
        return (origin.claim.kind, origin.claim.target_id) == (claim.kind, claim.target_id)

    def is_leftover(self) -> bool:
        """Whether the calling thread was left behind by a job, and so has nothing to do with the present one."""
        if self.shared is not None or (thread := threading.current_thread()) not in self._origins:
            return False
        return self.claim is None or not self._works_for(thread, self.claim)

    def connections_of(self, claim: Claim) -> dict[BaseDatabaseWrapper, threading.Thread]:
        return {one: thread for one, thread in list(self._owners.items()) if self._works_for(thread, claim)}

    def end_run(self, claim: Claim) -> bool:
        """Returns whether one of the run's threads has left a transaction open."""
        if not self._owners:
            return False
        own, until = self.connections_of(claim), time.monotonic() + COMMIT_SECONDS
        # Stop checking a connection once its transaction has ended, since its thread may begin another.
        still_open = list(filter(_in_transaction, own))
        while any(own[one].is_alive() for one in still_open) and time.monotonic() < until:
            time.sleep(0.01)
            still_open = list(filter(_in_transaction, still_open))
        left_open = any(map(_in_transaction, still_open))
        self._close_abandoned(claim)
        return left_open

    def _close_abandoned(self, ending: Claim) -> None:
        """A connection outlives its thread, and so would its transaction and its locks."""
        for connection, thread in list(self._owners.items()):
            run_id = origin.claim.id if (origin := self._origins.get(thread)) else None
            # Leave the connections of another unfinished run, which checks them when it ends.
            is_anothers = run_id != ending.id and run_id in (self.shared or ())
            if not (thread.is_alive() or is_anothers) and self._owners.pop(connection, None) is not None:
                connection.inc_thread_sharing()
                sessions.end([connection], close_all=True)

    def are_spoilt(self, claim: Claim) -> bool:
        """Whether a live thread would bring a transaction or a changed session to the next job.

        Only the thread itself can close its connection, so the runner must retire.
        """
        own = self.connections_of(claim) if self._owners else ()
        return any(_in_transaction(one) or sessions.is_changed(one) for one in own)


def _in_transaction(connection: BaseDatabaseWrapper) -> bool:
    """False on an error, since the connection's own thread may be closing it."""
    with suppress(connection.Database.Error):  # type: ignore[attr-defined]
        return db.in_transaction(connection)
    return False


class ThreadWaiter(waiting.Waiter):
    """`client.wait` in a thread that a job has started gives back the slot of the runner's current job."""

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
