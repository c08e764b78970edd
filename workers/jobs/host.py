"""What a job needs from the process that runs it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Protocol, TypeVar

if TYPE_CHECKING:
    from schedulers.lifecycle.records import Claim, Progress, Wait
    from schedulers.lifecycle.steps import Try
    from schedulers.pipelines.children import Ended
    from schedulers.process.tracing import Carrier

A = ParamSpec("A")
T = TypeVar("T")

#: The name of the step that this code is part of, if any. Each thread and task of a job has its own.
current_step: ContextVar[str] = ContextVar("current_step", default="")


class Output(Protocol):
    """The attempt's log and progress. It is all that a job with no execution uses."""

    def write(self, data: bytes) -> None:
        """Add to the log, under the `current_step`."""

    def begin_step(self, name: str) -> None:
        """Output whose writer is unknown, such as a subprocess's, belongs to this step, or to none if that is empty."""

    def note_progress(self, progress: "Progress") -> None: ...


class Host(Output, Protocol):
    """How a job reaches its run's records. The Celery worker makes the queries, so the job needs no connection."""

    def note_trace(self, trace: "Carrier") -> None: ...

    def note_begun(self, step: "Try") -> None: ...

    def call(self, function: Callable[Concatenate["Claim", A], T], /, *args: A.args, **named: A.kwargs) -> T:
        """Have a module's function called with the run's claim, through any outage. It must be safe to repeat."""

    async def call_async(
        self, function: Callable[Concatenate["Claim", A], T], /, *args: A.args, **named: A.kwargs
    ) -> T: ...

    def wait_briefly(self, call: "Wait") -> "Ended | None":
        """The child of this `job.call`, if that succeeds within a moment. Otherwise the run is to suspend on it."""

    def without_slot(self) -> AbstractContextManager[None]:
        """Give the job's slot back for as long as it only waits."""
