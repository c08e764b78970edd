"""Watching what one runner has been given: its output, its endings, and the stop of a job that is told to."""

import os
import pickle
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from schedulers import conf
from schedulers.conf import Setting
from schedulers.lifecycle.records import Claim, Outcome, Progress, Wait
from schedulers.lifecycle.steps import Try
from schedulers.models import Attempt, Target
from schedulers.process import clock
from schedulers.process.tracing import Carrier
from workers.runtime import frames
from workers.runtime.log_buffer import LogBuffer
from workers.runtime.messages import Assignment, Reply, Stop, TargetKey
from workers.runtime.runners import Runner

GRACE = Setting("ONBEAT_GRACE", 10.0)
# No job of a batch starts later than this; the rest are handed back.
CUTOFF_SECONDS = 0.05
NEVER = float("inf")


class Stopped(NamedTuple):
    #: An `Attempt.Ending`.
    ending: str
    reason: str


@dataclass(slots=True, eq=False)
class Run:
    claim: Claim
    #: Like the deadlines here, on the monotonic clock.
    since: float
    timeout: float | None = None
    #: In seconds since 1970, as the claim recorded it or a moment before.
    claimed_at: float = 0.0
    log: LogBuffer | None = None
    #: The next three are still to be stored.
    progress: Progress | None = None
    trace: Carrier | None = None
    begun: dict[int, Try] | None = None
    #: Where its log starts, which after a resume is the end of what is stored.
    log_offset: int | None = None
    #: Set once it has been told to stop.
    stopped: Stopped | None = None
    kill_at: float = NEVER
    #: How many of its threads are waiting for other runs.
    waiting: int = 0
    #: How long its short waits have lasted, which is not running time, and since when it is in one.
    waited: float = 0.0
    waiting_since: float = NEVER
    outcome: Outcome | None = None

    @property
    def deadline(self) -> float:
        if not self.timeout:
            return NEVER
        waited = self.waited + max(time.monotonic() - self.waiting_since, 0.0)
        return self.since + self.timeout + waited - (self.claim.ran_for or 0.0)

    def stop_waiting(self) -> None:
        self.waited, self.waiting_since = self.waited + max(time.monotonic() - self.waiting_since, 0.0), NEVER

    @property
    def has_failed(self) -> bool:
        return self.outcome is not None and self.outcome.ending == Attempt.Ending.FAILED

    @property
    def has_unstored(self) -> bool:
        return bool(self.log or self.progress or self.trace or self.begun)

    def write(self, data: bytes, step: str = "") -> None:
        if self.log is None:
            self.log = LogBuffer(conf.MAX_LOG_HEAD_BYTES)
        self.log.write(data, step)


class Call(NamedTuple):
    """A job's request that the Celery worker call a function for it."""

    run: Run
    runner: Runner
    call_id: int
    #: A `messages.Request`, pickled.
    request: bytes


class ChildCall(NamedTuple):
    """A job's request for a short wait."""

    run: Run
    runner: Runner
    call_id: int
    wait: Wait


class Waking(NamedTuple):
    """A run that has done waiting, and wants a slot again."""

    run: Run
    runner: Runner
    call_id: int


@dataclass
class News:
    """What a watch has learnt since it was last asked."""

    ended: list[Run] = field(default_factory=list)
    #: They never started, and never will here.
    unstarted: list[Claim] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    child_calls: list[ChildCall] = field(default_factory=list)
    waking: list[Waking] = field(default_factory=list)
    #: By execution id: how long after its claim it really started.
    started: dict[int, float] = field(default_factory=dict)


class Watch:
    def __init__(
        self, runner: Runner, *, sharing: str = "", isolated: bool = False, only_programs: bool = False
    ) -> None:
        self.runner = runner
        self.sharing = sharing
        self.isolated, self.only_programs = isolated, only_programs
        #: The runs without an outcome, oldest first. An unshared runner is running the first.
        self.runs: dict[int, Run] = {}
        #: After this, it is known which job of a batch is the last to start.
        self.cutoff = NEVER
        #: When `enforce` may next have something to do.
        self.next_deadline = NEVER
        #: It is given nothing more, and ends with its last run.
        self.retiring = False
        self._step = ""
        self._unanswered_stops = 0
        self._ending: list[Run] = []

    def start(self, runs: Sequence[Run], targets: Mapping[TargetKey, Target]) -> None:
        unsent = {key: target for key, target in targets.items() if self.runner.targets.get(key) is not target}
        self.runner.targets |= unsent
        self.runs.update((run.claim.id, run) for run in runs)
        self.cutoff = NEVER if self.sharing else time.monotonic() + CUTOFF_SECONDS
        self.next_deadline = min(self.next_deadline, self.cutoff, *(run.deadline for run in runs if self.sharing))
        self.runner.send(
            Assignment([run.claim for run in runs], unsent, clock.current.offset, self.cutoff, self.sharing)
        )

    @property
    def is_over(self) -> bool:
        return not self.runs and not self._ending and (bool(self.sharing) or not self.runner.busy)

    @property
    def is_waiting(self) -> bool:
        """Whether every job in it only waits for other runs."""
        return bool(self.runs) and all(run.waiting for run in self.runs.values())

    def collect(self, news: News) -> None:
        """Take in what the runner has written. Call it after `Runner.read_socket`, or earlier output may be missed."""
        for frame in self.runner.read():
            match frame:
                case frames.Endings():
                    for run_id, packed in frame.outcomes.items():
                        self._end(self.runs.pop(run_id), packed, news)
                case frames.RawStep():
                    self._step = frame.name
                case frames.Responsive():
                    self._unanswered_stops -= 1
                case frames.Retiring():
                    self.retiring = self.runner.worn_out = True
                case bytes() if self.sharing:
                    # A subprocess or C code wrote it, and nothing says for which run.
                    os.write(2, frame)
                case bytes():
                    self._take(frames.Output(None, self._step, frame), news)
                case _:
                    self._take(frame, news)
        if not self.runner.busy:
            self._conclude(news)

    def _take(self, frame: frames.AboutARun, news: News) -> None:
        run = next(iter(self.runs.values()), None) if frame.run_id is None else self.runs.get(frame.run_id)
        if run is None or (frame.run_id is None and self.sharing):
            # It comes from a thread or a process that a job has left behind.
            if isinstance(frame, frames.Question):
                self.runner.send(Reply(frame.call_id, error=RuntimeError("The run has already ended.")))
            return
        match frame:
            case frames.Output():
                run.write(frame.data, frame.step)
            case frames.StepBegun():
                run.begun = (run.begun or {}) | {frame.number: Try(frame.number, frame.name, frame.started)}
            case frames.Call():
                news.calls.append(Call(run, self.runner, frame.call_id, frame.request))
            case frames.ChildCall():
                news.child_calls.append(ChildCall(run, self.runner, frame.call_id, pickle.loads(frame.wait)))
            case frames.Progressed():
                run.progress = frame.progress
            case frames.Traced():
                run.trace = frame.trace
            case frames.Started():
                news.started[run.claim.id] = frame.at - run.claimed_at
            case frames.Waiting():
                run.waiting += 1
            case frames.Waking():
                news.waking.append(Waking(run, self.runner, frame.call_id))

    def _end(self, run: Run, packed: frames.PackedOutcome, news: News) -> None:
        run.outcome = frames.unpack_outcome(run.claim, packed)
        if not self.sharing and self.runs:
            next(iter(self.runs.values())).since = run.outcome.finished - clock.current.offset
        if self.sharing or not (run.stopped or self.isolated or self.only_programs):
            self._report(run, news)
        else:
            self._ending.append(run)

    def _conclude(self, news: News) -> None:
        """Settle the remaining runs, once the runner has finished its work or died."""
        runner = self.runner
        if self._ending and runner.exit is None and (self.retiring or self.isolated or runner.has_children):
            # A job counts as running until all that it started is gone too.
            self.retiring = True
            runner.kill()
            return
        runs, self.runs = list(self.runs.values()), {}
        if runner.greeted_at is None:
            # None has started, so none was lost. Only a cancellation still holds.
            for run in runs:
                run.stopped = None if run.stopped and run.stopped.ending == Attempt.Ending.LOST else run.stopped
        may_have_started = 0 if runner.exit is None or runner.greeted_at is None else len(runs) if self.sharing else 1
        lapsed = "The job was stopped because its lease could not be renewed."
        for run in runs[:may_have_started]:
            run.stopped = run.stopped or Stopped(
                Attempt.Ending.LOST,
                lapsed if runner.lapsed else f"The job's process {runner.exit}.",
            )
        for run in (*self._ending, *runs):
            self._report(run, news) if run.stopped or run.outcome else news.unstarted.append(run.claim)
        self._ending = []

    def _report(self, run: Run, news: News) -> None:
        if run.stopped:
            ending, reason = run.stopped
            run.write(f"\n{reason}\n".encode(errors="replace"))
            started = run.outcome.started if run.outcome else run.since + clock.current.offset
            own, run.outcome = run.outcome, Outcome(run.claim, started, clock.timestamp(), ending=ending, reason=reason)
            if own and own.ending == Attempt.Ending.FAILED:
                # A Celery task may answer its time limit by asking for a retry.
                run.outcome = run.outcome._replace(retry_in=own.retry_in, retry_params=own.retry_params)
        news.ended.append(run)

    def stop(self, run: Run, ending: str, reason: str, grace: float | None = None) -> None:
        """Tell a job to stop. It is killed if it has not after the grace period."""
        if run.claim.id not in self.runs:
            return
        run.kill_at = min(run.kill_at, time.monotonic() + (GRACE() if grace is None else grace))
        self.next_deadline = min(self.next_deadline, run.kill_at)
        if run.stopped:
            return
        run.stopped = Stopped(ending, reason)
        if self.sharing:
            self._unanswered_stops += 1
            self.runner.send(Stop(run.claim.id))
        else:
            self.retiring = True
            self.runner.ask_to_stop()

    def enforce(self, news: News) -> None:
        """Act on the deadlines that have passed."""
        now = time.monotonic()
        self.runner.read_socket()
        self.collect(news)
        if now >= self.cutoff:
            self.cutoff = NEVER
            news.unstarted += [self.runs.pop(run_id).claim for run_id in list(self.runs)[1:]]
        for run in self.runs.values():
            # Starting the process is not the job's time.
            run.since = max(run.since, self.runner.greeted_at or now)
            if now >= run.deadline:
                self.stop(run, Attempt.Ending.TIMED_OUT, f"Timed out after {run.timeout:g} s.")
        overdue = sum(now >= run.kill_at for run in self.runs.values())
        self.retiring |= bool(overdue)
        # A shared runner's other runs may finish first, unless it is too stuck to acknowledge the stop.
        if overdue and (overdue == len(self.runs) or self._unanswered_stops):
            self.runner.kill()
        deadlines = (run.kill_at if run.stopped else run.deadline for run in self.runs.values())
        self.next_deadline = min(self.cutoff, max(min(deadlines, default=NEVER), now + CUTOFF_SECONDS))
