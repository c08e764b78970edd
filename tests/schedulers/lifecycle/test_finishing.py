import json
import logging
import os
from datetime import timedelta

import pytest
from django.db import connection

from schedulers import db
from schedulers.db import batching, functions
from schedulers.errors import Conflict
from schedulers.lifecycle import claims, finishing, recovery
from schedulers.lifecycle.lease import Lease
from schedulers.lifecycle.records import ClaimRequest, Lines, Outcome
from schedulers.models import FollowUp, Process, SchedulerExecution
from schedulers.operations import history, runs, schedules, upgrades


def success(sim, claim, result=None):
    return Outcome(claim, sim.clock.timestamp(), sim.clock.timestamp() + 1.5, result)


def test_a_success_stores_its_result_and_output(sim, make):
    execution = runs.run(make("echo", params={"b": 1, "a": "é"}, status=False), {"params": {"b": 2}})
    sim.run()
    execution.refresh_from_db()
    assert (execution.state, list(execution.result.items())) == ("succeeded", [("b", 2), ("a", "é")])
    assert f"printed {execution.pk}" in history.log_text(execution)


def test_a_failure_is_retried_after_30_60_and_120_seconds_and_then_dead(sim, make, caplog):
    scheduler = make("fail")
    execution, start = runs.run(scheduler), sim.now
    with caplog.at_level(logging.INFO):
        sim.advance(3600)
    execution.refresh_from_db()
    assert [(a["started_at"] - start).seconds for a in history.attempts(execution)] == [0, 30, 90, 210]
    assert (execution.state, execution.retry_count, execution.failed_reason) == ("failed", 3, "RuntimeError: it broke")
    for phrase in ("Claimed scheduler", "Published: worker", "retry 2/3 in 60000ms", "PERMANENTLY FAILED"):
        assert any(phrase in line and f"scheduler_id={scheduler.pk}" in line for line in caplog.text.splitlines())


def test_a_permanent_error_skips_the_retries(sim, make):
    execution = runs.run(make("fail", params={"permanent": True}))
    sim.run()
    execution.refresh_from_db()
    assert (execution.state, execution.retry_count, execution.failed_reason) == ("failed", 0, "it broke")
    assert history.attempts(execution)[0]["traceback"].splitlines()[1].endswith("in fail")


def test_a_retried_dead_letter_keeps_its_attempts_and_takes_corrections(sim, make):
    execution = runs.run(make("fail", max_retries=0))
    sim.run()
    runs.retry(execution.pk, {"times": 0})
    sim.run()
    execution.refresh_from_db()
    assert [attempt["ending"] for attempt in history.attempts(execution)] == ["failed", "succeeded"]
    with pytest.raises(Conflict):
        runs.retry(execution.pk)


def test_a_lost_attempt_counts_and_its_late_finish_is_ignored(sim, make):
    execution = runs.run(make(max_retries=1, retry_delay=0))
    presumed_dead = sim.claim()
    recovery.reap(sim.now)
    successor = sim.claim()
    finishing.finish([success(sim, presumed_dead, '"stale"')], sim.now)
    assert runs.get(execution.pk).state == "running"
    finishing.finish([success(sim, successor, '"fresh"')], sim.now)
    recovery.reap(sim.now)
    execution.refresh_from_db()
    assert (execution.state, execution.result, execution.attempt, execution.duration) == ("succeeded", "fresh", 2, 1.5)


def test_only_work_under_an_expired_lease_is_reaped(sim, make):
    execution = runs.run(make(max_retries=0))
    times = {"started_at": sim.now, "seen_at": sim.now, "expires_at": sim.now + timedelta(seconds=20)}
    lease = Process.objects.create(role="worker", name="host-1", **times)
    sim.commit()
    claims.claim(ClaimRequest("default", lease.pk, lease.name, 1), sim.now)
    recovery.reap(sim.now + timedelta(seconds=19))
    assert runs.get(execution.pk).state == "running"
    recovery.reap(sim.now + timedelta(seconds=21))
    assert "host-1 stopped answering" in runs.get(execution.pk).failed_reason
    assert runs.get(execution.pk).state == "failed"


def test_a_batch_is_the_leading_run_of_quick_jobs_that_have_retries_left(sim, make):
    quick, never_twice = make(overlap="allow"), make(overlap="allow", max_retries=0)
    order = [runs.run(scheduler).pk for scheduler in (quick, quick, never_twice, quick)]
    batches, outcomes = [], []
    for token in range(1, 5):
        request = ClaimRequest("default", 0, "test", token, most=10, quick=[quick.worker_id])
        batch = finishing.finish_and_claim(outcomes, Lines(), request, sim.now).exchange.claims
        outcomes = [success(sim, claim) for claim in batch]
        batches.append([claim.id for claim in batch])
    assert batches == [order[:2], order[2:3], order[3:], []]
    assert set(SchedulerExecution.objects.values_list("state", flat=True)) == {"succeeded"}


def test_a_claim_handed_back_costs_no_attempt(sim, make):
    runs.run(make(max_retries=0))
    claims.hand_back(sim.claim().token, sim.now)
    assert sim.claim().attempt == 1


def test_deleting_a_scheduler_cancels_waiting_runs_and_keeps_history(sim, make):
    scheduler = make()
    done = runs.run(scheduler)
    sim.run()
    waiting = runs.run(scheduler, {"at": "2030-01-08T00:00:00Z"})
    schedules.delete(scheduler)
    assert [(runs.get(e.pk).state, runs.get(e.pk).scheduler_id) for e in (done, waiting)] == [
        ("succeeded", scheduler.pk),
        ("cancelled", scheduler.pk),
    ]


def test_each_free_runner_gets_one_run_of_any_kind(sim, make):
    made = runs.run_many(make(overlap="allow", max_retries=0), [{}] * 3)
    first = claims.claim(ClaimRequest("default", 0, "test", 1, most=2, free_runners=2), sim.now)
    assert sorted(claim.id for claim in first) == [made[0].pk, made[1].pk]
    finishing.finish([success(sim, claim) for claim in [*first, sim.claim()]], sim.now)
    assert set(SchedulerExecution.objects.values_list("state", flat=True)) == {"succeeded"}


def test_on_postgresql_the_rows_read_do_not_grow_with_a_table_that_was_planned_for_while_empty(sim, make):
    if connection.vendor != "postgresql":
        pytest.skip("Only PostgreSQL keeps the plans.")
    scheduler = make(overlap="allow")

    def rows_read_for_a_batch():
        read = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
            WHERE relname = 'SchedulerExecution' OR relname LIKE 'SchedulerExecution%' OR relname LIKE 'execution%'"""
        [(before,)] = db.query(read)
        request = ClaimRequest("default", 0, "test", claims.new_token(), most=5, quick=[scheduler.worker_id])
        batch = claims.claim(request, sim.now)
        finishing.finish([success(sim, claim) for claim in batch], sim.now)
        return db.query(read)[0][0] - before

    db.query("DISCARD PLANS")
    runs.run_many(scheduler, [{}] * 5)
    rows_read_for_a_batch()
    runs.run_many(scheduler, [{}] * 1000)
    assert 5 <= rows_read_for_a_batch() < 100


def test_a_raised_timeout_reaches_a_waiting_retry(sim, make):
    scheduler = make("fail", timeout=5)
    runs.run(scheduler)
    sim.run()
    schedules.update(scheduler, {"timeout": 50})
    sim.jump(30)
    sim.tick()
    assert sim.claim().timeout == 50


@pytest.mark.skipif(connection.vendor != "sqlite", reason="The other databases go by the clock.")
def test_on_sqlite_a_lease_lasts_for_as_long_as_its_process_whatever_the_clock_says(sim, make):
    execution, lease = runs.run(make()), Lease(Process.Role.WORKER)
    lease.tick(sim.now)
    sim.commit()
    claims.claim(ClaimRequest("default", lease.id, lease.name, 1), sim.now)
    recovery.reap(sim.now + timedelta(hours=1))
    assert runs.get(execution.pk).state == "running"
    os.close(lease.life_lock.descriptor)
    recovery.reap(sim.now)
    assert runs.get(execution.pk).state == "retrying"


@pytest.mark.skipif(connection.vendor != "postgresql", reason="Only PostgreSQL has stored functions.")
def test_another_releases_function_is_dropped_once_no_process_lives(sim):
    def installed():
        return {name for (name,) in db.query("SELECT proname FROM pg_proc WHERE proname LIKE 'onbeat_%'")}

    ours, old, the_hosts = (
        {function.name for function in functions.registered},
        "onbeat_run_0123456789ab",
        "onbeat_report",
    )
    for name in (old, the_hosts):
        db.query(f"CREATE FUNCTION {name}() RETURNS int LANGUAGE sql AS 'SELECT 1'")
    Lease(Process.Role.WORKER).tick(sim.now)
    upgrades.install_functions()
    assert installed() == {*ours, old, the_hosts}
    sim.jump(3600)
    upgrades.install_functions()
    assert installed() == {*ours, the_hosts}


def test_a_claim_can_start_where_another_ended_and_one_from_the_front_finds_the_rest(sim, make):
    if connection.vendor != "postgresql":
        pytest.skip("Only PostgreSQL is asked to.")

    def claim(after=None):
        request = ClaimRequest("default", 0, "test", claims.new_token(), after=after)
        return finishing.finish_and_claim([], Lines(), request, sim.now).exchange

    scheduler = make(overlap="allow")
    _, second = runs.run(scheduler), runs.run(scheduler)
    first = claim()
    urgent = runs.run(scheduler, {"priority": 5})
    assert first.search_seconds > 0
    assert [done.claims[0].id for done in (claim(first.last_claimed), claim())] == [second.pk, urgent.pk]


def test_successes_that_are_too_large_for_one_statement_each_keep_their_own_result(sim, make, monkeypatch):
    monkeypatch.setattr(batching, "BATCH_BYTES", 100)
    scheduler = make(overlap="allow")
    made = [runs.run(scheduler) for _ in range(7)]
    claimed = [sim.claim() for _ in made]
    results = {claim.id: f"{claim.id} %s {'x' * 40}" for claim in claimed}
    finishing.finish([success(sim, claim, json.dumps(results[claim.id])) for claim in claimed], sim.now)
    assert dict(scheduler.executions.filter(state="succeeded").values_list("pk", "result")) == results


def test_a_failure_that_no_trigger_follows_leaves_no_follow_up_for_triggers(sim, make):
    alone, followed = make(max_retries=0), make(max_retries=0)
    make(triggers=[{"type": "job", "scheduler_id": followed.pk, "on": "failure"}])
    made = [runs.run(scheduler) for scheduler in (alone, followed)]
    finishing.finish([success(sim, sim.claim())._replace(ending="failed") for _ in made], sim.now)
    assert [owed.subject_id for owed in FollowUp.objects.filter(kind=FollowUp.Kind.TRIGGERS)] == [made[1].pk]
