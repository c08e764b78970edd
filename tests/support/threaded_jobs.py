"""Jobs whose own threads use the database or wait, and the checks that run them in a real installation."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from django.db import connection, connections, transaction

from schedulers import client
from tests.support.checks import ended, result
from workers import handler

pool = ThreadPoolExecutor(1)
may_commit, was_begun, was_written = (threading.Event() for _ in range(3))


@handler
def call_a_procedure(job):
    with connection.cursor() as cursor:
        cursor.execute("SHOW lock_timeout")
        [seen] = cursor.fetchone()
        cursor.callproc("set_config", ["lock_timeout", "7s", False])
    return seen


def set_the_timeout(job):
    def change():
        with connection.cursor() as cursor:
            cursor.execute("SHOW lock_timeout")
            [seen] = cursor.fetchone()
            cursor.execute("SET lock_timeout = '7s'")
        return seen

    return pool.submit(change).result()


set_in_the_pool = handler("set_in_the_pool")(set_the_timeout)
set_beside_others = handler("set_beside_others", per_process=5)(set_the_timeout)
initialised = ThreadPoolExecutor(1, initializer=lambda: connection.cursor().execute("SET lock_timeout = '3s'"))


@handler
def use_an_initialised_pool(job):
    initialised.submit(lambda: connection.cursor().execute("SET work_mem = '8MB'") and None).result()
    return initialised.submit(lambda: connection.cursor().execute("SHOW lock_timeout").fetchone()[0]).result()


def sessions():
    return [result(target) for target in (call_a_procedure, set_in_the_pool, use_an_initialised_pool) for _ in range(2)]


def sessions_of_shared_runs():
    sharing = client.trigger_many(set_beside_others, [{}] * 3)
    return [client.wait(run, 100) for run in sharing]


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
        time.sleep(0.2)
        transaction.commit()

    begun = threading.Event()
    threading.Thread(target=write).start()
    begun.wait()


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
    targets += write_in_a_callback, let_it_commit, commit_by_hand_later, lend_the_connection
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
