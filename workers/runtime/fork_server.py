"""The fork server: a process with Django loaded that forks runners, and kills them when they may no longer run.

It has one thread, no database connection and a session of its own, so it still acts when the Celery worker that
renews the lease is killed, frozen or cut off.
"""

import gc
import os
import select
import signal
import socket
import struct
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import NamedTuple

import django
import psutil
from django.db import connections

from schedulers.process import lease
from workers.jobs import processes

NEVER = float("inf")
# `select` does not count the time for which the machine sleeps, so it is never left to wait longer than this.
LONGEST_WAIT = 0.25


class Order(NamedTuple):
    """Times are on the lease's steady clock."""

    #: When the lease was last renewed, and for how long after that a new job is safe.
    renewed: float
    safe_for: float
    #: If `pid` is given, `since` is when that runner's oldest job started.
    pid: int = 0
    since: float = NEVER
    #: Only in an order for a new runner, which comes with a socket and a pipe: the bytes that start its frames.
    mark: bytes = b""


ORDER = struct.Struct("ddqd16s")


@dataclass
class Child:
    control: socket.socket
    since: float = NEVER
    lapsed: bool = False


class ForkServer:
    def __init__(self, orders: socket.socket, life_lock: int | None) -> None:
        self.orders = orders
        self.life_lock = life_lock
        self.renewed = self.safe_for = 0.0
        self.runners: dict[int, Child] = {}
        self.wakeup, self.alarm = socket.socketpair()

    def watch(self) -> None:
        processes.adopt_orphans()
        self.alarm.setblocking(False)
        signal.set_wakeup_fd(self.alarm.fileno())
        # A service manager signals every process at once; the Celery worker decides when its jobs end.
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        self.orders.sendall(b"ready")
        try:
            while self._round():
                pass
        finally:
            self._kill(list(self.runners))

    def _deadline(self, child: Child) -> float:
        return self.renewed + self.safe_for + lease.extension(child.since, self.renewed)

    def _round(self) -> bool:
        first = min(map(self._deadline, self.runners.values()), default=NEVER)
        wait = None if first == NEVER else min(max(0.0, first - lease.steady()), LONGEST_WAIT)
        readable = select.select([self.orders, self.wakeup], [], [], wait)[0]
        # Before any order is read: a renewal that comes too late must not save a job that others may have retried.
        now = lease.steady()
        if lapsed := [pid for pid, child in self.runners.items() if now >= self._deadline(child)]:
            for pid in lapsed:
                self.runners[pid].lapsed = True
            self._kill(lapsed)
        if self.wakeup in readable:
            self.wakeup.recv(4096)
            self._reap()
        if self.orders in readable:
            data, descriptors, _, _ = socket.recv_fds(self.orders, ORDER.size, 2)
            if not data:
                return False
            order = Order._make(ORDER.unpack(data))
            self.renewed, self.safe_for = max(self.renewed, order.renewed), order.safe_for
            if order.pid in self.runners:
                self.runners[order.pid].since = order.since
            if descriptors:
                self._fork(*descriptors, mark=order.mark)
        return True

    def _fork(self, descriptor: int, pipe: int, *, mark: bytes) -> None:
        from workers.runtime import runner

        for inherited in (descriptor, pipe):
            os.set_inheritable(inherited, False)
        control = socket.socket(fileno=descriptor)
        try:
            pid = os.fork()
        except OSError:
            # The host is short of memory or of process ids. The jobs that are running must not end for that.
            traceback.print_exc()
            control.close()
            os.close(pipe)
            return
        if pid:
            os.close(pipe)
            self.runners[pid] = Child(control)
            return
        code = 1
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for other in (self.orders, self.wakeup, self.alarm, *(child.control for child in self.runners.values())):
                other.close()
            if self.life_lock is not None:
                os.close(self.life_lock)
            runner.serve(control, pipe, mark)
            code = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)

    def _kill(self, pids: list[int]) -> None:
        # Finding descendants takes a while on a busy host, and no job may go on meanwhile.
        for pid in pids:
            with suppress(OSError):
                os.killpg(pid, signal.SIGSTOP)
        for pid in pids:
            processes.kill_tree(psutil.Process(pid))
        while not self.runners.keys().isdisjoint(pids):
            time.sleep(0.005)
            self._reap()

    def _reap(self) -> None:
        """Report each runner that has ended, once nothing that it started is left."""
        from workers.runtime import messages

        for pid in list(self.runners):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            child = self.runners.pop(pid)
            processes.kill_group(pid)
            while orphans := [found for found in psutil.Process().children() if found.pid not in self.runners]:
                processes.send(orphans, signal.SIGKILL)
                for orphan in orphans:
                    os.waitpid(orphan.pid, 0)
            kind = messages.LAPSED if child.lapsed else messages.EXITED
            with suppress(OSError), child.control:
                child.control.send(messages.NOTE.pack(kind, os.waitstatus_to_exitcode(status)), socket.MSG_DONTWAIT)


def main(descriptor: str, life_lock: str, *modules: str) -> None:
    django.setup()
    for module in ("workers.runtime.runner", "workers.jobs.waits", *modules):
        import_module(module)
    connections.close_all()
    # The garbage collector then leaves these memory pages alone, so runners go on sharing them.
    gc.freeze()
    ForkServer(socket.socket(fileno=int(descriptor)), int(life_lock) if life_lock else None).watch()


if __name__ == "__main__":
    main(*sys.argv[1:])
