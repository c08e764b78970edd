"""A job's named steps, as they run. What earlier attempts and passes stored is replayed in place of running them."""

import inspect
import json
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, cast

from django.db import connections

from schedulers import db
from schedulers.lifecycle import steps
from schedulers.lifecycle.records import NO_EXECUTION, Wait
from schedulers.lifecycle.steps import Stored, Try
from schedulers.process import clock
from schedulers.process.log import ABOUT_A_FAILURE
from workers.jobs import coroutines, results
from workers.jobs.errors import JobFailed, PermanentError, Snooze, Suspended, reason_for
from workers.jobs.host import Host, current_step
from workers.jobs.step_calls import StepCall, StepCalls

if TYPE_CHECKING:
    from workers.jobs.job import Job

NAME_LENGTH = 200
LEFT_OPEN = "left a database transaction open, so what it wrote there is rolled back."


class Steps:
    def __init__(self, job: "Job[object]") -> None:
        self.job = job
        self.is_recorded = job.id != NO_EXECUTION
        self.host = cast(Host, job.output)
        claim = job.claim
        has_history = self.is_recorded and (claim.attempt > 1 or claim.resumed or claim.is_rerun)
        history = self.host.call(steps.history) if has_history else []
        #: By name: the stored tries that this pass has yet to meet, oldest first.
        self.stored: dict[str, deque[Stored]] = defaultdict(deque)
        for step in history:
            if step.state == "succeeded" or step.kind != "code" or (step.error and not step.cleared):
                self.stored[step.name].append(step)
        #: What the steps that have succeeded returned, as JSON.
        self.returned = {step.name: step.result for step in history if step.state == "succeeded"}
        #: The names that a function's step or a wait has used up in this pass.
        self.used: set[str] = set()
        self.open: list[str] = []
        #: The last `with` block, which a resume would run again.
        self.block_name = ""
        #: What the run is to suspend on.
        self.waits: list[Wait] = []
        #: The numbers of waiting steps that the handler has cancelled, as after a race.
        self.given_up: list[int] = []
        self.calls = StepCalls()
        self.suspending = False
        #: The handler's own thread, as opposed to those of `job.parallel`.
        self.thread = threading.current_thread()
        self.has_waiting_steps = any(step.state == "waiting" for step in history)
        self._raised: list[tuple[BaseException, str]] = []
        self._numbered = max((step.number or 0 for step in history), default=0)
        self._lock = threading.Lock()

    def result_of(self, name: str) -> object:
        return json.loads(self.returned.get(name) or "null")

    def next_number(self) -> int:
        with self._lock:
            self._numbered += 1
            return self._numbered

    def block(self, name: str) -> "StepBlock":
        check_name(name)
        self.calls.refuse_forgotten()
        self.block_name = name
        return StepBlock(self, name)

    def once(self, name: str, function: Callable[[], object]) -> object:
        """The result has been through JSON, so that it is the same whether or not the step ran in this pass."""
        stored = self.take(name, "code")
        if coroutines.loop_is_running():
            return StepCall(self.calls, name, self._once_awaited(name, stored, function))
        if not self._replay(name, stored):
            with StepBlock(self, name) as block:
                value = function()
                block.result = coroutines.complete(value, self.job.cancelled) if inspect.isawaitable(value) else value
        self.used.add(name)
        return self.result_of(name)

    async def _once_awaited(self, name: str, stored: Stored | None, function: Callable[[], object]) -> object:
        if not self._replay(name, stored):
            async with StepBlock(self, name) as block:
                value = function()
                block.result = await value if inspect.isawaitable(value) else value
        self.used.add(name)
        return self.result_of(name)

    def take(self, name: str, kind: str) -> Stored | None:
        """The next stored try of this name."""
        check_name(name)
        if name in self.used:
            raise PermanentError(f"The step {name!r} has already run. Give each step a name of its own.")
        self.calls.refuse_forgotten()
        stored = self.stored[name].popleft() if self.stored.get(name) else None
        if stored and stored.kind != kind:
            raise PermanentError(
                f"The step {name!r} was of the kind {stored.kind} when this run first met it. Rename the new step."
            )
        return stored

    def suspend(self) -> Suspended:
        if self.given_up and not self.suspending:
            self.host.call(steps.give_up, self.given_up)
        self.suspending = True
        return Suspended()

    def _replay(self, name: str, stored: Stored | None) -> bool:
        if stored and stored.error:
            raise self.blame(results.decode_error(stored.error), name)
        return bool(stored and stored.state == "succeeded")

    def blame(self, error: BaseException, name: str) -> BaseException:
        self._raised.append((error, name))
        return error

    def step_that_raised(self, error: BaseException) -> str | None:
        """The step that this error came from, itself or by way of others."""
        names, line, seen = {id(raised): name for raised, name in self._raised}, deque([error]), set()
        while line:
            if id(error := line.popleft()) in names:
                return names[id(error)]
            if id(error) not in seen:
                seen.add(id(error))
                line += filter(None, [error.__cause__, error.__context__, *getattr(error, "exceptions", ())])
        return None

    def note_open(self, name: str, *, is_open: bool) -> None:
        sys.stdout.flush()
        with self._lock:
            outer = current_step.get()
            self.open.append(name) if is_open else self.open.remove(name)
            # While steps run side by side, a subprocess's output could be any one's.
            alone = self.open[-2:-1] in ([], [outer]) if is_open else len(self.open) < 2 or self.open[-1] == outer
            self.job.output.begin_step(self.open[-1] if self.open and alone else "")


class StepBlock:
    """What `with job.step(name) as step` gives."""

    def __init__(self, owner: Steps, name: str) -> None:
        self._steps = owner
        self._job = owner.job
        self.name = name
        #: Whether an earlier attempt completed it.
        self.done = any(step.state == "succeeded" for step in owner.stored.get(name, ()))
        #: Stored when the block ends. It starts as what that earlier attempt stored.
        self.result: Any = owner.result_of(name) if self.done else None

    def __enter__(self) -> Self:
        self._job.cancelled.check()
        if self._steps.suspending:
            raise Suspended
        if self._steps.is_recorded and in_transaction():
            # If the transaction were rolled back, the step would still be on record as done.
            raise PermanentError("A step cannot be inside a transaction. Put the transaction inside it.")
        self._try = Try(self._steps.next_number(), self.name, clock.timestamp())
        self._steps.note_open(self.name, is_open=True)
        if self._steps.is_recorded:
            self._steps.host.note_begun(self._try)
        self._outer = current_step.set(self.name)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        ended, failure = self._end(error)
        try:
            if ended and self._steps.is_recorded:
                self._steps.host.call(steps.record, ended)
        finally:
            self._close()
        self._conclude(ended, failure, error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        ended, failure = self._end(error)
        try:
            if ended and self._steps.is_recorded:
                await self._steps.host.call_async(steps.record, ended)
        finally:
            self._close()
        self._conclude(ended, failure, error)

    def _end(self, error: BaseException | None) -> tuple[Try | None, BaseException | None]:
        """What to record, and what the step failed with."""
        if self._job.cancelled:
            # It may have returned early, so it must run again. The attempt's end gives it its state.
            return None, error
        ended = self._try._replace(finished=clock.timestamp())
        if error is None or (isinstance(error, SystemExit) and not error.code):
            try:
                if self._steps.is_recorded and in_transaction():
                    raise JobFailed(f"The step {self.name!r} {LEFT_OPEN}")
                result = results.encode(self.result, f"The result of the step {self.name!r}")
                return ended._replace(state="succeeded", result=result), None
            except (JobFailed, PermanentError) as fault:
                error = fault
        if isinstance(error, Snooze) or not isinstance(error, Exception | SystemExit):
            return ended._replace(state="cancelled", reason="It was interrupted, and runs again."), None
        reason = reason_for(error)
        self._job.log.error("The step %r failed: %s", self.name, reason, extra=ABOUT_A_FAILURE)
        return ended._replace(state="failed", reason=reason, error=results.encode_error(error)), error

    def _close(self) -> None:
        sys.stdout.flush()
        current_step.reset(self._outer)
        self._steps.note_open(self.name, is_open=False)

    def _conclude(self, ended: Try | None, failure: BaseException | None, error: BaseException | None) -> None:
        if ended and ended.state == "succeeded":
            self._steps.returned[self.name] = ended.result
        elif failure:
            self._steps.blame(failure, self.name)
            if failure is not error:
                raise failure
        elif error is None:
            self._job.cancelled.check()


def check_name(name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= NAME_LENGTH and name.isprintable()):
        raise PermanentError(f"A step's name is one line of 1 to {NAME_LENGTH} characters, not {name!r:.80}.")


def in_transaction() -> bool:
    """Whether any of this thread's connections has a transaction open."""
    return any(map(db.in_transaction, connections.all(initialized_only=True)))
