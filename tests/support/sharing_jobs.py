"""Jobs that share a process, and the checks that run them in a real installation."""

import asyncio
import os
import time
from contextlib import suppress
from functools import partial

from schedulers import client
from tests.support.checks import ended, log_of
from tests.support.servers import eventually
from workers import handler


@handler(per_process=50, max_retries=0)
async def in_a_task(job):
    print("I am", job.id)
    while job.params.get("stubborn"):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0.02)
    while not os.path.exists(job.params["until"]):
        await asyncio.sleep(0.02)
    return os.getpid()


@handler(per_process=50, max_retries=0)
def in_a_thread(job):
    print("I am", job.id)
    while job.params.get("stubborn") or not (os.path.exists(job.params["until"]) or job.cancelled):
        time.sleep(0.02)
    return os.getpid()


def shared(target):
    gate = {"until": f"{target.name}.go"}
    impatient = client.create_schedule(f"impatient {target.name}", handler=target, timeout=1)
    cancelled, *others = client.trigger_many(target, [gate] * 20)
    timed_out = ended(client.trigger(impatient, gate))
    stubborn = client.trigger(impatient, gate | {"stubborn": True})
    client.cancel(cancelled)
    cancelled = ended(cancelled)
    # Past its timeout and its grace period.
    time.sleep(2)
    meanwhile = f"{client.get_execution(stubborn).state} beside the others"
    open(gate["until"], "w").close()
    others = [ended(run) for run in others]
    [state] = {run.state for run in others}
    return {
        "processes": len({run.result for run in others}),
        "own logs": all(log_of(run) == f"I am {run.pk}\n" for run in others),
        "endings": {"timed out": timed_out.failed_reason, "cancelled": cancelled.state, "others": state},
        "stubborn": [meanwhile, ended(stubborn).state],
    }


async def exit_in_a_subtask(job):
    async def leave():
        raise SystemExit(3)

    await asyncio.gather(leave())


EXITING = [handler(f"exiting {size}", per_process=size, max_retries=0)(exit_in_a_subtask) for size in (None, 5)]


def exits():
    return [ended(client.trigger(target)).state for target in EXITING * 2]


shared_async, shared_threads = partial(shared, in_a_task), partial(shared, in_a_thread)


@handler(per_process=5, max_retries=0)
async def block_the_loop(job):
    open(job.params["mark"], "w").close()
    while not os.path.exists(job.params["until"]):
        time.sleep(0.02)


def cancelled_before_its_start():
    blocking = client.trigger(block_the_loop, {"mark": "blocked", "until": "unblock"})
    eventually(lambda: os.path.exists("blocked"))
    late = client.trigger(block_the_loop, {"mark": "began", "until": "unblock"})
    eventually(lambda: client.get_execution(late).state == "running")
    client.cancel(late)
    # The Celery worker looks for cancellations twice a second.
    time.sleep(1.5)
    open("unblock", "w").close()
    return [ended(blocking).state, ended(late).state, os.path.exists("began"), log_of(late).count("told to stop")]
