"""Every loop is a `tick(now)`, and runs in a thread of its own so that trouble in one delays no other."""

import threading
from datetime import datetime
from typing import TypedDict

from django.db import connections

from schedulers import db
from schedulers.errors import error_message
from schedulers.process import clock, tracing
from schedulers.process.log import log

# A loop that waits this long does not keep a database connection meanwhile; a server has only so many.
LONG_PAUSE = 10.0


class Trouble(TypedDict):
    #: When the loop began to fail, and when it last failed, in seconds since 1970.
    since: float
    last: float
    error: str


_failing: dict[str, Trouble] = {}


def troubles() -> dict[str, Trouble]:
    """By name: this process's loops whose last round failed. Its lease stores them, and health reports them."""
    return _failing.copy()


def note_failure(name: str, error: Exception, *, anew: bool = False) -> None:
    """Each new cause is logged once. With `anew`, earlier failures do not count towards how long it has lasted."""
    cause = db.storable(error_message(error) or type(error).__name__, 500)
    before = None if anew else _failing.get(name)
    if before is None or before["error"] != cause:
        has_trace = error.__traceback__ is not None and not isinstance(error, db.TRANSIENT)
        log.error("%s failed, and keeps trying: %s", name, cause, exc_info=error if has_trace else None)
    now = clock.timestamp()
    _failing[name] = Trouble(since=before["since"] if before else now, last=now, error=cause)


def note_success(name: str) -> None:
    if _failing.pop(name, None):
        log.info("%s has recovered", name)


class Loop:
    interval: float = 1.0

    def __str__(self) -> str:
        return type(self).__name__

    def tick(self, now: datetime) -> float | None:
        """Do one round. Return the seconds until the next, or nothing to wait for `interval`."""
        raise NotImplementedError


class LoopThread(threading.Thread):
    def __init__(self, loop: Loop) -> None:
        super().__init__(name=str(loop), daemon=True)
        self.loop = loop
        self._stopping = threading.Event()

    def run(self) -> None:
        while not self._stopping.wait(self._round()):
            pass
        connections.close_all()

    def stop(self) -> None:
        self._stopping.set()

    def _round(self) -> float:
        try:
            with tracing.untraced():
                pause = self.loop.tick(clock.now())
        except Exception as error:
            db.reconnect()
            note_failure(self.name, error)
            return min(self.loop.interval, 1.0)
        note_success(self.name)
        pause = self.loop.interval if pause is None else pause
        if pause >= LONG_PAUSE:
            db.reconnect()
        return pause
