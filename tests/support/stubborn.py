"""Jobs of each kind for real Celery workers: ones that resist being stopped, and ones that need a process."""

import asyncio
import ctypes
import multiprocessing
import os
import subprocess
import time

from celery import shared_task
from celery.exceptions import SoftTimeLimitExceeded

from workers import handler


def script(number):
    """Ignores SIGTERM, as does a grandchild in a session of its own. Both show as `sleep NUMBER`."""
    return f"trap '' TERM; setsid --fork sleep {number}; echo stuck; exec sleep {number}"


def stick(number):
    subprocess.Popen(["sh", "-c", script(number)])
    while True:
        ctypes.PyDLL(None).sleep(1000)


handler("stuck")(lambda job: stick(job.params["number"]))
handler("stuck-isolated", isolated=True)(lambda job: stick(job.params["number"]))


@handler("stuck-async")
async def stuck_async(job):
    stick(job.params["number"])


@shared_task(name="stuck")
def stuck_task(number):
    stick(number)


@handler("tidy")
def tidy(job):
    job.progress(1, 2)
    print("waiting")
    job.cancelled.wait()
    print("tidied up")


@handler("tidy-async")
async def tidy_async(job):
    try:
        with job.step("wait"):
            print("waiting")
            await asyncio.sleep(1000)
    finally:
        print("tidied up")


@shared_task(name="tidy")
def tidy_task():
    try:
        print("waiting")
        time.sleep(1000)
    except SoftTimeLimitExceeded:
        print("tidied up")


def square(number):
    return number**2


@handler("pool", isolated=True)
def pool(job):
    with multiprocessing.Pool(2) as processes:
        return {"squares": processes.map(square, [1, 2, 3]), "pid": os.getpid()}
