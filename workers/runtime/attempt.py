"""Running one attempt in this process, and saying how it ended."""

import inspect
import logging
import traceback
from collections.abc import Callable
from functools import partial
from typing import cast

from schedulers import signals
from schedulers.lifecycle import steps, waiting
from schedulers.lifecycle.records import Outcome
from schedulers.models import Attempt, Target
from schedulers.process import clock
from schedulers.process.log import ABOUT_A_FAILURE
from schedulers.text import wording
from schedulers.triggers.inputs import running_inputs
from workers.jobs import results
from workers.jobs.errors import JobFailed, PermanentError, Snooze, reason_for
from workers.jobs.host import Host
from workers.jobs.job import Job
from workers.jobs.waiting import waiter_for
from workers.runtime import observers
from workers.runtime.targets import kind_of

FAILED, SNOOZED = Attempt.Ending.FAILED.value, Attempt.Ending.SNOOZED.value


def run(target: Target, job: Job[object]) -> Outcome:
    """Call it in a context of its own, so that the job's context variables end with it."""
    seen, started = observers.begin(target, job), _begin(job)
    try:
        if seen and seen.trace:
            cast(Host, job.output).note_trace(seen.trace)
        outcome = _returned(job, started, kind_of(target).run(target, job))
    except BaseException as error:
        outcome = _raised(job, started, error)
        return seen.end(outcome, error) if seen else outcome
    return seen.end(outcome) if seen else outcome


async def run_async(target: Target, job: Job[object]) -> Outcome:
    """As `run`, in a task of its own. A `CancelledError` is how the job is told to stop."""
    seen, started = observers.begin(target, job), _begin(job)
    try:
        if seen and seen.trace:
            cast(Host, job.output).note_trace(seen.trace)
        job.cancelled.check()
        value = kind_of(target).run(target, job)
        outcome = _returned(job, started, await value if inspect.isawaitable(value) else value)
    except BaseException as error:
        outcome = _raised(job, started, error)
        return seen.end(outcome, error) if seen else outcome
    return seen.end(outcome) if seen else outcome


def _begin(job: Job[object]) -> float:
    running_inputs.set(job.claim.inputs)
    waiting.make_waiter.set(partial(waiter_for, job))
    if not job.claim.resumed:
        signals.send(signals.job_started, job=job)
    return clock.timestamp()


def _returned(job: Job[object], started: float, value: object) -> Outcome:
    if taken := job.steps_so_far:
        if taken.suspending:
            # The handler caught `Suspended`, so whatever it did next was done without the step's result.
            return Outcome(job.claim, started, clock.timestamp(), waits=taken.waits)
        taken.calls.refuse_forgotten(returning=True)
        if taken.has_waiting_steps:
            taken.host.call(steps.abandon_waits)
    return Outcome(job.claim, started, clock.timestamp(), results.encode(value))


def _raised(job: Job[object], started: float, error: BaseException) -> Outcome:
    taken, ended = job.steps_so_far, Outcome(job.claim, started, clock.timestamp())
    if taken and taken.suspending:
        return ended._replace(waits=taken.waits)
    if isinstance(error, SystemExit) and not error.code:
        return ended
    if isinstance(error, Snooze):
        return ended._replace(
            ending=SNOOZED, reason=f"Snoozed for {wording.span(error.seconds)}.", retry_in=error.seconds
        )
    failed = ended._replace(
        ending=FAILED, reason=reason_for(error), failed_step=taken.step_that_raised(error) if taken else None
    )
    if isinstance(error, JobFailed):
        failed = failed._replace(permanent=error.permanent, retry_in=error.retry_in, retry_params=error.retry_params)
        if error.error is None:
            job.log.error("%s", error, extra=ABOUT_A_FAILURE)
            return failed
        error = error.error
    trace = _trace(error)
    job.output.write(trace.encode(errors="replace"))
    return failed._replace(traceback=trace, permanent=failed.permanent or _is_permanent(error))


def lost_writes(outcome: Outcome, job: Job[object], cause: str) -> Outcome:
    """A job whose writes were rolled back has not succeeded."""
    job.log.error("The job %s", cause, extra=ABOUT_A_FAILURE)
    if outcome.ending == FAILED:
        return outcome
    return Outcome(job.claim, outcome.started, outcome.finished, ending=FAILED, reason=f"The job {cause}")


def _is_permanent(error: BaseException) -> bool:
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return isinstance(error, PermanentError) or any(map(_is_permanent, grouped))


def _trace(error: BaseException) -> str:
    """The traceback without onbeat's leading frames. If it has only onbeat's frames, all are kept."""
    frame = error.__traceback__
    while frame and frame.tb_frame.f_globals.get("__name__", "").startswith(("workers.runtime.", "workers.jobs.")):
        frame = frame.tb_next
    return "".join(traceback.format_exception(type(error), error, frame or error.__traceback__))


class OutputHandler(logging.Handler):
    """Writes log records to an attempt's log."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        super().__init__()
        self.write = write
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.write(f"{self.format(record)}\n".encode(errors="replace"))
        except Exception:
            self.handleError(record)
