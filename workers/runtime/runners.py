"""A Celery worker's side of its fork server and its runners. Only `Runner.wait` and `close` wait for them."""

import mmap
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import psutil
from celery import current_app

from schedulers.conf import Setting
from schedulers.lifecycle.lease import Lease
from schedulers.models import Target
from workers.jobs import handlers, processes
from workers.runtime import messages
from workers.runtime.fork_server import NEVER, ORDER, Order
from workers.runtime.frames import Frame
from workers.runtime.messages import Assignment, Reply, Stop, TargetKey
from workers.runtime.pipe import Reader, new_mark
from workers.runtime.runner import CANCEL

# All that a pipe can hold, so that one read empties it.
PIPE_BYTES = 16 * max(4096, mmap.PAGESIZE)
LOST = "was lost"
# A runner that is not ready after this many seconds is killed.
START_TIMEOUT = Setting("ONBEAT_START_TIMEOUT", 60.0)


class Runner:
    def __init__(self, control: socket.socket, pipe: int, mark: bytes, fork_server: subprocess.Popen[bytes]) -> None:
        self.control = control
        self.pipe = pipe
        self.fork_server = fork_server
        self.reader = Reader(mark)
        control.setblocking(False)
        os.set_blocking(pipe, False)
        self.process: psutil.Process | None = None
        #: When it reported ready, with `HELLO`. Until then no job can have started in it.
        self.greeted_at: float | None = None
        self.targets: dict[TargetKey, Target] = {}
        self.busy = False
        #: No job's Python code has run in it, so its modules and memory are the fork server's.
        self.pristine = True
        self.has_children = self.worn_out = self.lapsed = False
        #: How the process ended, once it and all its descendants have.
        self.exit: str | None = None
        self.asked_at = self.idle_since = time.monotonic()
        #: It was killed for not getting ready.
        self.hung = False
        #: What its socket has not taken yet.
        self.unsent = bytearray()
        #: It has been killed from here, or will be once its process is known.
        self.doomed = False
        self._notes = b""

    def send(self, message: Assignment | Stop | Reply) -> None:
        self.busy |= isinstance(message, Assignment)
        self.unsent += messages.pack(message)
        self.flush()

    def flush(self) -> None:
        try:
            del self.unsent[: self.control.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()  # It has died, as `hear` will say.

    def read_socket(self) -> None:
        """Take in what it has said on its socket."""
        try:
            data = self.control.recv(4096)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.busy, self.exit = False, self.exit or LOST
        data = self._notes + data
        whole = len(data) - len(data) % messages.NOTE.size
        self._notes = data[whole:]
        for kind, number in messages.NOTE.iter_unpack(data[:whole]):
            if kind == messages.DONE:
                self.busy = False
                self.has_children, self.worn_out = (
                    bool(number & messages.HAS_CHILDREN),
                    bool(number & messages.WORN_OUT),
                )
            elif kind == messages.HELLO:
                self.greeted_at = time.monotonic()
            elif kind == messages.FORKED:
                with suppress(psutil.Error):
                    self.process = psutil.Process(number)
                if self.doomed:
                    self.kill()
            elif kind != messages.LOOK:
                self.busy, self.exit, self.lapsed = False, processes.describe_exit(number), kind == messages.LAPSED

    def check(self) -> None:
        """Call it now and then. It kills a runner that hangs as it starts, or whose fork server has died."""
        if self.greeted_at is None and not self.doomed and 0 < START_TIMEOUT() < time.monotonic() - self.asked_at:
            self.read_socket()
            if self.greeted_at is None and self.exit is None:
                self.hung = True
                self.kill()
        # Without the fork server, nobody would kill this runner when its lease ran out, or report its end.
        if self.exit is None and self.fork_server.poll() is not None:
            self.read_socket()
            self.kill()
            self.busy, self.exit = False, self.exit or LOST

    @property
    def why_not_ready(self) -> str:
        """Why the runner ended before it was ready, as the rest of a sentence that starts "It" or "Its process"."""
        if self.hung:
            return f"was not ready after {START_TIMEOUT():g} s. A receiver of worker_process_init may be stuck."
        return f"{self.exit} before it was ready."

    def wait(self, seconds: float) -> None:
        """For a thread that watches only this runner: wait until it has said or written something."""
        with selectors.PollSelector() as sources:
            sources.register(self.control, selectors.EVENT_READ | selectors.EVENT_WRITE * bool(self.unsent))
            sources.register(self.pipe, selectors.EVENT_READ)
            sources.select(max(0.0, seconds))
        if self.unsent:
            self.flush()
        self.read_socket()
        self.check()

    def read(self) -> Iterator[Frame | bytes]:
        """What the pipe holds now."""
        with suppress(BlockingIOError):
            yield from self.reader.feed(os.read(self.pipe, PIPE_BYTES))

    def ask_to_stop(self) -> None:
        if self.process is None or self.greeted_at is None:
            return self.kill()
        started = processes.descendants(self.process)
        processes.interrupt(self.process, CANCEL, signal.SIGTERM)
        return processes.send(started, signal.SIGTERM)

    def kill(self) -> None:
        self.doomed = True
        if self.exit is None and self.process and self.process.is_running():
            processes.kill_tree(self.process)

    def close(self) -> None:
        """Returns once the process and its descendants are gone."""
        self.kill()
        while self.exit is None:
            self.wait(0.1)
            list(self.read())
        self.control.close()
        os.close(self.pipe)


class ForkServer:
    """The fork server, started again whenever it is found dead. Any thread may use this."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self._lock = threading.Lock()
        self._renewed = lease.renewed
        self._start()

    def _start(self) -> None:
        self._orders, theirs = socket.socketpair()
        self._ready = False
        held = [self.lease.life_lock.descriptor] if self.lease.life_lock else []
        arguments = [str(theirs.fileno()), "".join(map(str, held)), *modules_of_jobs()]
        with theirs:
            self._process = start_module("workers.runtime.fork_server", arguments, [theirs.fileno(), *held])

    def is_ready(self) -> bool:
        """Whether it has loaded the project. Raises ChildProcessError if it ended without getting that far."""
        with self._lock:
            if not self._ready:
                with suppress(BlockingIOError):
                    try:
                        self._ready = bool(self._orders.recv(16, socket.MSG_DONTWAIT))
                    except ConnectionError:
                        self._ready = False
            if (code := self._process.poll()) is not None:
                was_ready = self._ready
                self._orders.close()
                self._start()
                if not was_ready and code >= 0:
                    raise ChildProcessError(f"The process that loads the jobs' code {processes.describe_exit(code)}.")
            return self._ready

    def renewed(self, at: float) -> None:
        self._renewed = at
        self._order()

    def protect(self, runner: Runner, since: float = NEVER) -> None:
        """Say since when, on the steady clock, the runner's oldest job has run. Its lease is longer by that age."""
        if runner.process:
            self._order(pid=runner.process.pid, since=since)

    def fork(self) -> Runner:
        (ours, theirs), (readable, writable), mark = socket.socketpair(), os.pipe(), new_mark()
        with theirs, open(writable, "wb"):
            self._order(theirs.fileno(), writable, mark=mark)
        return Runner(ours, readable, mark, self._process)

    def _order(self, *descriptors: int, **fields: Any) -> None:
        """A lost order is safe: at worst a runner is killed early, or is found to have ended."""
        with self._lock, suppress(OSError):
            order = ORDER.pack(*Order(self._renewed, self.lease.safe_for, **fields))
            rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors))] if descriptors else []
            self._orders.sendmsg([order], rights, socket.MSG_DONTWAIT)

    def close(self) -> None:
        """End the fork server, which kills any runners that are left."""
        with self._lock:
            self._orders.close()
            if not self._ready:
                self._process.kill()
        self._process.wait()


def modules_of_jobs() -> list[str]:
    """Where this process has found handlers and Celery tasks, which another must import to have them too."""
    code = [*(known.function for known in handlers.registered.values()), *current_app.tasks.values()]
    return sorted({function.__module__ for function in code} - {"__main__"})


def start_module(module: str, arguments: list[str], descriptors: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    """Run a module in a new Python that finds what this one does, and that a terminal's signals do not reach."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path)},
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        start_new_session=True,
    )
