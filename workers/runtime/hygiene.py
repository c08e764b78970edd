"""Keeping one job's leftovers away from the next. It runs after every job, so each check must be very cheap."""

import decimal
import fcntl
import locale
import logging
import os
import random
import re
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, NamedTuple, TextIO

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from schedulers import db
from schedulers.conf import Setting
from workers.jobs.errors import log as job_log

GROWTH = Setting("ONBEAT_RUNNER_GROWTH_MB", 256)
MOST_THREADS = 64
MOST_DESCRIPTORS = 256
# MySQL runs what is in a comment that starts with `/*!`.
COMMENTS = r"(?:\s|(?:--|#).*|/\*!\d*|/\*(?s:.*?)\*/)*+"
# Statements whose effect outlasts a transaction. onbeat's own SET statements on MySQL undo themselves.
CHANGES_SESSION = re.compile(
    rf"{COMMENTS}(SET\s(?!LOCAL|wait_timeout)|USE\s|PRAGMA|ATTACH|LISTEN|LOCK\s|PREPARE|DECLARE\s"
    r"|CREATE\s+(LOCAL\s+|GLOBAL\s+|OR\s+REPLACE\s+)?TEMP|BEGIN(?! IMMEDIATE)|START\s)",
    re.IGNORECASE,
)
# These do so anywhere in a statement.
SESSION_WORDS = ("advisory_lock", "get_lock", "set_config", "into temp ", "into temporary ")
# With SIGCHLD ignored every child seems to succeed, and with SIGPIPE's default a broken connection kills the process.
SIGNALS = (signal.SIGCHLD, signal.SIGPIPE)
LIMITS = (resource.RLIMIT_AS, resource.RLIMIT_CPU, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE)
LOGGERS = (logging.root, job_log)


class Settings(NamedTuple):
    """What is global to a process, and can be put back."""

    folder: str
    umask: int
    stdin: TextIO
    stdout: TextIO
    stderr: TextIO
    logging_disabled: int
    socket_timeout: float | None
    locale_name: str
    recursion_limit: int
    #: The level and the handlers of each of `LOGGERS`.
    loggers: list[tuple[int, list[logging.Handler]]]

    @classmethod
    def now(cls) -> "Settings":
        os.umask(umask := os.umask(0o077))
        try:
            folder = os.getcwd()
        except OSError:
            folder = ""
        return cls(
            folder=folder,
            umask=umask,
            stdin=sys.stdin,
            stdout=sys.stdout,
            stderr=sys.stderr,
            logging_disabled=logging.root.manager.disable,
            socket_timeout=socket.getdefaulttimeout(),
            locale_name=locale.setlocale(locale.LC_ALL),
            recursion_limit=sys.getrecursionlimit(),
            loggers=[(logger.level, logger.handlers[:]) for logger in LOGGERS],
        )

    def restore(self) -> None:
        with suppress(OSError):
            os.chdir(self.folder)
        os.umask(self.umask)
        sys.stdin, sys.stdout, sys.stderr = self.stdin, self.stdout, self.stderr
        logging.disable(self.logging_disabled)
        socket.setdefaulttimeout(self.socket_timeout)
        locale.setlocale(locale.LC_ALL, self.locale_name)
        sys.setrecursionlimit(self.recursion_limit)
        for logger, (level, handlers) in zip(LOGGERS, self.loggers, strict=True):
            logger.handlers = handlers[:]
            logger.setLevel(level)


class Hygiene:
    def __init__(self) -> None:
        self._settings = Settings.now()
        self._output, self._limits = os.dup(1), _limits()
        self._handlers = {number: handler for number in SIGNALS if (handler := signal.getsignal(number)) is not None}
        self._blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        self._disabled = {logger for logger in _loggers() if logger.disabled}
        self._variables = dict(os.environ)
        self._raw_variables = dict(_raw_environment())
        self._context = copy_context()
        self._decimals = decimal.getcontext()
        self._threads = threading.active_count()
        self._descriptors = min(MOST_DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        self._peak, self._growth = _peak_megabytes(), GROWTH()
        connection_created.connect(_watch_session)

    def new_context(self) -> Context:
        """Django's active time zone and language are context variables, so they end with it."""
        context = self._context.copy()
        context.run(decimal.setcontext, self._decimals.copy())
        return context

    def tidy(self) -> None:
        signal.alarm(0)
        if Settings.now() != self._settings:
            self._settings.restore()
            # Configuring the root logger from a file or a dict, as Alembic does, disables the others.
            for logger in _loggers():
                logger.disabled = logger.disabled and logger in self._disabled
        if _raw_environment() != self._raw_variables:
            os.environ.clear()
            os.environ.update(self._variables)
            time.tzset()

    def reset_process(self) -> bool:
        """Returns False if a job has set limits, which cannot be lifted, so that the process should take no more jobs.

        It takes as long as a quick job does, so it is not called between the runs of one target in a batch.
        """
        for descriptor in (1, 2):
            os.dup2(self._output, descriptor)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._blocked)
        random.seed(int.from_bytes(os.urandom(16)))
        return _limits() == self._limits

    def accept_size(self) -> None:
        """Measure growth from the present size.

        Call it after a target's first job, which may load much for later ones.
        """
        self._peak = _peak_megabytes()

    def is_worn_out(self) -> bool:
        """Whether the process has leaked or grown so much that it should take no more jobs."""
        try:
            # File descriptors are given out lowest first, so a high one in use means that many are open.
            os.close(probe := fcntl.fcntl(1, fcntl.F_DUPFD, self._descriptors))
        except OSError:
            return True
        grown = _peak_megabytes() > self._peak + self._growth
        return probe != self._descriptors or grown or threading.active_count() > self._threads + MOST_THREADS


def end_sessions(opened: list[BaseDatabaseWrapper] | None = None, *, close_all: bool = False) -> bool:
    """Replace each of this thread's connections that a job has changed. Returns whether one had a transaction open."""
    left_open = False
    for connection in connections.all(initialized_only=True) if opened is None else opened:
        if connection.connection is None and not connection.in_atomic_block:
            continue
        is_open = db.in_transaction(connection)
        if close_all or is_open or not connection.autocommit or getattr(connection, "session_changed", False):
            left_open |= is_open
            # Inside `atomic`, closing would leave the connection unusable until that block ended, which it never will.
            connection.in_atomic_block, connection.atomic_blocks = False, []
            with suppress(Error):
                connection.close()
    return left_open


def changes_session(sql: object) -> bool:
    """If in doubt it does, which only costs the next job a new connection."""
    if not isinstance(sql, str):
        return True
    if any(map(sql.lower().__contains__, SESSION_WORDS)):
        return True
    return bool(CHANGES_SESSION.match(sql)) or any(map(CHANGES_SESSION.match, sql.split(";")[1:]))


def _watch_session(connection: Any, **_: object) -> None:
    connection.session_changed = False
    if _note_changes not in connection.execute_wrappers:
        # Django removes a wrapper that a job adds from the end of the list.
        connection.execute_wrappers.insert(0, _note_changes)


def _note_changes(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
    if changes_session(sql):
        context["connection"].session_changed = True
    return execute(sql, params, many, context)


def _limits() -> tuple[object, ...]:
    return os.getpriority(os.PRIO_PROCESS, 0), *map(resource.getrlimit, LIMITS)


def _loggers() -> list[logging.Logger]:
    return [one for one in list(logging.root.manager.loggerDict.values()) if isinstance(one, logging.Logger)]


def _raw_environment() -> dict[bytes, bytes]:
    # Comparing `os.environ` itself would decode every variable.
    return os.environ._data  # type: ignore[attr-defined]


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
