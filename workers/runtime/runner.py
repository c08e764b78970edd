"""A runner: the process in which jobs run, one at a time."""

import faulthandler
import os
import signal
import socket
import time
from collections.abc import Callable, Mapping

import psutil
from celery import signals as celery_signals
from django.db import connections

from schedulers.lifecycle import waiting
from schedulers.lifecycle.records import Claim, Outcome
from schedulers.models import Target
from schedulers.process import clock
from workers.jobs import processes
from workers.jobs.errors import Cancellation
from workers.jobs.job import Job
from workers.runtime import attempt, frames, messages, observers, pipe, sessions
from workers.runtime.channel import Channel, RunHost, capture_output
from workers.runtime.hygiene import Hygiene
from workers.runtime.messages import Assignment, TargetKey
from workers.runtime.own_threads import POLL_SECONDS, OwnThreads
from workers.runtime.shared_runner import SharedRunner
from workers.runtime.thread_waiter import ThreadWaiter

# Tells a job to stop. SIGTERM will not do: a service manager, or a script's `kill 0`, sends that to every process. A
# job that returned early for it would be recorded as a success, and the runner's later jobs would start cancelled.
CANCEL = signal.SIGUSR2


def serve(control: socket.socket, descriptor: int, mark: bytes) -> None:
    os.setsid()
    processes.adopt_orphans()
    channel = Channel(control, pipe.Writer(descriptor, mark))
    try:
        # This comes before any of the project's code, so that a runner which hangs as it starts can be killed.
        channel.note(messages.FORKED, os.getpid())
        Runner(channel).serve()
    except (EOFError, ConnectionError):
        connections.close_all()


class Runner:
    def __init__(self, channel: Channel) -> None:
        self.pid = os.getpid()
        self.channel = channel
        self.host = RunHost(channel)
        self.cancelled = Cancellation()
        self.targets: dict[TargetKey, Target] = {}
        self.ran: set[TargetKey] = set()
        handlers = {
            CANCEL: self.cancelled.on_signal,
            signal.SIGTERM: lambda *_: None,
            signal.SIGHUP: lambda *_: processes.kill_tree(psutil.Process()),
        }
        _handle(handlers)
        processes.signal_on_parent_death(signal.SIGHUP)
        _let_forked_children_be_terminated()
        self.threads = OwnThreads()
        # Tracing, error reporting and connection pools are commonly set up on this signal, in each process of a pool.
        celery_signals.worker_process_init.send(sender=None)
        # A receiver may have set handlers of its own.
        _handle(handlers)
        capture_output(self.host, self.threads)
        faulthandler.enable()
        self.hygiene = Hygiene(handlers)
        self.connections = list(connections.all())
        self.thread_waiter = waiting.default_waiter = ThreadWaiter()

    def serve(self) -> None:
        self.channel.note(messages.HELLO)
        while True:
            if not isinstance(assignment := self.channel.receive(), Assignment):
                continue
            if assignment.sharing:
                return SharedRunner(self.channel, self.hygiene, self.threads, assignment.sharing).serve(assignment)
            worn_out = self._run_all(assignment)
            if os.getpid() != self.pid:
                return None
            observers.flush()
            has_children = processes.SEES_ORPHANS and processes.has_children()
            self.channel.note(messages.DONE, has_children * messages.HAS_CHILDREN | worn_out * messages.WORN_OUT)
            for connection in self.connections:
                connection.close_if_unusable_or_obsolete()

    def _run_all(self, assignment: Assignment) -> bool:
        """Returns whether this process should take no more jobs."""
        self.targets |= assignment.targets
        clock.current.offset = assignment.clock_offset
        for index, claim in enumerate(assignment.claims):
            # The last job's ending is in the pipe before the time is read. So a consumer that reads the pipe after the
            # cutoff knows that at most one more job can have started.
            if index and time.monotonic() >= assignment.cutoff:
                break
            if not self._run(claim):
                return True
        return False

    def _run(self, claim: Claim) -> bool:
        """Returns whether this process may take another job."""
        key, threads = (claim.kind, claim.target_id), self.threads
        if claim.rated:
            self.channel.tell(frames.Started(None, clock.timestamp()))
        job: Job[object] = Job(claim, self.cancelled, self.host)
        self.thread_waiter.job = job
        threads.begin_run(claim.id)
        outcome: Outcome = self.hygiene.new_context().run(attempt.run, self.targets[key], job)
        if os.getpid() != self.pid:
            return False  # A process that the job forked has run past the job's end.
        still_waits = self.thread_waiter.end_job()
        left_open = sessions.end(self.connections)
        while threads.should_wait(claim.id) and not job.cancelled:
            time.sleep(POLL_SECONDS)
        if cause := threads.end_run(claim.id, left_open=left_open):
            outcome = attempt.lost_writes(outcome, job, cause)
        threads.forget_run(claim.id)
        self.hygiene.tidy()
        self.host.begin_step("")
        self.channel.writer.send(frames.Endings({claim.id: frames.pack_outcome(outcome)}))
        if key not in self.ran:
            self.ran.add(key)
            self.hygiene.accept_size()
        return not (still_waits or threads.hold_a_transaction or self.hygiene.is_worn_out())


def _handle(handlers: Mapping[signal.Signals, Callable[..., object]]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)


def _let_forked_children_be_terminated() -> None:
    """They inherit the handler that ignores SIGTERM, so that signal is held back until they have replaced it."""

    def in_child() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        unblock()

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]),
        after_in_parent=unblock,
        after_in_child=in_child,
    )
