"""Keeping one job's leftovers away from the next. It runs after every job, so each check must be very cheap."""

import _signal  # type: ignore[import-not-found]
import decimal
import fcntl
import locale
import logging
import os
import random
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from contextvars import Context, copy_context
from typing import NamedTuple, TextIO

from schedulers.conf import Setting
from workers.jobs.errors import log as job_log
from workers.runtime import sessions
from workers.runtime.warning_filters import WarningFilters

GROWTH = Setting("ONBEAT_RUNNER_GROWTH_MB", 256)
MOST_THREADS = 64
MOST_DESCRIPTORS = 256
#: For each of its runs, a shared runner may have this many more threads and descriptors, and grow by this much more.
PER_SHARED_RUN = 8
MEGABYTES_PER_SHARED_RUN = 1
SHARED_DESCRIPTORS = 65_536
# With SIGCHLD ignored every child seems to succeed, and with SIGPIPE's default a broken connection kills the process.
SIGNALS = (signal.SIGCHLD, signal.SIGPIPE)
LIMITS = (resource.RLIMIT_AS, resource.RLIMIT_CPU, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE)
LOGGERS = (logging.root, job_log)
#: The generator behind the functions of `random`.
GENERATOR = random.seed.__self__  # type: ignore[attr-defined]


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
    def __init__(self, own_signals: Iterable[signal.Signals]) -> None:
        """`own_signals` are those that the runner itself handles."""
        self._settings = Settings.now()
        self._output, self._limits = os.dup(1), _limits()
        # `signal.getsignal` tries to turn each handler into an enum, which would cost as much as a quick job does.
        self._handlers = {number: _signal.getsignal(number) for number in (*SIGNALS, *own_signals)}
        self._blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        self._disabled = {logger for logger in _loggers() if logger.disabled}
        self._variables = dict(os.environ)
        self._raw_variables = dict(_raw_environment())
        self._context = copy_context()
        self._decimals = decimal.getcontext()
        self._threads = threading.active_count()
        self._descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._peak, self._growth = _peak_megabytes(), GROWTH()
        self._warning_filters = WarningFilters()
        self._reseed()
        sessions.watch()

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
        self._warning_filters.restore()
        for descriptor in (1, 2):
            os.dup2(self._output, descriptor)
        for number, handler in self._handlers.items():
            # It is None for a handler that C code has set, which Python cannot put back.
            if handler is not None and _signal.getsignal(number) != handler:
                signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._blocked)
        if GENERATOR.gauss_next is not self._spare:
            self._reseed()

    def _reseed(self) -> None:
        """Seeding is too slow to do after every job, so it is done only after one that may have set the seed.

        `gauss` makes two numbers and keeps one for its next call. Seeding drops that spare, and so can be detected.
        """
        random.seed()
        random.gauss()
        self._spare = GENERATOR.gauss_next

    def allow_many_descriptors(self) -> None:
        """The usual soft limit, 1,024, is too low for a thousand runs that each have a socket."""
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        wanted = max(self._descriptors, SHARED_DESCRIPTORS if hard < 0 else min(hard, SHARED_DESCRIPTORS))
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            self._descriptors = wanted

    def accept_size(self) -> None:
        """Measure growth from the present size.

        Call it after a target's first job, which may load much for later ones.
        """
        self._peak = _peak_megabytes()

    def is_worn_out(self, shared_runs: int = 0) -> bool:
        """Whether the process should take no more jobs: it has leaked or grown, or has limits that cannot be lifted."""
        if _limits() != self._limits:
            return True
        allowed = PER_SHARED_RUN * shared_runs
        high = min(MOST_DESCRIPTORS + allowed, self._descriptors * 3 // 4)
        try:
            # File descriptors are given out lowest first, so a high one in use means that many are open.
            os.close(probe := fcntl.fcntl(1, fcntl.F_DUPFD, high))
        except OSError:
            return True
        grown = _peak_megabytes() > self._peak + self._growth + MEGABYTES_PER_SHARED_RUN * shared_runs
        return probe != high or grown or threading.active_count() > self._threads + MOST_THREADS + allowed


def _limits() -> tuple[object, ...]:
    return os.getpriority(os.PRIO_PROCESS, 0), *map(resource.getrlimit, LIMITS)


def _loggers() -> list[logging.Logger]:
    return [one for one in list(logging.root.manager.loggerDict.values()) if isinstance(one, logging.Logger)]


def _raw_environment() -> dict[bytes, bytes]:
    # Comparing `os.environ` itself would decode every variable.
    return os.environ._data  # type: ignore[attr-defined]


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
