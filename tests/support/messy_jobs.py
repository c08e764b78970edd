"""Jobs that leave a mess or share a process, and the checks that run them in a real installation."""

import asyncio
import decimal
import io
import json
import logging.config
import logging.handlers
import os
import queue
import random
import re
import resource
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial

from django.db import connection, connections, transaction
from django.utils import timezone, translation

from schedulers import client
from workers import handler

kept = []
pool = ThreadPoolExecutor(1)
may_commit, was_begun, was_written = (threading.Event() for _ in range(3))
FIRST_NUMBER = random.Random(0).random()


def report(names):
    print(json.dumps([globals()[name]() for name in names]))


def ended(run):
    with suppress(client.RunFailed):
        client.wait(run, 100)
    return client.get_execution(run)


def result(target, **params):
    return client.wait(client.trigger(target, params), 100)


def log_of(run, step=None):
    from schedulers.operations import history

    return history.log_text(run, step)


@handler(max_retries=0)
def write(job):
    from django.contrib.auth.models import Group

    if job.params.get("begin"):
        connection.cursor().execute("BEGIN")
    Group.objects.create(name=job.params["name"])
    if job.params.get("begin") == "raised":
        raise RuntimeError("It broke.")


def transactions():
    from django.contrib.auth.models import Group

    found = {}
    for how in ("raised", "returned"):
        found[how] = ended(client.trigger(write, {"name": f"after nothing, {how}", "begin": how})).state
        result(write, name=f"after {how}")
    return found | {"rows": sorted(Group.objects.filter(name__startswith="after").values_list("name", flat=True))}


@handler
def look(job):
    seen = [timezone.get_current_timezone_name(), translation.get_language(), os.getcwd(), os.environ.get("LEFT")]
    seen.append(decimal.getcontext().prec)
    if job.params.get("change"):
        timezone.activate("Asia/Tokyo")
        translation.activate("de")
        os.chdir("/")
        os.environ["LEFT"] = "behind"
        decimal.getcontext().prec = 3
    return os.getpid(), seen


def state():
    first, second = result(look, change=True), result(look)
    return {"same process": first[0] == second[0], "unchanged": first[1] == second[1]}


MESSES = {
    "signals": lambda: [signal.signal(signal.SIGCHLD, signal.SIG_IGN), signal.signal(signal.SIGPIPE, signal.SIG_DFL)],
    "mask": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2]),
    "own log": lambda: logging.basicConfig(filename=os.devnull, force=True),
    "log settings": lambda: logging.config.dictConfig({"version": 1, "root": {"level": "ERROR"}}),
    "job's log": lambda: logging.getLogger("onbeat_job").addHandler(logging.StreamHandler()),
    "detached": lambda: setattr(sys, "stdout", io.TextIOWrapper(sys.stdout.detach(), "ascii")),
    "silenced": lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 1),
    "seed": lambda: random.seed(0),
    "state of random": lambda: random.setstate(random.Random(0).getstate()),
    "warnings": lambda: warnings.simplefilter("error"),
    "repeated filter": lambda: warnings.filterwarnings("ignore", category=ResourceWarning),
    "stop signal": lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL),
    "nice": lambda: os.nice(1),
    "limit": lambda: resource.setrlimit(resource.RLIMIT_CPU, (1000, 1000)),
}


@handler(max_retries=0)
def use_the_process(job):
    job.log.info("<job>")
    logging.getLogger(__name__).info("<module>")
    print("<printed>")
    code = subprocess.run("echo '<child>'; exit 3", shell=True).returncode
    seen = [code, signal.getsignal(signal.SIGPIPE), [*signal.pthread_sigmask(signal.SIG_BLOCK, [])]]
    seen += [os.nice(0), resource.getrlimit(resource.RLIMIT_CPU), random.random() == random.Random(0).random()]
    seen += [repr(warnings.filters), signal.getsignal(signal.SIGTERM) == signal.SIG_DFL]
    MESSES.get(job.params["mess"], list)()
    return seen


def messes():
    """Those that reach the next job."""

    def seen(mess):
        run = ended(client.trigger(use_the_process, {"mess": mess}))
        return run.result, re.findall(r"<\w+>", log_of(run))

    return [mess for mess in MESSES if seen(mess) != seen(None)]


@handler
def seed_quickly(job):
    seen = random.random() == FIRST_NUMBER or signal.getsignal(signal.SIGPIPE) == signal.SIG_DFL
    random.seed(0)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return seen


def messes_in_batches():
    """How many runs of a quick handler met the mess of the one before."""
    result(seed_quickly)
    return sum(client.wait(run, 100) for run in client.trigger_many(seed_quickly, [{}] * 200))


@handler
def talk_later(job):
    threading.Timer(0.2, print, ["<between runs>"]).start()
    return os.getpid()


@cache
def queued_log():
    logger, records = logging.Logger("queued"), queue.Queue()
    logger.addHandler(logging.handlers.QueueHandler(records))
    logging.handlers.QueueListener(records, logging.StreamHandler(sys.stdout)).start()
    return logger, records


def log_through_a_helper(job):
    logger, records = queued_log()
    logger.error("<queued>")
    records.join()
    pool.submit(print, "<in the pool>").result()


SHARING_A_HELPER = [handler(f"helped {n}")(log_through_a_helper) for n in range(2)]


@handler(per_process=5)
def print_in_a_pool(job):
    pool.submit(print, "<in the pool>").result()


def helpers_logs():
    logs = [log_of(ended(client.trigger(target))) for target in (*SHARING_A_HELPER, print_in_a_pool)]
    result(talk_later)
    return logs


@handler
def import_lazily(job):
    from tests.support import strict_library

    warnings.simplefilter("ignore", FutureWarning) if job.params["first"] else None
    return strict_library.is_strict(), [one[0] for one in warnings.filters if one[2] in (FutureWarning, BytesWarning)]


def imported_filters():
    result(import_lazily, first=True)
    return result(import_lazily, first=False)


@handler
def call_a_procedure(job):
    with connection.cursor() as cursor:
        cursor.execute("SHOW lock_timeout")
        [seen] = cursor.fetchone()
        cursor.callproc("set_config", ["lock_timeout", "7s", False])
    return seen


@handler
def set_in_the_pool(job):
    def change():
        with connection.cursor() as cursor:
            cursor.execute("SHOW lock_timeout")
            [seen] = cursor.fetchone()
            cursor.execute("SET lock_timeout = '7s'")
        return seen

    return pool.submit(change).result()


initialised = ThreadPoolExecutor(1, initializer=lambda: connection.cursor().execute("SET lock_timeout = '3s'"))


@handler
def use_an_initialised_pool(job):
    initialised.submit(lambda: connection.cursor().execute("SET work_mem = '8MB'") and None).result()
    return initialised.submit(lambda: connection.cursor().execute("SHOW lock_timeout").fetchone()[0]).result()


def sessions():
    return [result(target) for target in (call_a_procedure, set_in_the_pool, use_an_initialised_pool) for _ in range(2)]


@handler
def leak(job):
    match job.params.get("what"):
        case "files":
            kept.extend(os.open(os.devnull, os.O_RDONLY) for _ in range(300))
        case "threads":
            for _ in range(70):
                threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
        case "memory":
            kept.append(b"x" * 300 * 2**20)
    return os.getpid()


def leaks():
    result(leak)
    replaced = {what: result(leak, what=what) != result(leak) for what in ("files", "threads", "memory")}
    return {what: "a new process" if is_new else "the same" for what, is_new in replaced.items()}


@handler
def side_by_side(job):
    both = threading.Barrier(2)

    def talk(name):
        for _ in range(20):
            both.wait()
            print(name)

    job.parallel([partial(job.step, name, partial(talk, name)) for name in "ab"])


def step_logs():
    run = ended(client.trigger(side_by_side))
    return {name: log_of(run, name).split() for name in "ab"}


@handler
def waiting_parent(job):
    return client.wait(client.trigger("echo", job.params))["n"]


def waits():
    return [client.wait(run, 100) for run in client.trigger_many(waiting_parent, [{"n": n} for n in range(4)])]


def begin():
    connection.cursor().execute("BEGIN")
    connection.cursor().execute("INSERT INTO auth_group (name) VALUES ('never committed')")


@handler(max_retries=0)
def in_its_own_thread(job):
    def wait():
        return client.wait(client.trigger("echo", {"n": 1}), 20)["n"]

    with ThreadPoolExecutor(1) as own_pool:
        return own_pool.submit(wait if job.params["waits"] else begin).result()


@handler(max_retries=0)
def in_a_lasting_pool(job):
    pool.submit(begin).result()


@handler(max_retries=0)
def commit_over_several_calls(job):
    for statement in ("BEGIN", "INSERT INTO auth_group (name) VALUES ('several calls')", "COMMIT"):
        pool.submit(lambda sql: connection.cursor().execute(sql) and None, statement).result()


@handler(max_retries=0)
def leave_a_call_at_work(job):
    """Its transaction is still open as this run and the next end."""

    def write():
        with transaction.atomic():
            connection.cursor().execute("INSERT INTO auth_group (name) VALUES ('left at work')")
            begun.set()
            may_commit.wait()

    begun = threading.Event()
    pool.submit(write)
    begun.wait()


@handler(max_retries=0)
def let_it_commit(job):
    may_commit.set()
    pool.submit(dict).result()


@handler(per_process=5, max_retries=0)
def share_the_pool(job):
    """The first run abandons a transaction, and lasts until the second has written on the same thread."""
    if job.params["first"]:
        pool.submit(begin).exception()
        was_begun.set()
        was_written.wait()
    else:
        was_begun.wait()
        pool.submit(lambda: connection.cursor().execute("INSERT INTO auth_group (name) VALUES ('second run')")).result()
        was_written.set()


@handler(max_retries=0)
def write_in_a_callback(job):
    """The pool's thread is in the callback's transaction as the run ends."""

    def write(_):
        with transaction.atomic():
            connection.cursor().execute("INSERT INTO auth_group (name) VALUES ('in a callback')")
            begun.set()
            may_commit.wait()

    may_commit.clear()
    has_callback, begun = threading.Event(), threading.Event()
    pool.submit(has_callback.wait).add_done_callback(write)
    has_callback.set()
    begun.wait()


@handler(max_retries=0)
def lose_the_pools_connection(job):
    query = "SELECT pg_terminate_backend(pg_backend_pid())" if job.params["drop"] else "SELECT 1"
    pool.submit(lambda: connection.cursor().execute(query) and None).result()


@handler(max_retries=0)
def commit_by_hand_later(job):
    def write():
        transaction.set_autocommit(False)
        connection.cursor().execute("INSERT INTO auth_group (name) VALUES ('by hand')")
        begun.set()
        may_commit.wait()
        transaction.commit()

    may_commit.clear()
    begun = threading.Event()
    kept.append(thread := threading.Thread(target=write))
    thread.start()
    begun.wait()


@handler(max_retries=0)
def await_that_commit(job):
    may_commit.set()
    kept.pop().join()


@handler(max_retries=0)
def lend_the_connection(job):
    lent = connections["default"]
    lent.inc_thread_sharing()
    with (
        transaction.atomic(),
        ThreadPoolExecutor(1, initializer=connections.__setitem__, initargs=["default", lent]) as own,
    ):
        own.submit(
            lambda: connection.cursor().execute("INSERT INTO auth_group (name) VALUES ('lent')") and None
        ).result()
    lent.dec_thread_sharing()


@handler(per_process=5, max_retries=0)
def go_on_after_a_rollback(job):
    pool.submit(begin).result()
    pool.submit(lambda: connection.cursor().execute("INSERT INTO auth_group (name) VALUES ('half')") and None).result()


@handler(per_process=5)
def use_many_pools(job):
    def look():
        seen.append(connections["default"])
        connection.ensure_connection()

    seen = []
    for _ in range(5):
        with ThreadPoolExecutor(1) as own:
            own.submit(look).result()
    return sum(one.connection is not None for one in seen)


def recovering_threads():
    return [ended(client.trigger(lose_the_pools_connection, {"drop": drop})).state for drop in (True, False)]


def connections_of_ended_threads():
    return result(use_many_pools)


def innocent_threads():
    from django.contrib.auth.models import Group

    targets = commit_over_several_calls, leave_a_call_at_work, "noop", let_it_commit
    targets += write_in_a_callback, let_it_commit, commit_by_hand_later, await_that_commit, lend_the_connection
    targets += (go_on_after_a_rollback,)
    runs = [ended(client.trigger(target)) for target in targets]
    runs += map(ended, client.trigger_many(share_the_pool, [{"first": True}, {"first": False}]))
    rows = Group.objects.exclude(name__in=["viewer", "operator", "editor"])
    return [run.state for run in runs], sorted(rows.values_list("name", flat=True))


def begin_in_a_thread():
    with ThreadPoolExecutor(1) as own_pool:
        own_pool.submit(begin).result()


@handler(per_process=5, max_retries=0)
def shared_with_a_thread(job):
    begin_in_a_thread()


@handler(per_process=5, max_retries=0)
async def async_with_a_thread(job):
    await asyncio.to_thread(begin) if job.params["in the loop's pool"] else begin_in_a_thread()


def thread_transactions():
    asked = [(in_a_lasting_pool, {}), (shared_with_a_thread, {})]
    asked += [(async_with_a_thread, {"in the loop's pool": is_pooled}) for is_pooled in (True, False)]
    return [ended(client.trigger(*request)).failed_reason for request in asked]


@handler(max_retries=0)
def leave_a_waiting_thread(job):
    later = client.schedule_job("echo", timedelta(days=1), {})
    threading.Thread(target=client.wait, args=[later], daemon=True).start()
    time.sleep(0.5)


def own_threads():
    runs = [ended(client.trigger(in_its_own_thread, {"waits": waits})) for waits in (True, False)]
    result(leave_a_waiting_thread)
    return [runs[0].result, runs[1].failed_reason, result("echo", n=2)["n"]]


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
