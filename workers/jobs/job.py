"""What a running job knows and can do. This module is imported before Django's models are ready."""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from schedulers.text.json_types import JsonObject
from workers.jobs import errors
from workers.jobs.errors import Cancellation
from workers.jobs.host import Output

if TYPE_CHECKING:
    from schedulers.lifecycle.records import Claim, Progress
    from schedulers.operations.schedules import Reference
    from workers.jobs.handlers import Handler
    from workers.jobs.steps import StepBlock, Steps

P_co = TypeVar("P_co", covariant=True)
T = TypeVar("T")
Q = TypeVar("Q")
Seconds = float | timedelta

PROGRESS_MESSAGE_LENGTH = 500


@dataclass(frozen=True)
class Preparation:
    """How a target is to be run."""

    #: For a scheduler that sets none.
    timeout: float | None = None
    #: Several runs may be claimed at once, if it proves quick.
    batchable: bool = False
    #: Each run gets a new process, which ends with it.
    isolated: bool = False
    #: It only starts programs, so its process is as good as new afterwards, unless they left something running.
    only_programs: bool = False
    #: This many runs share one process, as coroutines on one loop if `is_async`, and else as threads.
    per_process: int | None = None
    is_async: bool = False


class Job(Generic[P_co]):
    """One is made for each attempt, thousands a second, so all that can wait is worked out on first use."""

    log = errors.log

    def __init__(self, claim: "Claim", cancelled: Cancellation, output: Output) -> None:
        self.claim = claim
        self.cancelled = cancelled
        self.output = output

    @property
    def id(self) -> int:
        """The execution's id, which is the same for every attempt."""
        return self.claim.id

    @property
    def scheduler_id(self) -> int:
        return self.claim.scheduler_id

    @property
    def attempt(self) -> int:
        """Counted from 1."""
        return self.claim.attempt

    @property
    def scheduled_for(self) -> datetime:
        return self.claim.scheduled_for

    @cached_property
    def params(self) -> JsonObject:
        return json.loads(self.claim.params)

    @cached_property
    def payload(self) -> P_co:
        """The params, as the type that the handler's `Job[...]` names."""
        return self.params  # type: ignore[return-value]

    @cached_property
    def causes(self) -> list[JsonObject]:
        """The upstream runs, files, events and times that set this run off, oldest first."""
        return json.loads(self.claim.inputs or "null") or []

    @property
    def results(self) -> JsonObject:
        """The steps that have succeeded, in this attempt or an earlier one, with what each returned."""
        return {name: self._steps.result_of(name) for name in self._steps.returned}

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Say how far the job is. It costs no query, so it may be called for every item."""
        done, total = (n if n is None or type(n) is int else float(n) for n in (done, total))  # type: ignore[assignment]
        progress: Progress = {"done": done, "total": total, "message": str(message)[:PROGRESS_MESSAGE_LENGTH]}
        # A number that JSON lacks is refused here, in the job, and not where it is stored.
        json.dumps(progress, allow_nan=False)
        self.output.note_progress(progress)

    @overload
    def step(self, name: str) -> "StepBlock": ...
    @overload
    def step(self, name: str, function: Callable[[], T]) -> T: ...
    def step(self, name: str, function: Callable[[], object] | None = None) -> object:
        """A named step, with its own state, time and log.

        `with job.step(name):` runs on every attempt. `job.step(name, function)` runs until it has succeeded once;
        a later attempt gets its stored result.
        """
        return self._steps.block(name) if function is None else self._steps.once(name, function)

    @overload
    def parallel(  # type: ignore[overload-overlap]
        self, calls: Iterable[Callable[[], Awaitable[T]] | Awaitable[T]], *, concurrency: int = 10
    ) -> Awaitable[list[T]]: ...
    @overload
    def parallel(self, calls: Iterable[Callable[[], T]], *, concurrency: int = 10) -> list[T]: ...
    def parallel(self, calls: Iterable[object], *, concurrency: int = 10) -> object:
        """Run the calls, at most `concurrency` at once, and give their results in order. Await it in async code.

        After a failure or a cancellation no more are started, and the first error is raised.
        """
        from workers.jobs import parallel

        # Make the cached `_steps` now, or two threads could each make their own.
        _ = self._steps
        return parallel.run(calls, concurrency, self.cancelled)

    @overload
    def call(self, name: str, target: "Handler[Q, T]", payload: Q | None = None) -> T: ...
    @overload
    def call(self, name: str, target: "Reference", payload: object = None) -> Any: ...
    def call(self, name: str, target: object, payload: object = None) -> object:
        """Run a handler or any scheduler as a child, and give its result. Raises `ChildFailed`."""
        return _waits().call(self._steps, name, target, payload)

    @overload
    def map(
        self, name: str, target: "Handler[Q, T]", items: Iterable[Q], *, concurrency: int | None = None
    ) -> Sequence[T]: ...
    @overload
    def map(
        self, name: str, target: "Reference", items: Iterable[object], *, concurrency: int | None = None
    ) -> Sequence[Any]: ...
    def map(
        self, name: str, target: object, items: Iterable[object], *, concurrency: int | None = None
    ) -> Sequence[object]:
        """Run a child for each payload, and give their results in order. Raises `ChildFailed` once all have ended."""
        return _waits().map_(self._steps, name, target, items, concurrency)

    def sleep(self, name: str, until: Seconds | datetime) -> None:
        """Go on after so long, or at that time."""
        return _waits().sleep(self._steps, name, until)

    def wait_for(
        self, name: str, event: str, *, match: Mapping[str, object] | None = None, timeout: Seconds | None = None
    ) -> Any:
        """The payload of the first such event since this run was made. Raises `TimeoutError`."""
        return _waits().wait_for(self._steps, name, event, match, timeout)

    def approval(
        self, name: str, question: str, *, group: str | None = None, timeout: Seconds | None = None
    ) -> JsonObject:
        """Ask a group, or else the operators, and give the decision. Raises `Rejected` or `TimeoutError`."""
        return _waits().approval(self._steps, name, question, group, timeout)

    @property
    def steps_so_far(self) -> "Steps | None":
        """Nothing for a job that has used no step."""
        return vars(self).get("_steps")

    @cached_property
    def _steps(self) -> "Steps":
        from workers.jobs.steps import Steps

        return Steps(self)


def _waits() -> Any:
    from workers.jobs import waits

    return waits


if TYPE_CHECKING:

    class AsyncJob(Job[P_co]):
        """`Job` as an async handler sees it, for type checkers: there, each step that waits is awaited."""

        @overload  # type: ignore[override]
        async def call(self, name: str, target: Handler[Q, T], payload: Q | None = None) -> T: ...
        @overload
        async def call(self, name: str, target: Reference, payload: object = None) -> Any: ...
        async def call(self, *args: Any, **options: Any) -> Any: ...

        @overload  # type: ignore[override]
        async def map(
            self, name: str, target: Handler[Q, T], items: Iterable[Q], *, concurrency: int | None = None
        ) -> Sequence[T]: ...
        @overload
        async def map(
            self, name: str, target: Reference, items: Iterable[object], *, concurrency: int | None = None
        ) -> Sequence[Any]: ...
        async def map(self, *args: Any, **options: Any) -> Any: ...

        async def sleep(self, name: str, until: Seconds | datetime) -> None: ...  # type: ignore[override]

        async def wait_for(
            self, name: str, event: str, *, match: Mapping[str, object] | None = None, timeout: Seconds | None = None
        ) -> Any: ...

        async def approval(  # type: ignore[override]
            self, name: str, question: str, *, group: str | None = None, timeout: Seconds | None = None
        ) -> JsonObject: ...

else:
    AsyncJob = Job
