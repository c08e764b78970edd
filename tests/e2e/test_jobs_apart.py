"""One job's mess, waiting or company harms no other, in real Celery workers."""

import json
import signal

import pytest

from tests.support.servers import eventually


def started(stack, database, module, **settings):
    """Starts a Celery worker with the handlers of a module of `tests.support`. Gives the site, and its checks."""
    site = stack(database, "redis", ONBEAT_MODULES=f"tests.support.jobs,tests.support.{module}", **settings)
    site.command("setup")
    site.start("worker", "--concurrency", 1)

    def results(*names):
        script = f"import json; from tests.support import {module} as checks"
        return json.loads(site.python(f"{script}; print(json.dumps([getattr(checks, n)() for n in {names!r}]))"))

    return site, results


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb"])
def test_a_jobs_transaction_state_and_leaks_end_with_it(stack, database):
    _, results = started(stack, database, "messy_jobs")
    transactions, state, leaks, logs, waits = results("transactions", "state", "leaks", "step_logs", "waits")
    assert transactions == {"raised": "failed", "returned": "failed", "rows": ["after raised", "after returned"]}
    assert state == {"same process": True, "unchanged": True}
    assert leaks == {"files": "a new process", "threads": "a new process", "memory": "a new process"}
    assert logs == {"a": ["a"] * 20, "b": ["b"] * 20}
    assert waits == [0, 1, 2, 3]


def test_a_jobs_signals_logging_streams_and_limits_end_with_it(stack):
    site, results = started(stack, "sqlite", "messy_jobs")
    names = "messes", "messes_in_batches", "imported_filters", "helpers_logs"
    messes, in_batches, filters, logs = results(*names)
    assert (messes, in_batches, filters) == ([], 0, [True, []])
    assert logs == [*["<queued>\n<in the pool>\n"] * 2, "<in the pool>\n"]
    eventually(lambda: "<between runs>" in site.log)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_jobs_own_thread_gives_the_slot_back_to_wait_and_leaves_no_transaction_open(stack, database):
    _, results = started(stack, database, "threaded_jobs")
    [waited, reason, next_result], reasons = results("own_threads", "thread_transactions")
    assert (waited, next_result) == (1, 2)
    assert ["left a database transaction open" in str(one) for one in (reason, *reasons)] == [True] * 5
    if database == "postgres":
        names = "sessions", "recovering_threads", "connections_of_ended_threads", "innocent_threads"
        sessions, recovered, still_open, [states, rows] = results(*names)
        assert (still_open, *results("sessions_of_shared_runs")) == (1, ["0"] * 3)
        assert sessions == ["0"] * 4 + ["3s"] * 2
        assert recovered == ["failed", "succeeded"]
        assert states == [*["succeeded"] * 8, "failed", "failed", "succeeded"]
        assert rows == [
            "by hand",
            "in a callback",
            "left at work",
            "lent",
            "second run",
            "several calls",
        ]


def test_runs_that_share_a_process_keep_their_own_log_timeout_and_cancellation(stack):
    _, results = started(stack, "postgres", "sharing_jobs", ONBEAT_GRACE="0.5")
    exits, *shared = results("exits", "shared_async", "shared_threads")
    assert exits == ["failed"] * 4
    for found in shared:
        assert found["processes"] == 1 and found["own logs"]
        assert found["endings"] == {
            "timed out": "Timed out after 1 s.",
            "cancelled": "cancelled",
            "others": "succeeded",
        }
        assert found["stubborn"] == ["running beside the others", "failed"]


def test_a_run_is_green_only_if_its_writes_in_a_hand_made_pool_were_committed(stack):
    _, results = started(stack, "postgres", "pooled_jobs")
    shared, unshared, green = results("shared", "unshared", "other_ways")
    assert green == []
    assert shared == [[["failed", "failed"]] * 2, []]
    assert unshared == [["failed", "succeeded", "succeeded"], ["alone commits late", "alone writes"]]


def test_sqlites_write_lock_is_not_left_with_a_hand_made_pool(stack):
    _, results = started(stack, "sqlite", "pooled_jobs")
    assert results("other_ways") == [[]]


def test_a_run_that_is_cancelled_before_its_coroutine_starts_ends_without_starting(stack):
    _, results = started(stack, "postgres", "sharing_jobs")
    assert results("cancelled_before_its_start") == [["succeeded", "cancelled", False, 1]]


def test_a_shared_runner_that_leaks_makes_way_for_another_and_healthy_runs_succeed(stack):
    _, results = started(stack, "postgres", "pooled_jobs")
    healthy, processes, leaks = results("shared_and_healthy", "processes_of_heavy_runs", "leaks")
    assert processes == 1
    assert results("beside_worn_out_runners") == [[0, 0, 2, 3, 2]]
    assert healthy == [["succeeded"] * 2, ["threads commits", "threads joins"]]
    replaced = {what: [False, "succeeded"] for what in ("files", "threads", "memory")}
    assert leaks == {"nothing": [True, "succeeded"], **replaced}


def test_a_workers_connections_do_not_grow_with_its_slots(stack, tmp_path):
    site = stack("postgres", "redis", ONBEAT_MODULES="tests.support.jobs")
    site.command("setup")
    worker = site.start("worker", "--concurrency", 20)
    (started := tmp_path / "started").touch()
    params = {"until": str(tmp_path / "go"), "started": str(started)}
    site.python(f"from schedulers import client; client.trigger_many('hold', [{params}] * 20)")
    # A run that is claimed and has not begun is handed back at a stop.
    eventually(lambda: len(started.read_text().split()) == 20)
    others = "SELECT COUNT(*) AS count FROM pg_stat_activity WHERE datname = current_database()"
    assert site.sql(others)[0]["count"] <= 8
    (tmp_path / "go").touch()
    worker.send_signal(signal.SIGTERM)
    assert (worker.wait(60), len(site.executions(1, "succeeded"))) == (0, 20)
