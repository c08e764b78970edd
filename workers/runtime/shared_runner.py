"""A shared runner: many runs of one `per_process` handler at once, as coroutines on one loop or as threads."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from asgiref.sync import SyncToAsync
from django.db import connections

from schedulers.lifecycle.records import Claim, Outcome
from schedulers.models import Target
from schedulers.process import clock
from workers.jobs.errors import Cancellation
from workers.jobs.job import Job
from workers.runtime import attempt, frames, observers, own_threads, sessions
from workers.runtime.channel import Channel, RunHost, current_host
from workers.runtime.hygiene import Hygiene
from workers.runtime.messages import Assignment, Stop, TargetKey


class SharedRunner:
    def __init__(self, channel: Channel, hygiene: Hygiene, threads: own_threads.OwnThreads, sharing: str) -> None:
        channel.is_shared = threads.is_shared = True
        self.channel, self.hygiene, self.threads = channel, hygiene, threads
        hygiene.allow_many_descriptors()
        self.targets: dict[TargetKey, Target] = {}
        self.jobs: dict[int, Job[object]] = {}
        self.tasks: dict[int, asyncio.Task[None]] = {}
        #: The runs whose task is in their job's code. Cancelling it before or after would keep the end from being sent.
        self._cancellable: set[int] = set()
        self.loop = asyncio.new_event_loop() if sharing == "async" else None
        self._endings: list[Outcome] = []
        #: The most runs that it has had at once: so far, and when its size was last accepted.
        self._most_runs = self._sized_for = 0
        self._is_retiring, self._checking = False, threading.Lock()
        # Django does not let an event loop close a connection, and the loop's own pool may be full.
        self._cleaner = ThreadPoolExecutor(1, "cleaner")
        if self.loop:
            # Django's async ORM makes its queries on this one thread, so all the runs share one connection.
            SyncToAsync.single_thread_executor = ThreadPoolExecutor(1, "orm")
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
            if message.run_id in self._cancellable:
                self.tasks[message.run_id].cancel()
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
        self.threads.begin_run(claim.id)
        self._most_runs = max(self._most_runs, len(self.jobs))
        target = self.targets[claim.kind, claim.target_id]
        if self.loop:
            self.tasks[claim.id] = self.loop.create_task(self._as_task(target, job), context=context)
        else:
            threading.Thread(target=context.run, args=[self._in_thread, target, job], daemon=True).start()

    async def _as_task(self, target: Target, job: Job[object]) -> None:
        self._note_start(job)
        self._cancellable.add(job.id)
        outcome = await attempt.run_async(target, job)
        self._cancellable.remove(job.id)
        while self._should_wait(job):
            await asyncio.sleep(own_threads.POLL_SECONDS)
        if self.threads.need_cleaning(job.id):
            cause = await asyncio.wrap_future(self._cleaner.submit(self.threads.end_run, job.id))
            outcome = attempt.lost_writes(outcome, job, cause) if cause else outcome
        self._forget(job)
        # All that end in one turn of the loop go in one frame.
        if not self._endings:
            asyncio.get_running_loop().call_soon(self._send_endings)
        self._endings.append(outcome)

    def _send_endings(self) -> None:
        endings, self._endings = self._endings, []
        self._report(endings)

    def _should_wait(self, job: Job[object]) -> bool:
        should_wait = self.threads.should_wait(job.id)
        if self.threads.hold_a_transaction:
            self._retire()
        return should_wait and not job.cancelled

    def _forget(self, job: Job[object]) -> None:
        del self.jobs[job.id]
        self.tasks.pop(job.id, None)
        self.threads.forget_run(job.id)

    def _retire(self) -> None:
        if not self._is_retiring:
            self._is_retiring = True
            self.channel.writer.send(frames.Retiring())

    def _check_wear(self) -> None:
        # The check opens a descriptor for a moment, which another thread's check would take for a leak.
        with self._checking:
            if self._sized_for < self._most_runs:
                # More runs at once need more memory, which is no leak.
                self._sized_for = self._most_runs
                self.hygiene.accept_size()
            if self.hygiene.is_worn_out(self._most_runs):
                self._retire()

    def _report(self, endings: list[Outcome]) -> None:
        self._check_wear()
        if not self.jobs:
            # The process is killed once its last run has ended.
            observers.flush()
        self.channel.writer.send(frames.Endings({ended.claim.id: frames.pack_outcome(ended) for ended in endings}))

    def _in_thread(self, target: Target, job: Job[object]) -> None:
        self.threads.this_thread.runs_a_job = True
        self._note_start(job)
        outcome: Outcome = attempt.run(target, job)
        left_open = sessions.end()
        while self._should_wait(job):
            time.sleep(own_threads.POLL_SECONDS)
        if cause := self.threads.end_run(job.id, left_open=left_open):
            outcome = attempt.lost_writes(outcome, job, cause)
        connections.close_all()
        self._forget(job)
        self._report([outcome])

    def _note_start(self, job: Job[object]) -> None:
        if job.claim.rated:
            self.channel.writer.send(frames.Started(job.id, clock.timestamp()))


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    """A `sys.exit()` in any task stops the loop, though the task also hands it to the run that awaits it."""
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
