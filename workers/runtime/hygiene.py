"""Keeping one job's leftovers away from the next. It runs after every job, so each check must be very cheap."""

import decimal
import fcntl
import locale
import logging
import os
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

GROWTH = Setting("ONBEAT_RUNNER_GROWTH_MB", 256)
MOST_THREADS = 64
MOST_DESCRIPTORS = 256
# Statements whose effect outlasts a transaction. onbeat's own SET statements on MySQL undo themselves.
CHANGES_SESSION = re.compile(
    r"\s*(SET\s(?!LOCAL|wait_timeout)|USE\s|PRAGMA|ATTACH|LISTEN|LOCK\s"
    r"|PREPARE|CREATE\s+TEMP|BEGIN(?! IMMEDIATE)|START\s"
    r"|SELECT\s+(pg_(try_)?advisory_lock|GET_LOCK|set_config)\b)",
    re.IGNORECASE,
)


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


class Hygiene:
    def __init__(self) -> None:
        self._settings = Settings.now()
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
        if _raw_environment() != self._raw_variables:
            os.environ.clear()
            os.environ.update(self._variables)
            time.tzset()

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


def end_sessions(opened: list[BaseDatabaseWrapper] | None = None) -> bool:
    """Replace each of this thread's connections that a job has changed. Returns whether one had a transaction open."""
    left_open = False
    for connection in connections.all(initialized_only=True) if opened is None else opened:
        if connection.connection is None and not connection.in_atomic_block:
            continue
        is_open = db.in_transaction(connection)
        if is_open or not connection.autocommit or getattr(connection, "session_changed", False):
            left_open |= is_open
            # Inside `atomic`, closing would leave the connection unusable until that block ended, which it never will.
            connection.in_atomic_block, connection.atomic_blocks = False, []
            with suppress(Error):
                connection.close()
    return left_open


def _watch_session(connection: Any, **_: object) -> None:
    connection.session_changed = False
    if _note_changes not in connection.execute_wrappers:
        # Django removes a wrapper that a job adds from the end of the list.
        connection.execute_wrappers.insert(0, _note_changes)


def _note_changes(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
    if isinstance(sql, str) and CHANGES_SESSION.match(sql):
        context["connection"].session_changed = True
    return execute(sql, params, many, context)


def _raw_environment() -> dict[bytes, bytes]:
    # Comparing `os.environ` itself would decode every variable.
    return os.environ._data  # type: ignore[attr-defined]


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
