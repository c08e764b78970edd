"""The threads that a job starts itself. They have database connections of their own, and none of its context."""

import os
import threading
from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from schedulers.lifecycle import waiting
from workers.jobs.job import Job
from workers.jobs.waiting import waiter_for
from workers.runtime import sessions

#: In a shared runner: the id of the run that this code is part of.
running: ContextVar[int] = ContextVar("running")


class OwnThreads:
    """Finds the transactions that jobs' threads abandon, and whose they are.

    A transaction is abandoned once its thread has ended, or has finished the call that a pool gave it. A thread that is
    still at work is left alone, since it may yet commit, and may be a helper that many runs share.
    """

    def __init__(self) -> None:
        #: In an unshared runner: the id of its current run.
        self.current: int | None = None
        #: In a shared runner: the ids of its runs.
        self.shared: Container[int] | None = None
        #: The run that started each thread or, for a pool's thread, gave it its latest call.
        self._users: WeakKeyDictionary[threading.Thread, int | None] = WeakKeyDictionary()
        self._pooled: WeakSet[threading.Thread] = WeakSet()
        self._idle: WeakSet[threading.Thread] = WeakSet()
        self._owners: dict[BaseDatabaseWrapper, threading.Thread] = {}
        #: Unfinished runs that have had an abandoned transaction rolled back.
        self._rolled_back: set[int] = set()
        # Keeps an idle thread from starting a call while its connection is being closed.
        self._lock = threading.Lock()
        self._note_starts()
        self._note_calls()
        connection_created.connect(self._note_connection)
        os.register_at_fork(after_in_child=self._forget_parent)

    def _note_starts(self) -> None:
        """Python keeps no record of who starts a thread."""
        start = threading.Thread.start

        @wraps(start)
        def noting(thread: threading.Thread) -> None:
            self._users[thread] = self._run_id()
            start(thread)

        threading.Thread.start = noting  # type: ignore[method-assign,assignment]

    def _note_calls(self) -> None:
        submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

        @wraps(submit)
        def noting(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **named: Any) -> Future[Any]:
            return submit(pool, self._call, self._run_id(), function, *args, **named)

        ThreadPoolExecutor.submit = noting  # type: ignore[method-assign,assignment]

    def _call(self, run_id: int | None, function: Callable[..., object], /, *args: object, **named: object) -> object:
        """On a pool's thread. One run's calls may share a transaction, but another run's start clean."""
        thread = threading.current_thread()
        with self._lock:
            if thread not in self._pooled:
                # What the pool's initializer has set is meant to last.
                for connection in self._connections_of(thread):
                    sessions.accept(connection)
            elif self._users[thread] not in (run_id, None):
                self._clean(self._connections_of(thread))
            self._users[thread] = run_id
            self._pooled.add(thread)
            self._idle.discard(thread)
        try:
            return function(*args, **named)
        finally:
            self._idle.add(thread)

    def _connections_of(self, thread: threading.Thread) -> list[BaseDatabaseWrapper]:
        return [connection for connection, owner in list(self._owners.items()) if owner is thread]

    def _note_connection(self, connection: BaseDatabaseWrapper, **_: object) -> None:
        if (thread := threading.current_thread()) is not threading.main_thread():
            self._owners[connection] = thread

    def _forget_parent(self) -> None:
        """A process that a job forks must not close its parent's connections, or wait for a lock that nobody holds."""
        self._owners, self._lock = {}, threading.Lock()

    def _run_id(self) -> int | None:
        thread = threading.current_thread()
        return running.get(self.current if thread is threading.main_thread() else self._users.get(thread))

    def _is_unfinished(self, run_id: int | None) -> bool:
        return run_id is not None and (run_id == self.current or run_id in (self.shared or ()))

    def caller(self) -> int | None:
        """In a shared runner: the unfinished run whose call this pool's thread is making, if any."""
        if self.shared is None or (thread := threading.current_thread()) not in self._pooled:
            return None
        return run_id if self._is_unfinished(run_id := self._users[thread]) else None

    @property
    def is_between_runs(self) -> bool:
        return self.current is None and self.shared is None

    def _abandoned(self, ending: int) -> list[BaseDatabaseWrapper]:
        """The connections to close as this run ends. Those of another unfinished run wait for its own end."""
        return [
            connection
            for connection, thread in list(self._owners.items())
            if ((user := self._users.get(thread)) == ending or not self._is_unfinished(user))
            if not thread.is_alive() or (thread in self._idle and user is not None)
        ]

    def need_cleaning(self, run_id: int) -> bool:
        """Whether `end_run` is worth calling. Unlike that, it never blocks, so an event loop may ask."""
        if not (self._owners or self._rolled_back):
            return False
        return run_id in self._rolled_back or any(map(self._needs_closing, self._abandoned(run_id)))

    def _needs_closing(self, connection: BaseDatabaseWrapper) -> bool:
        thread = self._owners.get(connection)
        return bool(thread and not thread.is_alive()) or connection.in_atomic_block or sessions.is_changed(connection)

    def end_run(self, run_id: int) -> bool:
        """Close the abandoned connections. Returns whether this run's threads left a transaction open."""
        if not (self._owners or self._rolled_back):
            return False
        with self._lock:
            self._clean(self._abandoned(run_id))
            left_open = run_id in self._rolled_back
            self._rolled_back.discard(run_id)
        return left_open

    def _clean(self, connections: list[BaseDatabaseWrapper]) -> None:
        for connection in connections:
            thread = self._owners[connection]
            connection.inc_thread_sharing()
            was_open = sessions.end([connection], close_all=not thread.is_alive())
            connection.dec_thread_sharing()
            if connection.connection is None:
                del self._owners[connection]
            if was_open and (user := self._users.get(thread)) is not None and self._is_unfinished(user):
                self._rolled_back.add(user)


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
