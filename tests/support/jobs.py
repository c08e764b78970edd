"""Handlers that tests run, in test mode and in real Celery workers."""

import ctypes
import os
import signal
import subprocess
import time
from pathlib import Path

from workers import PermanentError, handler


@handler("noop")
def noop(job):
    pass


@handler("echo")
def echo(job):
    print("printed", job.id)
    job.log.info("logged %s", job.id)
    return job.params


@handler("fail")
def fail(job):
    if job.attempt <= job.params.get("times", 1000):
        raise (PermanentError if job.params.get("permanent") else RuntimeError)("it broke")


@handler("sign-off")
def sign_off(job):
    return job.approval("check", "Go ahead?")["comment"]


@handler("hold")
def hold(job):
    """Runs until the file `until` exists, if one is named."""
    if "started" in job.params:
        with open(job.params["started"], "a") as started:
            started.write(f"{os.getpid()}\n")
    if job.params.get("die"):
        os.kill(os.getpid(), signal.SIGKILL)
    while "until" in job.params and not Path(job.params["until"]).exists() and not job.cancelled:
        time.sleep(0.02)


@handler("wedge")
def wedge(job):
    """Starts a grandchild that leaves the session and ignores SIGTERM, then sticks in C code that holds the GIL."""
    subprocess.run(["setsid", "--fork", "sh", "-c", "trap '' TERM; exec sleep 987"], check=True)
    while True:
        ctypes.PyDLL(None).sleep(1000)


@handler("one-step")
def one_step(job):
    job.step("load", list)


@handler("long-sleep")
def long_sleep(job):
    job.sleep("rest", 3600)


@handler("calls")
def calls(job):
    print("a pass")
    results = [job.call(f"call {n}", name, params) for n, (name, params) in enumerate(job.params["children"])]
    job.sleep("rest", job.params["rest"]) if "rest" in job.params else None
    return results


@handler("traced-call")
def traced_call(job):
    job.output.note_trace(job.params)
    job.call("only", "noop")


@handler("late-call")
def late_call(job):
    job.cancelled.wait()
    job.call("only", "noop")


@handler("map-of-two")
def map_of_two(job):
    return len(job.map("children", "noop", [{}] * 2))
