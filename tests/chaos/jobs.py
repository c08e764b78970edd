"""The harness's handlers. Each notes what it really does in a file that onbeat knows nothing about."""

import os
import random
import signal
import time
from functools import cache

from workers import handler


@cache
def ledger():
    return os.open(os.environ["CHAOS_LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(job, event):
    # The steady clock is the machine's own, whatever time of day this process believes in.
    os.write(ledger(), f"{job.id} {job.attempt} {event} {time.monotonic()}\n".encode())


def work(job, seconds=0.0):
    note(job, "start")
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        time.sleep(0.05)
        note(job, "alive")
    note(job, "end")
    return job.attempt


@handler("chaos-quick")
def quick(job):
    return work(job)


@handler("chaos-slow")
def slow(job):
    return work(job, job.params["seconds"])


@handler("chaos-flaky")
def flaky(job):
    luck = random.Random(f"{job.id}/{job.attempt}").random()
    if luck > 0.4:
        return work(job)
    note(job, "start")
    if luck < 0.05:
        os.kill(os.getpid(), signal.SIGKILL)
    raise RuntimeError("bad luck")
