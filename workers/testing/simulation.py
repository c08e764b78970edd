"""Beat and a Celery worker, as calls that a test makes."""

import io
import logging
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    redirect_stderr,
    redirect_stdout,
    suppress,
)
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Concatenate, Self, cast
from unittest import mock

from django.db import DatabaseError, connection

from schedulers import client
from schedulers.beat import closed_days, firing
from schedulers.beat import follow_ups as follow_up_chore
from schedulers.beat.sweep import Sweep
from schedulers.lifecycle import admission, claims, finishing, follow_ups, waiting
from schedulers.lifecycle.records import Claim, ClaimRequest, Lines, Outcome, Progress, Wait
from schedulers.lifecycle.steps import Try
from schedulers.models import ConcurrencyLimit
from schedulers.operations import declared
from schedulers.pipelines import suspending, waking
from schedulers.process import clock, doorbell
from schedulers.process.loops import Loop
from schedulers.process.tracing import Carrier
from schedulers.triggers import timers
from schedulers.watchers import polling
from workers.alerts import chores as alerts
from workers.jobs import coroutines
from workers.jobs.errors import Cancellation
from workers.jobs.host import A, T, current_step
from workers.jobs.job import Job
from workers.runtime import attempt, recorder, targets
from workers.runtime.watch import Run
from workers.testing import sandbox


class Simulation:
    """A context manager. It uses Django's test database where there is one, and otherwise an empty one in memory."""

    def __init__(self, start: datetime | str | None = None) -> None:
        at = datetime.fromisoformat(start) if isinstance(start, str) else start or datetime.now(UTC)
        self.clock = clock.ManualClock(at if at.tzinfo else at.replace(tzinfo=UTC))
        #: The chores that `tick` runs before it fires slots.
        self.chores: list[Loop] = [Sweep(), timers.Timers(), closed_days.ClosedDays()]
        #: The chores that `advance` runs when it ends, and on its way after a failure.
        self.alerts: list[Loop] = [alerts.Detector(), alerts.Sender()]
        self._failed = False
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            if not sandbox.has_test_database():
                undo.enter_context(sandbox.own_database_and_mailbox())
            undo.enter_context(mock.patch.object(declared, "held_back", False))
            undo.callback(waiting.make_waiter.set, waiting.make_waiter.get())
            waiting.make_waiter.set(partial(_Skipper, self))
            undo.enter_context(mock.patch.object(attempt, "waiter_for", lambda job: _Skipper(self)))
            undo.enter_context(mock.patch.object(doorbell.bell, "ring"))
            undo.enter_context(clock.use(self.clock))
            for name, fields in declared.waiting.items():
                client.create_schedule(name, **fields)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    @property
    def now(self) -> datetime:
        return self.clock.now()

    def advance(self, seconds: float | timedelta) -> None:
        """Move the clock, stopping at each slot and retry on the way to run what is due."""
        end = self.now + (seconds if isinstance(seconds, timedelta) else timedelta(seconds=seconds))
        self.run()
        while self.now < end:
            if self._failed:
                self._alert()
            upcoming = (*self._timed_work(), timers.earliest(), polling.earliest(), closed_days.earliest())
            self.clock.at = min([end, *(due for due in upcoming if due and due > self.now)])
            self.run()
        self._alert()

    def jump(self, seconds: float) -> None:
        """Move the clock with nothing running, as in an outage."""
        self.clock.advance(seconds)

    def run(self) -> None:
        """Fire and run all that is due now, and whatever that sets off."""
        self.tick()
        while self.work():
            self.tick()

    def tick(self) -> None:
        """What beat does: due slots become executions. No job runs."""
        self.commit()
        for chore in self.chores:
            chore.tick(self.now)
        for poll in polling.claim_due(self.now):
            poll.run()
        while firing.fire_batch(self.now):
            self.commit()
        while firing.release(firing.earliest(), self.now):
            self.commit()
        while (due := follow_up_chore.earliest()) and due <= self.now:
            waking.wake_due(self.now)
            self.commit()
        admission.admit(Lines(limits=set(ConcurrencyLimit.objects.values_list("pk", flat=True))))
        self.commit()

    def work(self) -> int:
        """What a Celery worker does: run the ready executions of every queue. Returns how many."""
        count = 0
        self.commit()
        for queue in admission.waiting_queues():
            while claim := self.claim(queue):
                outcome = self._attempt(claim)
                suspending.suspend(outcome) if outcome.waits else finishing.finish([outcome], self.now)
                self.commit()
                count += 1
        return count

    def claim(self, queue: str = "default") -> Claim | None:
        """Take the next ready execution and leave it running."""
        self.commit()
        return next(iter(claims.claim(ClaimRequest(queue, 0, "simulation", claims.new_token()), self.now)), None)

    def commit(self) -> None:
        """Do what waits for a commit, which a test's own transaction never makes, and then the follow-ups."""
        while True:
            while connection.run_on_commit:
                connection.run_on_commit.pop(0)[1]()
            if not follow_ups.do_batch(self.now):
                return

    def _alert(self) -> None:
        self._failed = False
        for chore in self.alerts:
            chore.tick(self.now)
            self.commit()

    def _timed_work(self) -> tuple[datetime | None, ...]:
        return *firing.earliest(), follow_up_chore.earliest()

    def _skip_ahead(self, seconds: float) -> None:
        """For `client.wait`: run what is due or, if nothing is, move on to the next run that waits for its time."""
        self.tick()
        if self.work():
            return
        timed = min(filter(None, self._timed_work()[1:]), default=None)
        seconds = min(seconds, (timed - self.now).total_seconds()) if timed else seconds
        if seconds == float("inf"):
            raise TimeoutError(
                "The run would never end: it waits for an event or approval, its queue is paused, or its limit is full."
            )
        self.advance(max(seconds, 1e-6))

    def _attempt(self, claim: Claim) -> Outcome:
        target = targets.load(claim.kind, claim.target_id).target
        if target is None or not claim.scheduler_exists:
            return cast(Outcome, targets.refusal(claim, target))
        host = _Host(Run(claim, 0.0))
        # A query that fails would otherwise leave the test's transaction unusable, and the failure unrecorded.
        guard = sandbox.savepoint() if connection.in_atomic_block else nullcontext()
        with suppress(DatabaseError), guard, _capturing_output(host), sandbox.subtasks_in_place():
            context = copy_context()
            # This job may have been started by another's `client.wait`, from inside a step.
            context.run(current_step.set, "")
            outcome = context.run(attempt.run, target, Job[object](claim, Cancellation(), host))
        recorder.store_output([host.run])
        self._failed |= outcome.ending is not None or bool(outcome.waits)
        if outcome.reason == "KeyboardInterrupt":
            raise KeyboardInterrupt
        return outcome


class _Skipper(waiting.Waiter):
    """Test mode's `client.wait`, which runs jobs and moves the clock instead of sleeping."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation

    def pause(self, seconds: float, most: float) -> None:
        self.simulation._skip_ahead(most)


class _Host:
    """It makes a job's queries itself, on the test's own connection."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def write(self, data: bytes) -> None:
        self.run.write(data, current_step.get())

    def begin_step(self, name: str) -> None:
        pass

    def note_progress(self, progress: Progress) -> None:
        self.run.progress = progress

    def note_trace(self, trace: Carrier) -> None:
        self.run.trace = trace

    def note_begun(self, step: Try) -> None:
        self.run.begun = (self.run.begun or {}) | {step.number: step}

    def call(self, function: Callable[Concatenate[Claim, A], T], /, *args: A.args, **named: A.kwargs) -> T:
        return coroutines.outside_the_loop(partial(function, self.run.claim, *args, **named))

    async def call_async(self, function: Callable[Concatenate[Claim, A], T], /, *args: A.args, **named: A.kwargs) -> T:
        return self.call(function, *args, **named)

    def wait_briefly(self, call: Wait) -> None:
        """Every wait suspends, so that a test meets what a slow child would cause."""

    def without_slot(self) -> AbstractContextManager[None]:
        return nullcontext()


@contextmanager
def _capturing_output(host: _Host) -> Iterator[None]:
    root, handler, printed = logging.getLogger(), attempt.OutputHandler(host.write), _Printed(host)
    level = root.level
    root.addHandler(handler)
    root.setLevel(min(level, logging.INFO))
    try:
        with redirect_stdout(printed), redirect_stderr(printed):
            yield
    finally:
        root.setLevel(level)
        root.removeHandler(handler)


class _Printed(io.StringIO):
    def __init__(self, host: _Host) -> None:
        super().__init__()
        self.host = host

    def write(self, text: str) -> int:
        self.host.write(text.encode(errors="replace"))
        return len(text)
