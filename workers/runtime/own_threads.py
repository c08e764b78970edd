"""The threads that a job starts itself. They have database connections of their own, and none of its context."""

import os
import threading
from collections.abc import Callable, Container, Iterator
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from schedulers import db
from schedulers.lifecycle import waiting
from workers.jobs.errors import JobFailed
from workers.jobs.job import Job
from workers.jobs.steps import LEFT_OPEN
from workers.jobs.waiting import waiter_for
from workers.runtime import sessions

#: In a shared runner: the id of the run that this code is part of.
running: ContextVar[int] = ContextVar("running")


@dataclass
class Use:
    """What is known of one thread."""

    #: The run that started it or, in a pool, gave it its latest call.
    run_id: int | None = None
    is_pooled: bool = False
    #: Its pool's initializer has set its database session up, which a new connection would lose.
    keeps_session: bool = False


class OwnThreads:
    """Finds the transactions that jobs' threads abandon, and whose they are.

    A transaction is abandoned if its thread has ended, or has finished the last call that a run gave its pool. Only a
    thread itself may touch its connections while it lives, since nothing else knows whether it is using them.
    """

    def __init__(self) -> None:
        #: In an unshared runner: the id of its current run.
        self.current: int | None = None
        #: In a shared runner: the ids of its runs.
        self.shared: Container[int] | None = None
        self._uses: WeakKeyDictionary[threading.Thread, Use] = WeakKeyDictionary()
        self._owners: dict[BaseDatabaseWrapper, threading.Thread] = {}
        #: In an unshared runner: the pools' threads whose latest call has left a transaction open.
        self._open: set[threading.Thread] = set()
        #: The unfinished runs that have had a transaction rolled back.
        self._rolled_back: set[int] = set()
        self._note_starts()
        self._note_calls()
        connection_created.connect(self._note_connection)

    def _note_starts(self) -> None:
        """Python keeps no record of who starts a thread."""
        start = threading.Thread.start

        @wraps(start)
        def noting(thread: threading.Thread) -> None:
            self._uses[thread] = Use(self._run_id())
            start(thread)

        threading.Thread.start = noting  # type: ignore[method-assign,assignment]

    def _note_calls(self) -> None:
        submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

        @wraps(submit)
        def noting(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **named: Any) -> Future[Any]:
            # Python 3.14 has a subclass that pickles each call for another interpreter.
            if isinstance(pool, getattr(futures, "InterpreterPoolExecutor", ())):
                return submit(pool, function, *args, **named)
            return submit(pool, self._call, self._run_id(), function, *args, **named)

        ThreadPoolExecutor.submit = noting  # type: ignore[method-assign,assignment]

    def _note_connection(self, connection: BaseDatabaseWrapper, **_: object) -> None:
        if (thread := threading.current_thread()) in self._uses:
            self._close_abandoned()
            self._owners[connection] = thread

    def _run_id(self) -> int | None:
        """The unfinished run that the calling thread works for, if that is known."""
        if (thread := threading.current_thread()) is threading.main_thread():
            return running.get(self.current)
        run_id = running.get(use.run_id if (use := self._uses.get(thread)) else None)
        return run_id if self._is_unfinished(run_id) else None

    def _is_unfinished(self, run_id: int | None) -> bool:
        return run_id is not None and (run_id == self.current or run_id in (self.shared or ()))

    def caller(self) -> int | None:
        """In a shared runner: the run whose call this pool's thread is making, if any."""
        use = None if self.shared is None else self._uses.get(threading.current_thread())
        return self._run_id() if use and use.is_pooled else None

    @property
    def is_between_runs(self) -> bool:
        return self.current is None and self.shared is None

    # On a pool's thread.

    def _call(self, run_id: int | None, function: Callable[..., object], /, *args: object, **named: object) -> object:
        use = self._uses.setdefault(threading.current_thread(), Use())
        is_next_run = self.shared is None and run_id is not None and use.run_id not in (run_id, None)
        if not use.is_pooled:
            use.is_pooled, use.keeps_session = True, any(map(sessions.is_changed, _own_connections()))
        elif is_next_run and not use.keeps_session:
            sessions.end(_own_connections())
        use.run_id = run_id
        try:
            result = function(*args, **named)
        finally:
            was_rolled_back = self._end_call(run_id)
        if was_rolled_back:
            # Otherwise the job's next calls would go on outside the transaction, and each would be committed.
            raise JobFailed(f"A call {LEFT_OPEN}")
        return result

    def _end_call(self, run_id: int | None) -> bool:
        """Returns whether it has rolled a transaction back."""
        opened = _own_connections()
        in_transaction = list(filter(db.in_transaction, opened))
        self._open.discard(thread := threading.current_thread())
        if not in_transaction:
            sessions.close_broken(opened)
        elif run_id is not None and run_id == self.current:
            # It has the pool to itself, so a later call of the same run may commit.
            self._open.add(thread)
        elif run_id is not None:
            self._blame(run_id)
            return sessions.end(in_transaction)
        return False

    def _blame(self, run_id: int | None) -> None:
        if run_id is not None and self._is_unfinished(run_id):
            self._rolled_back.add(run_id)

    # At the end of a run.

    def need_cleaning(self, run_id: int) -> bool:
        """Whether `end_run` is worth calling. Unlike that, it never blocks, so an event loop may ask."""
        has_ended = bool(self._owners) and not all(thread.is_alive() for thread in list(self._owners.values()))
        return has_ended or run_id in self._rolled_back

    def end_run(self, run_id: int) -> bool:
        """Returns whether the run has abandoned a transaction."""
        if self._owners:
            self._close_abandoned()
        left_open = run_id in self._rolled_back or bool(self._open)
        self._rolled_back.discard(run_id)
        return left_open

    def _close_abandoned(self) -> None:
        """A connection outlives its thread, and so would its transaction and its locks."""
        for connection, thread in list(self._owners.items()):
            if thread.is_alive():
                continue
            # Several threads may be here at once, so the blame is noted before the connection is taken.
            if _in_transaction(connection):
                self._blame(self._uses[thread].run_id)
            self._open.discard(thread)
            if self._owners.pop(connection, None) is not None:
                connection.inc_thread_sharing()
                sessions.end([connection], close_all=True)

    def hold_a_transaction(self) -> bool:
        """Whether a later job's writes could end up in a live thread's transaction, so that the runner must retire.

        Outside a `ThreadPoolExecutor`, only a plain BEGIN counts. `atomic` ends its own, and turns `autocommit` off.
        """
        for connection, thread in list(self._owners.items()) if self._owners else ():
            use = self._uses[thread]
            is_plain = connection.autocommit and sessions.is_changed(connection) and not connection.in_atomic_block
            if is_plain and use.run_id is not None and not use.is_pooled and _in_transaction(connection):
                return True
        return bool(self._open)


def _own_connections() -> list[BaseDatabaseWrapper]:
    """The calling thread's, but for any that another thread has lent it."""
    return [one for one in connections.all(initialized_only=True) if not one.allow_thread_sharing]


def _in_transaction(connection: BaseDatabaseWrapper) -> bool:
    """False on an error, since another thread may be closing the connection."""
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
