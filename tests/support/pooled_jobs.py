"""Jobs that use a pool which is no `ThreadPoolExecutor`, or leak in a shared runner, and the checks that run them."""

import asyncio
import multiprocessing.pool
import os
import threading
import time
from functools import cache

from django.db import connection

from schedulers import client
from tests.support.checks import ended, result
from workers import handler
from workers.runtime.own_threads import COMMIT_SECONDS

kept = []
was_begun, was_written, may_end = (threading.Event() for _ in range(3))


@cache
def pool():
    return multiprocessing.pool.ThreadPool(1)


def in_the_pool(sql):
    pool().apply(lambda: connection.cursor().execute(sql) and None)


def insert(name):
    in_the_pool(f"INSERT INTO auth_group (name) VALUES ('row: {name}')")


def rows():
    from django.contrib.auth.models import Group

    return sorted(name[5:] for name in Group.objects.filter(name__startswith="row").values_list("name", flat=True))


def use_the_pool(job):
    name = f"{job.params['kind']} {(part := job.params['part'])}"
    if part in ("abandons", "commits", "commits late"):
        in_the_pool("BEGIN")
    if part == "joins":
        was_begun.wait()
    insert(name)
    was_written.set() if part == "joins" else was_begun.set()
    if job.params.get("has company") and part != "joins":
        was_written.wait()
    if part == "commits":
        time.sleep(COMMIT_SECONDS + 0.3)
        in_the_pool("COMMIT")
    if part == "commits late":
        threading.Timer(0.2, in_the_pool, ["COMMIT"]).start()


async def use_the_pool_from_a_task(job):
    await asyncio.to_thread(use_the_pool, job)


KINDS = {
    "alone": handler("alone", max_retries=0)(use_the_pool),
    "threads": handler("threads", per_process=5, max_retries=0)(use_the_pool),
    "tasks": handler("tasks", per_process=5, max_retries=0)(use_the_pool_from_a_task),
}


def states(kind, *parts):
    asked = [{"kind": kind, "part": part, "has company": len(parts) > 1} for part in parts]
    return [ended(run).state for run in client.trigger_many(KINDS[kind], asked)]


def unshared():
    return [states("alone", part)[0] for part in ("abandons", "writes", "commits late")], rows()


def shared():
    return [states("threads", "abandons", "joins"), states("tasks", "abandons", "joins")], rows()


def shared_and_healthy():
    return states("threads", "commits", "joins"), rows()


@handler(per_process=5, max_retries=0)
def leak_in_company(job):
    match job.params["what"]:
        case "stay":
            while not os.path.exists(job.params["until"]):
                time.sleep(0.02)
        case "files":
            kept.extend(os.open(os.devnull, os.O_RDONLY) for _ in range(300))
        case "threads":
            for _ in range(100):
                threading.Thread(target=may_end.wait, daemon=True).start()
        case "memory":
            kept.append(b"x" * 300 * 2**20)
    return os.getpid()


def leaks():
    """For each leak: whether the next run had the same process, and how a run that was there all along ended."""
    found = {}
    for what in ("nothing", "files", "threads", "memory"):
        staying = client.trigger(leak_in_company, {"what": "stay", "until": f"{what}.go"})
        result(leak_in_company, what="nothing")
        is_same = result(leak_in_company, what=what) == result(leak_in_company, what="nothing")
        open(f"{what}.go", "w").close()
        found[what] = [is_same, ended(staying).state]
    return found
