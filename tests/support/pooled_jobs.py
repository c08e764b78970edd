"""Jobs that use a pool which is no `ThreadPoolExecutor`, or leak in a shared runner, and the checks that run them."""

import asyncio
import multiprocessing.pool
import os
import threading
import time
from functools import cache

from asgiref.sync import sync_to_async
from django.db import connection, transaction

from schedulers import client
from tests.support.checks import ended, result
from tests.support.servers import eventually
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


@cache
def background_loop():
    threading.Thread(target=(loop := asyncio.new_event_loop()).run_forever, daemon=True).start()
    return loop


@handler(max_retries=0)
def abandon(job):
    match job.params["how"]:
        case "nothing yet":
            pool()
            background_loop()
        case "busy":
            in_the_pool("BEGIN")
            pool().apply_async(lambda: connection.cursor().execute("SELECT pg_sleep(0.5)") and None)
            time.sleep(0.1)
        case "immediate":
            in_the_pool("BEGIN IMMEDIATE")
        case "autocommit":
            pool().apply(transaction.set_autocommit, [False])
            insert("autocommit")
        case "closed":
            in_the_pool("BEGIN")
            pool().close()
            pool().join()
            pool.cache_clear()
        case "loop":
            begin = sync_to_async(lambda: connection.cursor().execute("BEGIN") and None)
            asyncio.run_coroutine_threadsafe(begin(), background_loop()).result()


def other_ways():
    """Those whose run succeeds, when an earlier run has started the thread."""

    def state(how):
        result(abandon, how="nothing yet")
        return ended(client.trigger(abandon, {"how": how})).state

    ways = ["immediate"] if connection.vendor == "sqlite" else ["busy", "autocommit", "closed", "loop"]
    return [how for how in ways if state(how) != "failed"]


def shared():
    return [states("threads", "abandons", "joins"), states("tasks", "abandons", "joins")], rows()


def shared_and_healthy():
    return states("threads", "commits", "joins"), rows()


@handler(per_process=500, max_retries=0)
def leak_in_company(job):
    match job.params["what"]:
        case "stay":
            while not os.path.exists(job.params["until"]):
                time.sleep(0.02)
        case "wait":
            eventually(lambda: os.path.exists(job.params["until"]))
            client.wait(job.params["run"])
        case "files":
            kept.extend(os.open(os.devnull, os.O_RDONLY) for _ in range(300))
        case "threads":
            for _ in range(100):
                threading.Thread(target=may_end.wait, daemon=True).start()
        case "working":
            # Much at once, but no more than its runs account for, and all given back.
            held = [os.open(os.devnull, os.O_RDONLY) for _ in range(4)], b"x" * 2**20
            time.sleep(1)
            list(map(os.close, held[0]))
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


def processes_of_heavy_runs():
    asked = [{"what": "working"}] * 300 + [{"what": "nothing"}]
    staying = client.trigger(leak_in_company, {"what": "stay", "until": "heavy.go"})
    found = {client.wait(run, 100) for run in client.trigger_many(leak_in_company, asked)}
    found.add(result(leak_in_company, what="nothing"))
    open("heavy.go", "w").close()
    return len(found | {client.wait(staying, 100)})


def beside_worn_out_runners():
    """With one slot: a wait ends in a runner that was replaced, and a second is replaced once the first has ended."""
    done = ended(client.trigger(leak_in_company, {"what": "nothing"}))
    waiting = client.trigger(leak_in_company, {"what": "wait", "until": "wait.go", "run": done.pk})
    first = result(leak_in_company, what="files")
    staying = client.trigger(leak_in_company, {"what": "stay", "until": "second.go"})
    second = result(leak_in_company, what="files")
    open("wait.go", "w").close()
    processes = [first, client.wait(waiting, 60), second, result(leak_in_company, what="nothing")]
    open("second.go", "w").close()
    return [processes.index(one) for one in (*processes, client.wait(staying, 60))]
