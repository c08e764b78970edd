"""A runner's end of its socket and its pipe."""

import asyncio
import io
import itertools
import logging
import os
import pickle
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from schedulers.lifecycle.records import Claim, Progress, Wait
from schedulers.lifecycle.steps import Try
from schedulers.pipelines.children import Ended
from schedulers.process.log import log
from schedulers.process.tracing import Carrier
from workers.jobs.host import current_step
from workers.runtime import frames, messages, pipe
from workers.runtime.attempt import OutputHandler
from workers.runtime.messages import Assignment, Reply, Request, Stop
from workers.runtime.own_threads import OwnThreads

A = ParamSpec("A")
T = TypeVar("T")


class Channel:
    def __init__(self, control: socket.socket, writer: pipe.Writer) -> None:
        self.control = control
        self.writer = writer
        #: True in a shared runner. There a thread always reads the socket, and the Celery worker always reads the pipe.
        self.is_shared = False
        #: The step that raw output belongs to.
        self.raw_step = ""
        self._incoming = control.makefile("rb")
        self._calls: dict[int, Future[Any]] = {}
        self._call_ids = itertools.count()
        self._reading = threading.Lock()

    def note(self, kind: int, number: int = 0) -> None:
        self.control.sendall(messages.NOTE.pack(kind, number))

    def receive(self) -> Assignment | Stop | None:
        """The next message. A reply is passed to whoever asked. Raises EOFError when the Celery worker has gone."""
        message = pickle.load(self._incoming)
        if not isinstance(message, Reply):
            return message
        if (call := self._calls.pop(message.call_id)).set_running_or_notify_cancel():
            call.set_exception(message.error) if message.error else call.set_result(message.value)
        return None

    def new_call_id(self) -> int:
        return next(self._call_ids)

    def ask(self, frame: frames.Question) -> Future[Any]:
        call = self._calls[frame.call_id] = Future[Any]()
        self.tell(frame)
        return call

    def tell(self, frame: frames.Frame) -> None:
        """Send a frame that the Celery worker should act on at once."""
        self.writer.send(frame)
        if not self.is_shared:
            self.note(messages.LOOK)

    def answer(self, call: Future[T]) -> T:
        """In a runner of one job, whichever of its threads is waiting does the reading."""
        while not self.is_shared and not call.done():
            if self._reading.acquire(timeout=0.002):
                try:
                    if not call.done():
                        self.receive()
                finally:
                    self._reading.release()
        return call.result()


class RunHost:
    """The `Host` of one run of a shared runner or, with no id, of an unshared runner's current job."""

    def __init__(self, channel: Channel, run_id: int | None = None) -> None:
        self.channel = channel
        self.run_id = run_id

    def write(self, data: bytes) -> None:
        if (step := current_step.get()) == self.channel.raw_step and self.run_id is None:
            self.channel.writer.write(data)
        else:
            self.channel.writer.send_output(self.run_id, step, data)

    def begin_step(self, name: str) -> None:
        if self.run_id is None and name != self.channel.raw_step:
            self.channel.writer.send(frames.RawStep(name))
            self.channel.raw_step = name

    def note_progress(self, progress: Progress) -> None:
        self.channel.writer.send(frames.Progressed(self.run_id, progress))

    def note_trace(self, trace: Carrier) -> None:
        self.channel.writer.send(frames.Traced(self.run_id, trace))

    def note_begun(self, step: Try) -> None:
        self.channel.writer.send(frames.StepBegun(self.run_id, step.number, step.name, step.started))

    def call(self, function: Callable[Concatenate[Claim, A], T], /, *args: A.args, **named: A.kwargs) -> T:
        return self.channel.answer(self._ask(Request(function, args, named)))

    async def call_async(self, function: Callable[Concatenate[Claim, A], T], /, *args: A.args, **named: A.kwargs) -> T:
        call = self._ask(Request(function, args, named))
        return await (
            asyncio.wrap_future(call) if self.channel.is_shared else asyncio.to_thread(self.channel.answer, call)
        )

    def _ask(self, request: Request) -> Future[Any]:
        return self.channel.ask(frames.Call(self.run_id, self.channel.new_call_id(), pickle.dumps(request)))

    def wait_briefly(self, call: Wait) -> Ended | None:
        frame = frames.ChildCall(self.run_id, self.channel.new_call_id(), pickle.dumps(call))
        return self.channel.answer(self.channel.ask(frame))

    @contextmanager
    def without_slot(self) -> Iterator[None]:
        self.channel.tell(frames.Waiting(self.run_id))
        try:
            yield
        finally:
            self.channel.answer(self.channel.ask(frames.Waking(self.run_id, self.channel.new_call_id())))


#: In a shared runner: the host of the run that this code is part of.
current_host: ContextVar[RunHost] = ContextVar("current_host")


class Console(io.RawIOBase):
    """What `sys.stdout` writes to. It knows which run and step is printing, which the descriptor alone does not."""

    def __init__(self, host: RunHost, threads: OwnThreads) -> None:
        self.host, self.threads = host, threads
        self.operators_log = os.dup(2)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        data = bytes(data)
        if self.threads.is_between_runs and threading.current_thread() is not threading.main_thread():
            return os.write(self.operators_log, data)
        host = current_host.get(None)
        if host is None and (caller := self.threads.caller()) is not None:
            host = RunHost(self.host.channel, caller)
        (host or self.host).write(data)
        return len(data)

    def close(self) -> None:
        """A job that closes its standard output must not close the next job's."""


class _Stream(io.TextIOWrapper):
    def detach(self) -> Any:
        """A job that wraps its standard output anew must leave the next job's usable."""
        return self.buffer


def capture_output(host: RunHost, threads: OwnThreads) -> None:
    """Whatever a job or its children print or log goes to the attempt's log.

    The runs that a job sets off are announced in the operator's log, like any others. So is what a thread prints
    between two runs.
    """
    root, console = logging.getLogger(), Console(host, threads)
    log.setLevel(log.getEffectiveLevel())
    root.handlers = [_out_of_the_jobs_way(handler) for handler in root.handlers]
    own = OutputHandler(console.write)
    own.addFilter(lambda record: record.name != log.name or record.levelno > logging.INFO)
    root.addHandler(own)
    root.setLevel(min(root.level, logging.INFO))
    sys.stdout.flush()
    for descriptor in (1, 2):
        os.dup2(host.channel.writer.descriptor, descriptor)
    sys.stdout = sys.stderr = _Stream(cast(Any, console), "utf-8", "backslashreplace", write_through=True)


def _out_of_the_jobs_way(handler: logging.Handler) -> logging.Handler:
    """Replace a console handler, which would now write to the job's log, with one that keeps the real console.

    The replacement takes only the operator's log. Any other handler is returned as it is.
    """
    stream = getattr(handler, "stream", None)
    if stream not in (sys.stdout, sys.stderr):
        return handler
    descriptor = os.dup(1 if stream is sys.stdout else 2)
    console = logging.StreamHandler(open(descriptor, "w", 1, "utf-8", "backslashreplace"))  # noqa: SIM115
    console.setLevel(handler.level)
    console.setFormatter(handler.formatter)
    console.addFilter(logging.Filter(log.name))
    return console
