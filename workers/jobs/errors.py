"""The ways in which a job fails, and is told to stop."""

import threading
import traceback
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from schedulers.process.log import lasting_logger

LONGEST_SNOOZE = 366 * 86400

#: What a job writes here goes to its attempt's log.
log = lasting_logger("onbeat_job")


class PermanentError(Exception):
    """Raise it when trying again cannot help: the run becomes a dead letter at once."""


class Snooze(Exception):
    """Raise it to run again after so many seconds. It is no failure, and uses no retry."""

    def __init__(self, seconds: float | timedelta) -> None:
        self.seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds)
        if not 0 <= self.seconds <= LONGEST_SNOOZE:
            raise PermanentError(f"A snooze lasts from 0 seconds to a year, not {seconds!r}.")
        super().__init__(self.seconds)


class Suspended(BaseException):
    """Ends the handler, because a step has to wait. `except Exception` does not catch it."""


class WaitTimedOut(PermanentError, TimeoutError):
    """No event or decision came in time."""


class Rejected(PermanentError):
    """An approval was refused. `by` is the user's name, and `at` the time in ISO 8601."""

    def __init__(self, reason: str, by: str = "", at: str = "", comment: str = "") -> None:
        super().__init__(reason)
        self.by, self.at, self.comment = by, at, comment


class ChildOutcome(NamedTuple):
    #: Its place among the items of a map.
    position: int
    execution_id: int
    state: str
    result: Any
    #: Why it did not succeed.
    reason: str


class ChildFailed(PermanentError):
    """A child of `job.call` or `job.map` did not succeed. `outcomes` has every child's, in order."""

    def __init__(self, reason: str, outcomes: Sequence[ChildOutcome] = ()) -> None:
        super().__init__(reason)
        self.outcomes = outcomes

    @property
    def failed(self) -> list[ChildOutcome]:
        return [outcome for outcome in self.outcomes if outcome.state != "succeeded"]


class JobFailed(Exception):
    """A failure whose message says it all, so no traceback is kept.

    With `retry_in`, it is retried after that many seconds whatever its scheduler says, with `retry_params` if given.
    With `error`, it stands for that exception, whose traceback is kept. An `expected` one is no news to error trackers.
    """

    def __init__(
        self,
        reason: str,
        *,
        permanent: bool = False,
        retry_in: float | None = None,
        retry_params: str | None = None,
        error: BaseException | None = None,
        expected: bool = False,
    ) -> None:
        super().__init__(reason)
        self.permanent, self.retry_in, self.retry_params = permanent, retry_in, retry_params
        self.error, self.expected = error, expected


def reason_for(error: BaseException) -> str:
    if isinstance(error, PermanentError | JobFailed) and str(error):
        return str(error)
    return class_and_message(error)


def class_and_message(error: BaseException) -> str:
    # Notes follow the line that names the error, and a syntax error's source comes before it, indented.
    return next(line for line in traceback.format_exception_only(error) if not line.startswith(" ")).strip()


class Cancellation(threading.Event):
    """True once the job has been cancelled or has timed out. It can also be waited on."""

    #: Raises an error in code that never looks at this.
    interrupt: Callable[[], None] | None = None

    def on_signal(self, *_: object) -> None:
        """The SIGTERM that follows may be handled in the middle of `set`, too early to interrupt. So this does too."""
        self.set()
        if self.interrupt:
            self.interrupt()

    def __bool__(self) -> bool:
        return self.is_set()

    def check(self) -> None:
        """Raise if the job should stop."""
        if self.is_set():
            raise JobFailed("The job was told to stop.")
