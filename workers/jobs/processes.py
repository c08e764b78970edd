"""Signalling a process together with everything that it started."""

import ctypes
import fcntl
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
SEES_ORPHANS = sys.platform == "linux"


def adopt_orphans() -> None:
    """On Linux, descendants whose parent dies become this process's children, and so can still be found."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def signal_on_parent_death(number: int) -> None:
    """On Linux, receive this signal when the thread that started this process ends."""
    _prctl(PR_SET_PDEATHSIG, number)


@contextmanager
def tied_to_this_process(pid: int) -> Iterator[None]:
    """On Linux, the system kills that process if this one dies inside the block.

    It uses a pipe that is set to send that process SIGKILL when either end closes. `signal_on_parent_death` must be
    called in the child, which would make `subprocess` copy this whole process. That takes several times as long as a
    short command.
    """
    if sys.platform != "linux":
        yield
        return
    ends = os.pipe()
    try:
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, pid)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
        yield
    finally:
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETFL, 0)
        for end in ends:
            os.close(end)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)


def has_children() -> bool:
    """One system call, where listing descendants reads every process on the host."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def descendants(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.children(recursive=True)
    except psutil.Error:
        return []


def send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def interrupt(process: psutil.Process, *numbers: int) -> None:
    """Send the signals to the process's main thread.

    Linux may otherwise give the second of two signals to another thread, and Python then sleeps through both.
    """
    for number in numbers:
        if sys.platform != "linux":
            send([process], number)
        elif process.is_running():
            ctypes.CDLL(None).tgkill(process.pid, process.pid, int(number))


def kill_tree(leader: psutil.Process) -> None:
    """Kill a session's leader, its descendants, and whatever is left in its process group."""
    if leader.pid != os.getpid():
        # Stop it first, so that it starts nothing new while its descendants are listed.
        send([leader], signal.SIGSTOP)
    send(descendants(leader), signal.SIGKILL)
    kill_group(leader.pid)
    send([leader], signal.SIGKILL)


def kill_group(leader: int) -> None:
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)


def describe_exit(code: int) -> str:
    """An exit status as `subprocess` gives it, in words."""
    return f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
