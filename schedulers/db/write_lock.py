"""SQLite's one write lock."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from functools import cache

from django.db import connection

POLL_SECONDS = 0.002
# How long a request waits for earlier requests, and then for beat and the Celery workers, before it goes ahead anyway.
LINE_SECONDS, YIELD_SECONDS = 20.0, 1.0

_is_ahead = ContextVar("is ahead of requests", default=False)


@contextmanager
def waiting_in_line(*, is_request: bool) -> Iterator[None]:
    """Wrap the taking of the write lock in this. Firing and finishing go ahead of requests, which go one at a time.

    SQLite keeps no order: whoever looks next gets the lock, so a few busy requests could keep it from beat for good.
    """
    with ExitStack() as held:
        if connection.is_in_memory_db():  # type: ignore[attr-defined]
            pass
        elif is_request:
            held.enter_context(ahead_of_requests())
            with _flock("runs", fcntl.LOCK_EX, YIELD_SECONDS):
                pass
        else:
            held.enter_context(_flock("runs", fcntl.LOCK_SH, 0))
        yield


@contextmanager
def ahead_of_requests() -> Iterator[None]:
    """Keep other requests from the write lock during the block. Firing and finishing can still take it."""
    with ExitStack() as held:
        if not _is_ahead.get() and not connection.is_in_memory_db():  # type: ignore[attr-defined]
            # This process's threads wait without polling, which would slow the one that is writing.
            line = _thread_line(os.getpid())
            if line.acquire(timeout=LINE_SECONDS):
                held.callback(line.release)
            held.enter_context(_flock("requests", fcntl.LOCK_EX, LINE_SECONDS))
            held.callback(_is_ahead.reset, _is_ahead.set(True))
        yield


@cache
def _thread_line(pid: int) -> "threading.Lock":
    """A forked process gets a new one, since the old may be locked."""
    return threading.Lock()


@contextmanager
def _flock(name: str, kind: int, seconds: float) -> Iterator[None]:
    """Lock a file beside the database, or go on without it after `seconds`. These locks only decide who goes first."""
    file = os.open(f"{connection.settings_dict['NAME']}-{name}", os.O_CREAT | os.O_RDONLY, 0o644)
    until = time.monotonic() + seconds
    try:
        while not _try_lock(file, kind) and time.monotonic() < until:
            time.sleep(POLL_SECONDS)
        yield
    finally:
        # Closing alone would leave it locked if another thread had forked meanwhile.
        fcntl.flock(file, fcntl.LOCK_UN)
        os.close(file)


def _try_lock(file: int, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_taken() -> bool:
    """Whether another connection holds the write lock for a quarter of a second."""
    if connection.in_atomic_block:
        return False
    with closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=0.25, uri=True)) as probe:
        try:
            probe.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
