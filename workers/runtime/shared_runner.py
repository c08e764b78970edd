"""A shared runner: many runs of one `per_process` handler at once, as coroutines on one loop or as threads."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from asgiref.sync import SyncToAsync
from django.db import connections

from schedulers.lifecycle.records import Claim, Outcome
from schedulers.models import Target
from schedulers.process import clock
from workers.jobs.errors import Cancellation, JobFailed
from workers.jobs.job import Job
from workers.jobs.steps import LEFT_OPEN
from workers.runtime import attempt, frames, observers, own_threads, sessions
from workers.runtime.channel import Channel, RunHost, current_host
from workers.runtime.hygiene import Hygiene
from workers.runtime.messages import Assignment, Stop, TargetKey


class SharedRunner:
    def __init__(self, channel: Channel, hygiene: Hygiene, threads: own_threads.OwnThreads, sharing: str) -> None:
        channel.is_shared = True
        self.channel, self.hygiene, self.threads = channel, hygiene, threads
        self.targets: dict[TargetKey, Target] = {}
        self.jobs: dict[int, Job[Any]] = {}
        threads.shared = self.jobs
        self.tasks: dict[int, asyncio.Task[None]] = {}
        self.loop = asyncio.new_event_loop() if sharing == "async" else None
        self._endings: list[Outcome] = []
        # Django does not let an event loop close a connection, and the loop's own pool may be full.
        self._cleaner = ThreadPoolExecutor(1, "cleaner")
        if self.loop:
            # Django's async ORM makes its queries on this one thread, so all the runs share one connection.
            SyncToAsync.single_thread_executor = _GuardedThread(1, "orm")
            threading.Thread(target=_keep_running, args=[self.loop], name="jobs", daemon=True).start()

    def serve(self, first: Assignment) -> None:
        """This thread only reads, so it still answers while the runs are busy."""
        message: Assignment | Stop | None = first
        while True:
            if message and self.loop:
                self.loop.call_soon_threadsafe(self._take, message)
            elif message:
                self._take(message)
            message = self.channel.receive()

    def _take(self, message: Assignment | Stop) -> None:
        if isinstance(message, Stop):
            if job := self.jobs.get(message.run_id):
                job.cancelled.set()
            if task := self.tasks.get(message.run_id):
                task.cancel()
            self.channel.writer.send(frames.Responsive())
            return
        self.targets |= message.targets
        clock.current.offset = message.clock_offset
        for claim in message.claims:
            self._start(claim)

    def _start(self, claim: Claim) -> None:
        host, context = RunHost(self.channel, claim.id), self.hygiene.new_context()
        context.run(current_host.set, host)
        context.run(own_threads.running.set, claim.id)
        job = self.jobs[claim.id] = Job(claim, Cancellation(), host)
        target = self.targets[claim.kind, claim.target_id]
        if self.loop:
            self.tasks[claim.id] = self.loop.create_task(self._as_task(target, job), context=context)
        else:
            threading.Thread(target=context.run, args=[self._in_thread, target, job], daemon=True).start()

    async def _as_task(self, target: Target, job: Job[Any]) -> None:
        self._note_start(job)
        outcome = await attempt.run_async(target, job)
        # From here on a stop must not cancel this task, or the run's end would never be sent.
        del self.tasks[job.id]
        if self.threads.need_cleaning(job.id):
            left_open = await asyncio.wrap_future(self._cleaner.submit(self.threads.end_run, job.id))
            outcome = attempt.left_transaction_open(outcome, job) if left_open else outcome
        del self.jobs[job.id]
        # All that end in one turn of the loop go in one frame.
        if not self._endings:
            asyncio.get_running_loop().call_soon(self._send_endings)
        self._endings.append(outcome)

    def _send_endings(self) -> None:
        endings, self._endings = self._endings, []
        self._report(endings)

    def _report(self, endings: list[Outcome]) -> None:
        if not self.jobs:
            # The process is killed once its last run has ended.
            observers.flush()
        self.channel.writer.send(frames.Endings({ended.claim.id: frames.pack_outcome(ended) for ended in endings}))

    def _in_thread(self, target: Target, job: Job[Any]) -> None:
        self._note_start(job)
        outcome: Outcome = attempt.run(target, job)
        if sessions.end() | self.threads.end_run(job.id):
            outcome = attempt.left_transaction_open(outcome, job)
        connections.close_all()
        del self.jobs[job.id]
        self._report([outcome])

    def _note_start(self, job: Job[Any]) -> None:
        if job.claim.rated:
            self.channel.writer.send(frames.Started(job.id, clock.timestamp()))


class _GuardedThread(ThreadPoolExecutor):
    """The thread of `sync_to_async`. No call may leave a transaction open for another run's call to end up in."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **named: Any) -> Future[Any]:
        def guarded() -> Any:
            try:
                result = function(*args, **named)
            except BaseException:
                sessions.end()
                for connection in connections.all(initialized_only=True):
                    connection.close_if_unusable_or_obsolete()
                raise
            if sessions.end():
                raise JobFailed(f"A call {LEFT_OPEN}")
            return result

        return super().submit(guarded)


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    """A `sys.exit()` in any task stops the loop, though the task also hands it to the run that awaits it."""
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
