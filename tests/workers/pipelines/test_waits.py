import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from schedulers import client, stats, why
from schedulers.models import AuditEntry, Event
from schedulers.pipelines import awaited, suspending
from tests.support.api import client_for
from tests.support.pipelines import now, started, states
from tests.support.pruning import prune
from workers import Rejected, handler


@pytest.mark.parametrize("until", [30 * 86400, timedelta(days=30), datetime(2030, 2, 6, 7, 59, 30, tzinfo=UTC)])
def test_a_sleep_ends_on_time_and_is_neither_late_nor_stuck(sim, until):
    run = started(sim, handler("sleeper")(lambda job: job.sleep("month", until)))
    sim.advance(timedelta(days=30, seconds=-1))
    assert now(run).state == "suspended" and "2030-02-06 07:59:30" in why.explain("sleeper").findings[-2].cause
    assert {trouble.code for trouble in stats.trouble()} == {"beat_silent"}
    sim.advance(1)
    assert (now(run).state, now(run).attempt, now(run).started_at) == ("succeeded", 1, run.started_at)


def test_finished_steps_run_once_and_a_deploy_may_add_and_drop_steps(sim):
    done = []

    def version(*names):
        def body(job):
            for name in names:
                job.sleep(name, 10) if name == "rest" else job.step(name, lambda name=name: done.append(name))

        return handler("changing")(body)

    run = started(sim, version("a", "b", "rest", "c"))
    version("new", "b", "rest", "c")
    client.wait(run)
    assert done == ["a", "b", "new", "c"]


def test_a_step_that_raised_raises_the_same_again_on_a_resume(sim):
    calls = []

    def risky():
        calls.append(1)
        raise KeyError("absent")

    @handler
    def careful(job):
        try:
            job.step("risky", risky)
        except KeyError as error:
            job.sleep("rest", 1)
            return error.args

    assert (client.wait(client.trigger(careful)), calls) == (["absent"], [1])


def in_a_step(job):
    job.step("outer", lambda: job.sleep("inner", 1))


def in_a_transaction(job):
    with transaction.atomic():
        job.sleep("inner", 1)


def after_a_block(job):
    with job.step("block"):
        pass
    job.sleep("inner", 1)


def twice(job):
    job.step("same", list)
    job.sleep("same", 1)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (in_a_step, "inside the step 'outer'"),
        (in_a_transaction, "inside a transaction"),
        (after_a_block, "would run again"),
        (twice, "a name of its own"),
        (lambda job: job.sleep("naive", datetime(2031, 1, 1)), "needs a time zone"),
        (lambda job: job.sleep("negative", -1), "from 0 seconds"),
        (lambda job: job.approval("ask", "Go?", group="absent"), "no group 'absent'"),
    ],
)
def test_a_trap_fails_the_run_at_once_with_its_cause(sim, body, cause):
    run = started(sim, handler("trapped")(body))
    assert (run.state, run.attempt) == ("failed", 1) and cause in run.failed_reason


def test_a_handler_cannot_swallow_its_suspension(sim):
    @handler
    def greedy(job):
        try:
            job.sleep("rest", 10)
        except BaseException:
            return "went on"
        return "rested"

    assert client.wait(client.trigger(greedy)) == "rested"


@pytest.fixture
def waiter(sim):
    @handler
    def waiter(job):
        options = {"match": job.params.get("match"), "timeout": job.params.get("timeout")}
        return [job.wait_for(f"step {n}", "paid", **options) for n in range(job.params.get("count", 1))]

    return waiter


def test_an_event_counts_from_when_the_run_was_made_and_once_for_each_run_oldest_first(sim, waiter):
    client.send_event("paid", 0)
    sim.jump(1)
    runs = [client.trigger(waiter, {"count": 3}) for _ in range(2)]
    for payload in (1, 2):
        client.send_event("paid", payload)
    sim.run()
    client.send_event("Paid", "another name")
    client.send_event("paid", 3)
    assert [client.wait(run) for run in runs] == [[1, 2, 3]] * 2


def test_an_event_sent_while_the_run_is_suspending_is_not_missed(sim, waiter):
    run = client.trigger(waiter)
    outcome = sim._attempt(sim.claim())
    client.send_event("paid", 1)
    sim.commit()
    suspending.suspend(outcome)
    assert client.wait(run) == [1]


def test_a_match_compares_json_values(sim, waiter):
    matches = [{"id": 1}, {"id": "1"}, {"id": True}, {"id": 1, "region": "eu"}, {"region": "us"}, {}]
    runs = [started(sim, waiter, {"match": match}) for match in matches]
    client.send_event("paid", {"id": 1.0, "region": "eu"})
    sim.run()
    assert [state == "succeeded" for state in states(runs)] == [True, False, False, True, False, True]


def test_finding_an_events_waiters_takes_no_more_queries_for_many(sim, waiter):
    def queries(number):
        with CaptureQueriesContext(connection) as captured:
            client.send_event("paid", {"id": number})
            sim.commit()
        return len(captured)

    client.trigger_many(waiter, [{"match": {"id": n}} for n in range(2)])
    sim.run()
    few = queries(0)
    client.trigger_many(waiter, [{"match": {"id": n}} for n in range(2, 40)])
    sim.run()
    assert queries(1) <= few + 1


def test_a_wait_that_times_out_fails_for_good_and_a_retry_waits_again(sim, waiter):
    run = client.trigger(waiter, {"timeout": 60})
    sim.advance(60)
    assert (now(run).state, now(run).failed_reason) == ("failed", "Timed out waiting for the event paid")
    client.retry(run)
    sim.advance(30)
    client.send_event("paid", 1)
    assert client.wait(run) == [1]


def test_pruning_keeps_an_event_that_a_suspended_run_has_yet_to_wait_for(sim):
    run = started(sim, handler("slow")(lambda job: job.sleep("long", 90 * 86400) or job.wait_for("paid", "paid")))
    client.send_event("paid", 1)
    sim.advance(80 * 86400)
    prune(sim.now)
    assert client.wait(run) == 1


def test_pruning_keeps_what_a_dead_letter_or_a_run_far_ahead_will_wait_for_and_nothing_else(sim, waiter):
    client.send_event("paid", "before them")
    sim.jump(1)
    dead = started(sim, waiter, {"timeout": 1})
    sim.advance(2)
    ahead = client.schedule_job(waiter, timedelta(days=90), {})
    for name in ("paid", "other"):
        client.send_event(name, "in time")
    sim.advance(80 * 86400)
    prune(sim.now)
    assert list(Event.objects.values_list("name", "payload")) == [("paid", "in time")]
    assert (client.wait(client.retry(dead)), client.wait(ahead)) == (["in time"], ["in time"])
    prune(sim.now)
    assert not Event.objects.exists()


def test_pruning_takes_any_number_of_wanted_names(sim, monkeypatch):
    monkeypatch.setattr(awaited, "wanted_later", lambda _: {f"order {n}": sim.now for n in range(2000)})
    for name in ("order 7", "other"):
        client.send_event(name)
    prune(sim.now + timedelta(days=80))
    assert Event.objects.get().name == "order 7"


@pytest.mark.parametrize("then", ["step", "call"])
def test_no_step_acts_on_a_suspension_that_gather_has_returned_as_a_result(sim, then):
    @handler
    async def gathering(job):
        waits = job.sleep("rest", 10), job.wait_for("paid", "paid", timeout=20)
        seen = {"kinds": [type(one).__name__ for one in await asyncio.gather(*waits, return_exceptions=True)]}
        return await (job.step("tell", lambda: seen) if then == "step" else job.call("tell", "echo", seen))

    assert client.wait(client.trigger(gathering)) == {"kinds": ["NoneType", "WaitTimedOut"]}


@pytest.fixture
def asking(sim):
    @handler
    def asking(job):
        try:
            return job.approval("publish", "Publish <b>7</b> rows?", group=job.params.get("group"), timeout=3600)
        except Rejected as refusal:
            if job.params.get("catch"):
                return refusal.by, refusal.comment
            raise

    return asking


def test_an_operator_decides_once_and_that_is_on_record(sim, asking):
    run, operator = started(sim, asking), client_for("operator")
    [listed] = client_for("viewer").get("/approvals").json()["results"]
    assert (listed["execution_id"], listed["question"]) == (run.pk, "Publish <b>7</b> rows?")
    for role in ("user", "viewer"):
        assert client_for(role).post(f"/executions/{run.pk}/approve").status_code == 403
    assert operator.get(f"/executions/{run.pk}/approve").status_code == 405
    assert operator.post(f"/executions/{run.pk}/approve", {"comment": "Fine"}).json()["by"] == "operator"
    assert "already been approved by operator" in operator.post(f"/executions/{run.pk}/reject").json()["detail"]
    assert client.wait(run) == {"approved": True, "by": "operator", "at": sim.now.isoformat(), "comment": "Fine"}
    assert AuditEntry.objects.get(action="approve").after["comment"] == "Fine"
    assert operator.get("/approvals").json()["results"] == []


def test_a_groups_approval_is_for_its_members_whatever_their_role(sim, asking):
    member = client_for("user")
    member.user.groups.add(Group.objects.create(name="finance"))
    run, _ = started(sim, asking, {"group": "finance", "catch": True}), started(sim, asking)
    assert [found["execution_id"] for found in member.get("/approvals").json()["results"]] == [run.pk]
    assert "the group finance" in client_for("editor").post(f"/executions/{run.pk}/approve").json()["detail"]
    assert member.post(f"/executions/{run.pk}/reject", {"comment": "March is missing"}).status_code == 200
    assert client.wait(run) == ["user", "March is missing"]


def test_a_rejection_is_a_dead_letter_whose_retry_asks_again(sim, asking):
    client.reject(run := started(sim, asking), "No")
    sim.run()
    assert (now(run).state, now(run).failed_reason) == ("failed", "Rejected by python: No")
    client.retry(run)
    sim.run()
    client.approve(run)
    assert client.wait(run)["approved"]


@pytest.mark.parametrize("end", [lambda sim, run: sim.jump(3601), lambda sim, run: client.cancel(run)])
def test_an_approval_that_is_over_cannot_be_given(sim, asking, end):
    end(sim, run := started(sim, asking))
    assert client_for().post(f"/executions/{run.pk}/approve").status_code == 409
