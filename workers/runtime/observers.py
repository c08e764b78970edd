"""What watches attempts in a job's process, such as an error tracker. One whose library is not loaded costs nothing."""

import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from schedulers.lifecycle.records import Outcome
from schedulers.models import Target
from schedulers.process.tracing import Carrier
from workers.jobs.job import Job

# How long a job's process waits for its events and spans to be sent.
FLUSH_SECONDS = 2.0

#: By the name of each library's module: a context manager to put around every attempt, if that module is loaded.
registered: dict[str, Callable[["Observed"], AbstractContextManager[None]]] = {}
#: Functions that flush what a library holds in memory. An observer adds its own when it has something to send.
unsent: set[Callable[[], object]] = set()


class Observed:
    """One attempt, or one resume of it."""

    #: Set before the observers' context managers exit. An observer may replace it.
    outcome: Outcome
    #: What the job raised, if anything.
    error: BaseException | None = None
    #: An observer sets this to have it stored as the run's trace.
    trace: Carrier | None = None

    def __init__(self, target: Target, job: Job[object]) -> None:
        self.name, self.job = str(target), job
        self._entered = ExitStack()
        for module, observer in registered.items():
            if module in sys.modules:
                self._entered.enter_context(observer(self))

    def end(self, outcome: Outcome, error: BaseException | None = None) -> Outcome:
        self.outcome, self.error = outcome, error
        self._entered.close()
        # Break a reference cycle: the error's traceback holds the job's frames, and those hold this object.
        self.error = None
        return self.outcome


def begin(target: Target, job: Job[object]) -> Observed | None:
    return None if sys.modules.keys().isdisjoint(registered) else Observed(target, job)


class Flusher:
    """A job's process may be killed as soon as it has no job, so it first sends what the libraries hold."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sender = threading.Thread()

    def flush(self) -> None:
        """While an earlier flush still hangs, as when the collector is down, this holds up no further job."""
        with self._lock:
            if unsent and not self._sender.is_alive():
                self._sender = threading.Thread(target=self._send, name="Flush", daemon=True)
                self._sender.start()
                self._sender.join(FLUSH_SECONDS)

    def _send(self) -> None:
        while unsent:
            unsent.pop()()


flush = Flusher().flush
