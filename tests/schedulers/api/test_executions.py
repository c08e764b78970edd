from django.db import connection
from django.test.utils import CaptureQueriesContext

from schedulers.operations import runs
from tests.support.api import client_for
from workers import handler


@handler("two-steps")
def two_steps(job):
    for name in ("fetch", "load"):
        with job.step(name):
            print(f"in {name}")


def ids(response):
    return [row["id"] for row in response.json()["results"]]


def test_a_failure_shows_each_attempt_and_becomes_a_dead_letter(api, sim, make):
    scheduler = make("fail", max_retries=1, params={"x": 1})
    run = runs.run(scheduler)
    sim.advance(31)
    shown = api.get(f"/executions/{run.pk}").json()
    assert [(attempt["number"], attempt["ending"]) for attempt in shown["attempts"]] == [(1, "failed"), (2, "failed")]
    assert "RuntimeError: it broke" in shown["attempts"][1]["traceback"]
    assert (shown["cause"], shown["inputs"], shown["progress"]) == ("manual", None, None)
    assert not {"claim", "lease_id"} & shown.keys()
    [letter] = api.get(f"/dead-letters?scheduler_id={scheduler.pk}").json()["results"]
    assert (letter["payload"]["params"], letter["retry_count"]) == ({"x": 1}, 1)
    assert "it broke" in letter["failed_reason"]


def test_a_dead_letter_is_retried_with_corrections_or_dismissed(api, sim, make):
    mended, dropped = (runs.run(make("fail", max_retries=0)).pk for _ in range(2))
    sim.run()
    operator = client_for("operator")
    assert operator.post(f"/executions/{mended}/retry", {"params": {"times": 0}}).status_code == 403
    assert api.post(f"/executions/{mended}/retry", {"params": {"times": 0}}).json()["state"] == "pending"
    assert operator.post(f"/executions/{dropped}/dismiss").json()["state"] == "failed"
    sim.run()
    assert ids(api.get("/dead-letters")) == []
    assert ids(api.get("/executions?state=succeeded")) == [mended]
    refused = api.post(f"/executions/{mended}/retry")
    assert (refused.status_code, "succeeded" in refused.json()["detail"]) == (409, True)


def test_a_waiting_run_is_cancelled_once(api, make):
    run = runs.run(make())
    assert api.post(f"/executions/{run.pk}/cancel").json()["cancel_reason"] == "Cancelled by superuser."
    assert api.post(f"/executions/{run.pk}/cancel").status_code == 409


def test_steps_are_shown_each_with_its_own_log(api, sim, make):
    run = runs.run(make("two-steps"))
    sim.run()
    steps = api.get(f"/executions/{run.pk}").json()["steps"]
    assert [(step["name"], step["state"]) for step in steps] == [("fetch", "succeeded"), ("load", "succeeded")]
    assert "in fetch" in api.get(f"/executions/{run.pk}/logs").json()["text"]
    only = api.get(f"/executions/{run.pk}/logs?step=load").json()["text"]
    assert ("in load" in only, "in fetch" in only, "dropped" in only) == (True, False, False)


def test_lists_are_newest_first_and_filtered_by_scheduler_and_state(api, sim, make):
    one, other = make(overlap="allow"), make()
    done = [runs.run(scheduler).pk for scheduler in (one, other, one)]
    sim.advance(60)
    running, waiting, later = runs.run(one), runs.run(one), runs.run(one, {"at": "2031-01-01T00:00:00Z"})
    sim.claim()
    first = api.get(f"/executions?scheduler_id={one.pk}&limit=4")
    assert ids(first) + ids(api.get(first.json()["next"])) == [later.pk, waiting.pk, running.pk, done[2], done[0]]
    assert ids(api.get("/executions?state=pending")) == [later.pk, waiting.pk]
    assert ids(api.get("/executions?state=running")) == [running.pk]


def test_history_outlives_its_scheduler(api, sim, make):
    scheduler = make()
    run = runs.run(scheduler)
    api.delete(f"/schedulers/{scheduler.pk}")
    [shown] = api.get(f"/executions?scheduler_id={scheduler.pk}").json()["results"]
    assert (shown["id"], shown["state"]) == (run.pk, "cancelled")


def test_a_page_takes_two_queries_however_long(api, sim, make):
    runs.run_many(make("fail", max_retries=0, overlap="allow"), [{}] * 10)
    sim.run()
    api.get("/executions")
    for path in ("/executions", "/dead-letters", "/audit", "/tokens"):
        with CaptureQueriesContext(connection) as seen:
            assert api.get(path).json()["results"]
        assert len(seen) == 2
