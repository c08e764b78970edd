"""Keeps runners from starting, in the way that the file named by TEST_START says."""

import errno
import os
import sys
import time
from pathlib import Path

from celery import signals

SWITCH = Path(os.environ["TEST_START"])


def is_told_to(fault):
    if SWITCH.read_text() != fault:
        return False
    with open(SWITCH.with_suffix(".times"), "a") as times:
        print(time.monotonic(), file=times)
    return True


@signals.worker_process_init.connect
def start(**_):
    if is_told_to("crash"):
        os._exit(3)
    if is_told_to("hang"):
        time.sleep(600)


def refuse_to_fork(event, _):
    if event == "os.fork" and is_told_to("no fork"):
        raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))


sys.addaudithook(refuse_to_fork)
