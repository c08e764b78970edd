"""The threads that a job starts itself. They have database connections of their own, and none of its context."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from schedulers import db
from workers.jobs.errors import JobFailed
from workers.jobs.steps import LEFT_OPEN
from workers.runtime import sessions

#: In a shared runner: the id of the run that this code is part of.
running: ContextVar[int] = ContextVar("running")
#: How long a helper has to end a transaction, once every run that may have begun it is over.
COMMIT_SECONDS = 2.0
POLL_SECONDS = 0.01
MAY_BE_LOST = "ran while a thread wrote in a database transaction that was never committed, and may have lost writes."


@dataclass
class Use:
    """What is known of one thread."""

    #: The run that started it or, in a pool, gave it its latest call.
    run_id: int | None = None
    is_pooled: bool = False
    #: Its pool's initializer has set its database session up, which a new connection would lose.
    keeps_session: bool = False
    #: It is one run's own thread in a shared runner, which ends its sessions itself.
    runs_a_job: bool = False


@dataclass(slots=True)
class Span:
    """When a run's job began and returned, on the monotonic clock."""

    began: float
    ended: float = math.inf

    def overlaps(self, session: sessions.Session) -> bool:
        """Whether the session's open transaction may hold writes that were made during the run."""
        return session.began <= self.ended and session.wrote >= max(self.began, session.began)


class OwnThreads:
    """Finds the transactions that jobs' threads abandon, and whose they are.

    A transaction is abandoned if its thread has ended, or has finished the last call that a run gave its pool. Only a
    thread itself may touch its connections while it lives, since nothing else knows whether it is using them.

    A *helper* is a live thread that may work for any run: one outside a `ThreadPoolExecutor`, or one in it whose latest
    call was no unfinished run's.
    """

    def __init__(self) -> None:
        #: In an unshared runner: the id of its current run.
        self.current: int | None = None
        self.is_shared = False
        #: By id: the runs that are not yet reported.
        self._runs: dict[int, Span] = {}
        #: A helper has kept a transaction open for too long after a run's end.
        self._is_overdue = False
        self._uses: WeakKeyDictionary[threading.Thread, Use] = WeakKeyDictionary()
        self._owners: dict[BaseDatabaseWrapper, threading.Thread] = {}
        #: In an unshared runner: the pools' threads whose latest call has left a transaction open.
        self._open: set[threading.Thread] = set()
        #: By the id of an unfinished run: why writes of it may be lost.
        self._causes: dict[int, str] = {}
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
        return run_id if run_id in self._runs else None

    def caller(self) -> int | None:
        """In a shared runner: the run whose call this pool's thread is making, if any."""
        use = self._uses.get(threading.current_thread()) if self.is_shared else None
        return self._run_id() if use and use.is_pooled else None

    @property
    def is_between_runs(self) -> bool:
        return self.current is None and not self.is_shared

    @property
    def this_thread(self) -> Use:
        return self._uses.setdefault(threading.current_thread(), Use())

    def begin_run(self, run_id: int) -> None:
        self._runs[run_id] = Span(time.monotonic())
        self.current = None if self.is_shared else run_id

    def forget_run(self, run_id: int) -> None:
        del self._runs[run_id]
        self._causes.pop(run_id, None)
        self.current = None

    # On a pool's thread.

    def _call(self, run_id: int | None, function: Callable[..., object], /, *args: object, **named: object) -> object:
        use = self.this_thread
        if not use.is_pooled:
            use.is_pooled, use.keeps_session = True, any(map(sessions.is_changed, _own_connections()))
        elif run_id not in (use.run_id, None) and not use.keeps_session:
            for connection in filter(db.in_transaction, opened := _own_connections()):
                self._blame_writers(sessions.of(connection), but=run_id)
            sessions.end(opened)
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
            # The run has the pool to itself, so a later call of its own may commit.
            self._open.add(thread)
        elif run_id is not None:
            self._blame(run_id, LEFT_OPEN)
            return sessions.end(in_transaction)
        return False

    def _blame(self, run_id: int, cause: str) -> None:
        if run_id in self._runs:
            self._causes.setdefault(run_id, cause)

    def _blame_writers(self, session: sessions.Session, but: int | None = None) -> None:
        """For a transaction that is no one run's: every run that may have written in it."""
        for run_id, span in list(self._runs.items()):
            if run_id != but and span.overlaps(session):
                self._blame(run_id, MAY_BE_LOST)

    # At the end of a run.

    def should_wait(self, run_id: int) -> bool:
        """Whether the run's writes may still be in a helper's transaction. Ask until it says no.

        Nothing shows whom a helper works for. So each run during which the transaction wrote waits for its end, and
        fails if that does not come. This never blocks, so an event loop may ask.
        """
        if not self._owners:
            return False
        now, span = time.monotonic(), self._runs[run_id]
        span.ended = min(span.ended, now)
        if not (begins := [session.began for session in self._helpers_transactions() if span.overlaps(session)]):
            return False
        self._is_overdue |= now > span.ended + COMMIT_SECONDS
        may_commit = [other for other in list(self._runs.values()) if other is span or other.began <= max(begins)]
        if now <= max(other.ended for other in may_commit) + COMMIT_SECONDS:
            return True
        self._blame(run_id, MAY_BE_LOST)
        return False

    def _helpers_transactions(self) -> Iterator[sessions.Session]:
        """Those that are open, but for the ones of `atomic`, which ends its own."""
        for connection, thread in list(self._owners.items()):
            if not connection.in_atomic_block and self._is_helper(thread) and _in_transaction(connection):
                yield sessions.of(connection)

    def _is_helper(self, thread: threading.Thread) -> bool:
        use = self._uses[thread]
        return not (use.runs_a_job or (use.is_pooled and use.run_id in self._runs)) and thread in threading.enumerate()

    @property
    def hold_a_transaction(self) -> bool:
        """Whether a later job's writes could end up in a live thread's transaction, so that the runner must retire."""
        return self._is_overdue or bool(self._open)

    def need_cleaning(self, run_id: int) -> bool:
        """Whether `end_run` is worth calling. Unlike that, it never blocks, so an event loop may ask."""
        return run_id in self._causes or bool(self._of_ended_threads())

    def end_run(self, run_id: int, *, left_open: bool = False) -> str:
        """If writes of the run may be lost: why, as the rest of a sentence that starts "The job".

        `left_open` says that the job's own thread has left a transaction open.
        """
        self._close_abandoned()
        return LEFT_OPEN if left_open or self._open else self._causes.get(run_id, "")

    def _of_ended_threads(self) -> dict[BaseDatabaseWrapper, threading.Thread]:
        if not self._owners:
            return {}
        # Before Python 3.13, `is_alive` may raise an error if several threads ask at once.
        owners, alive = self._owners.copy(), set(threading.enumerate())
        return {connection: thread for connection, thread in owners.items() if thread not in alive}

    def _close_abandoned(self) -> None:
        """A connection outlives its thread, and so would its transaction and its locks."""
        for connection, thread in self._of_ended_threads().items():
            # Several threads may be here at once, so the blame is noted before the connection is taken.
            if _in_transaction(connection):
                if (run_id := self._uses[thread].run_id) in self._runs:
                    self._blame(run_id, LEFT_OPEN)
                elif not connection.in_atomic_block:
                    self._blame_writers(sessions.of(connection))
            self._open.discard(thread)
            if self._owners.pop(connection, None) is not None:
                connection.inc_thread_sharing()
                sessions.end([connection], close_all=True)


def _own_connections() -> list[BaseDatabaseWrapper]:
    """The calling thread's, but for any that another thread has lent it."""
    return [one for one in connections.all(initialized_only=True) if not one.allow_thread_sharing]


def _in_transaction(connection: BaseDatabaseWrapper) -> bool:
    """Of another thread's connection. False on an error, since that thread may be closing it."""
    with suppress(connection.Database.Error):  # type: ignore[attr-defined]
        return db.in_transaction(connection, if_busy=sessions.of(connection).was_in_transaction)
    return False
