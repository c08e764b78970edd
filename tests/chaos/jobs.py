"""The harness's handlers. Each notes what it really does in a file that onbeat knows nothing about."""

import asyncio
import json
import os
import random
import signal
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from django.db import connection, transaction

from schedulers import client
from workers import PermanentError, handler

CHILDREN = 3


@cache
def ledger():
    return os.open(os.environ["CHAOS_LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(job, event):
    # The steady clock is the machine's own, whatever time of day this process believes in.
    os.write(ledger(), f"{job.id} {job.attempt} {event} {time.monotonic()}\n".encode())


def pin(folder, execution_id, attempt):
    """A file that keeps an attempt of a slow job running for as long as it exists. The job writes to it meanwhile."""
    return Path(folder, f"pin-{execution_id}-{attempt}")


def is_pinned(job):
    folder = Path(os.environ["CHAOS_LEDGER"]).parent
    with suppress(FileNotFoundError), pin(folder, job.id, job.attempt).open("r+") as file:
        return file.write("alive")
    return False


def work(job, seconds=0.0):
    note(job, "start")
    until = time.monotonic() + seconds
    while seconds and (is_pinned(job) or time.monotonic() < until):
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


@handler("chaos-leaky")
def leaky(job):
    """It leaves files open, and every other time a transaction too."""
    for _ in range(100):
        os.open(os.devnull, os.O_RDONLY)
    if job.id % 2:
        connection.cursor().execute("BEGIN")
        raise PermanentError("bad luck")
    return work(job)


@handler("chaos-sender")
def sender(job):
    """Its event is also the proof that its writes were committed."""
    with transaction.atomic():
        client.send_event("sent", job.id, idempotency_key=str(job.id))
        return work(job, job.params["seconds"])


def step(job, name):
    return job.step(name, lambda: note(job, f"step:{name}") or time.sleep(0.1))


@handler("chaos-steps")
def steps(job):
    step(job, "first")
    step(job, "second")
    return work(job)


@handler("chaos-pipeline")
def pipeline(job):
    step(job, "first")
    job.map("each", "child", [{"parent": job.id}] * CHILDREN, concurrency=2)
    job.sleep("rest", 0.5)
    job.wait_for("heard", "child ended", match={"parent": job.id})
    step(job, "second")
    return work(job)


@handler("chaos-caller")
def caller(job):
    """Its children are quick enough for short waits."""
    for number in range(CHILDREN):
        job.call(f"call {number}", "quick child")
    return work(job)


@handler("chaos-child")
def child(job):
    client.send_event("child ended", job.params)
    return work(job, 0.1)


@handler("chaos-feeder")
def feeder(job):
    for name in ("keyed", "shared", "rated"):
        client.trigger_many(name, [{"tenant": tenant, "seconds": 0.3} for tenant in "aaaab"])
    return work(job)


@handler("chaos-shared", per_process=20)
async def shared(job):
    note(job, "start")
    for _ in range(6):
        await asyncio.sleep(0.05)
        note(job, "alive")
    note(job, "end")
    return job.attempt


def create_schedulers(path):
    """All start together. Prints the id and the first slot of each that has a schedule."""
    from schedulers.operations import schedules

    timed, others = json.loads(Path(path).read_text())
    with transaction.atomic():
        made = schedules.create_many(timed)
        for fields in others:
            for condition in fields.get("triggers", ()):
                if "scheduler_id" in condition:
                    condition["scheduler_id"] = schedules.get(condition["scheduler_id"]).pk
            schedules.create(fields)
    print(json.dumps([(scheduler.pk, scheduler.next_run_at.timestamp()) for scheduler in made]))
