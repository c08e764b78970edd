"""A process that freezes with locks, a transaction left open by hand, and a database that refuses for a while."""

import contextvars
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial

import pytest
from django.db import OperationalError, connection, connections, transaction

from schedulers import client, db, stats
from schedulers.beat import firing
from schedulers.lifecycle import admission, claims, fencing, finishing, follow_ups, recovery, steps, waiting
from schedulers.lifecycle.lease import Lease
from schedulers.lifecycle.records import ClaimRequest, Outcome, Wait
from schedulers.models import ConcurrencyLimit, FollowUp, Process, Scheduler, SchedulerExecution, Step
from schedulers.operations import queues, runs, schedules
from schedulers.pipelines import suspending, waking
from tests.support.admin import SCHEDULERS, Visitor, words
from tests.support.servers import eventually
from tests.support.triggers import after, event
from workers import handler

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def elsewhere():
    """Run a function as another process would: on a connection of its own."""
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one lock, and no server to take it away")

    def run(function):
        try:
            return function()
        finally:
            connections.close_all()

    with ThreadPoolExecutor() as pool:
        yield lambda function: pool.submit(run, function)


@contextmanager
def stalled(elsewhere, work, before):
    """Another process does `work`, but stands still ahead of the first statement that holds the text `before`."""
    reached, thaw = threading.Event(), threading.Event()

    def stall(execute, sql, *rest):
        if before in sql:
            reached.set()
            thaw.wait()
        return execute(sql, *rest)

    def stalling():
        with connection.execute_wrapper(stall):
            work()

    outcome = elsewhere(stalling)
    try:
        assert reached.wait(60)
        yield outcome
    finally:
        thaw.set()


def test_a_beat_frozen_in_a_batch_loses_its_locks_and_wakes_to_a_passing_error(sim, make, elsewhere, monkeypatch):
    monkeypatch.setattr(db.transactions, "FROZEN_SECONDS", 1)
    scheduler = make(schedule="0 8 * * *")
    sim.jump(30)
    with stalled(elsewhere, lambda: firing.fire_batch(sim.now), before="INSERT") as frozen:
        eventually(lambda: firing.fire_batch(sim.now), 20)
    assert isinstance(frozen.exception(), db.TRANSIENT)
    assert scheduler.executions.count() == 1


def test_a_worker_frozen_in_a_claim_loses_its_locks(sim, make, elsewhere, monkeypatch):
    if connection.vendor == "postgresql":
        pytest.skip("a claim is one statement there")
    monkeypatch.setattr(db.transactions, "FROZEN_SECONDS", 1)
    execution = runs.run(make().pk)
    wanted = ClaimRequest("default", 1, "frozen", claims.new_token())
    with stalled(elsewhere, lambda: claims.claim(wanted, sim.now), before="state = 'running'"):
        assert eventually(sim.claim, 20).id == execution.pk


@pytest.mark.parametrize(
    ("write", "before"),
    [
        (lambda claim: steps.record(claim, steps.Try(1, "load", 1e9, "succeeded", 1e9)), "schedulers_followup"),
        (lambda claim: steps.give_up(claim, [1]), "schedulers_step"),
        (steps.abandon_waits, "schedulers_step"),
    ],
)
def test_a_run_is_not_retried_while_its_frozen_worker_could_still_commit_a_step(sim, make, elsewhere, write, before):
    scheduler = make()
    make(triggers=[{"type": "process", "scheduler_id": scheduler.pk, "step": "load"}])
    execution, claim = runs.run(scheduler.pk), sim.claim()
    with stalled(elsewhere, partial(write, claim), before) as frozen:
        recovery.reap(sim.now)
        assert runs.get(execution.pk).state == "running"
    frozen.result(20)
    recovery.reap(sim.now)
    assert runs.get(execution.pk).state == "retrying"


def test_a_step_does_not_keep_a_thread_waiting_for_a_run_that_somebody_holds(sim, make, elsewhere):
    scheduler = make()
    make(triggers=[{"type": "process", "scheduler_id": scheduler.pk, "step": "load"}])
    execution, claim = runs.run(scheduler.pk), sim.claim()
    with transaction.atomic():
        client.cancel(execution)
        followed = elsewhere(lambda: steps.record(claim, steps.Try(1, "load", 1e9, "succeeded", 1e9)))
        assert isinstance(followed.exception(20), fencing.RunLocked)
        elsewhere(lambda: steps.record(claim, steps.Try(2, "other", 1e9, "succeeded", 1e9))).result(20)
    assert [step.name for step in Step.objects.all()] == ["other"]


def test_a_short_wait_does_not_keep_a_thread_waiting_for_a_step_that_somebody_holds(sim, make, elsewhere):
    execution, claim = runs.run(make().pk), sim.claim()
    call = Wait(1, "load", "call", {"target": make().pk}, payloads=("{}",))
    step_id = suspending.begin_call(claim, call)
    sim.work()
    with transaction.atomic():
        client.cancel(execution)
        assert elsewhere(lambda: waking.end_call(claim, call, step_id)).result(20) is None
        transaction.set_rollback(True)
    assert waking.end_call(claim, call, step_id).state == Step.objects.get().state == "succeeded"


def test_a_childs_follow_up_does_not_lock_a_parent_that_is_in_a_short_wait(sim, make, elsewhere):
    runs.run(make().pk)
    parent, call = sim.claim(), Wait(1, "load", "call", {"target": make().pk}, payloads=("{}",))
    step_id = suspending.begin_call(parent, call)
    finishing.finish([Outcome(sim.claim(), 1e9, 1e9)], sim.now)
    with transaction.atomic():
        assert follow_ups.do_batch(sim.now) == 1
        assert elsewhere(lambda: waking.end_call(parent, call, step_id)).result(20).state == "succeeded"


def test_an_operation_whose_process_froze_does_not_stop_its_scheduler_for_good(sim, make, elsewhere, monkeypatch):
    monkeypatch.setattr(db.transactions, "OPERATION_SECONDS", 1)
    scheduler = make(schedule="0 8 * * *")
    with stalled(elsewhere, lambda: schedules.pause(scheduler.pk), before="INSERT"):
        sim.jump(30)
        eventually(lambda: firing.fire_batch(sim.now), 20)
    assert scheduler.executions.get().state == "pending"


def test_the_limit_on_a_short_transaction_ends_with_it(elsewhere):
    show = "SELECT @@wait_timeout" if connection.vendor == "mysql" else "SHOW idle_in_transaction_session_timeout"
    before, afterwards = db.query(show), []
    with db.short_transaction():
        assert db.query(show) != before
        db.after_commit(lambda: afterwards.append(db.query(show)))
    with pytest.raises(ZeroDivisionError), db.short_transaction():
        raise ZeroDivisionError
    assert [*afterwards, db.query(show)] == [before, before]


def test_a_refusal_inside_a_short_transaction_leaves_the_callers_usable(make):
    scheduler = make()
    with transaction.atomic():
        with pytest.raises(ZeroDivisionError), db.short_transaction():
            Scheduler.objects.update(description="undone")
            raise ZeroDivisionError
        assert Scheduler.objects.get(pk=scheduler.pk).description == ""


@pytest.mark.parametrize("model", [Scheduler, ConcurrencyLimit])
def test_a_transaction_left_open_on_one_row_delays_no_other_scheduler(sim, make, elsewhere, model):
    limit = ConcurrencyLimit.objects.create(name="one", size=1)
    held, other = make(concurrency_limit_id=limit.pk), make(schedule="0 8 * * *")
    waiting = runs.run(held.pk, {"at": "2030-01-07T07:59:59Z"})
    sim.jump(30)
    with transaction.atomic():
        model.objects.filter(pk=held.pk if model is Scheduler else limit.pk).update(name="being edited")
        elsewhere(lambda: firing.Firing().tick(sim.now)).result(20)
        assert other.executions.count() == 1
    admission.admit_waiting()
    assert SchedulerExecution.objects.get(pk=waiting.pk).phase == "ready"


def test_a_bulk_action_that_waits_for_one_scheduler_holds_no_other(make, elsewhere):
    free, held, admin = make(), make(), Visitor()
    with transaction.atomic():
        Scheduler.objects.filter(pk=held.pk).update(name="being edited")
        sent = elsewhere(lambda: admin.send(SCHEDULERS, action="pause", _selected_action=[free.pk, held.pk]))
        eventually(lambda: not schedules.get(free).status, 10)
    assert "Paused 2 schedulers" in words(sent.result(20))


def test_a_server_that_has_turned_read_only_is_waited_for(make):
    make()
    db.query(
        {
            "postgresql": "SET default_transaction_read_only = on",
            "mysql": "SET SESSION TRANSACTION READ ONLY",
            "sqlite": "PRAGMA query_only = 1",
        }[connection.vendor]
    )
    try:
        with pytest.raises(db.TRANSIENT) as refusal:
            Scheduler.objects.update(description="after a failover")
    finally:
        db.reconnect()
    assert db.is_transient(refusal.value)


def failing(error, times):
    """The next so many statements raise the error."""
    errors = [error] * times

    def execute(real, *args):
        if errors:
            raise errors.pop()
        return real(*args)

    return connection.execute_wrapper(execute)


def test_the_client_waits_for_a_run_through_an_outage(make):
    run = runs.run(make())
    SchedulerExecution.objects.update(state="succeeded", phase=None, finished_at=run.executed_at, result=7)
    with failing(OperationalError("The server is gone."), 3):
        assert contextvars.Context().run(client.wait, run.pk) == 7


def test_a_write_is_repeated_through_an_outage_but_not_if_its_statement_is_at_fault(make):
    make()
    write = partial(Scheduler.objects.update, description="written")
    with failing(OperationalError("The server is gone."), 2):
        assert db.retry_until_written(write) == 1
    with failing(OperationalError(1054, "Unknown column"), 1), pytest.raises(OperationalError):
        db.retry_until_written(write)


def test_a_follower_that_raises_blocks_no_other_leaves_a_record_and_is_made_up_for(sim, make, monkeypatch):
    load = make("fail", max_retries=0)
    cleanup = make(triggers=[after(load, on="failure")])
    with monkeypatch.context() as patch:
        broken = f"SELECT absent FROM {db.table(Scheduler)}"
        patch.setitem(follow_ups._followers, FollowUp.Kind.TRIGGERS, lambda *_: db.query(broken))
        runs.run(load)
        sim.advance(10)
    assert (load.executions.get().state, cleanup.executions.count()) == ("failed", 0)
    assert "absent" in FollowUp.objects.get().error
    sim.advance(60)
    assert (cleanup.executions.get().state, FollowUp.objects.count()) == ("succeeded", 0)


@pytest.mark.parametrize("overlap", ["replace", "queue"])
def test_a_hosts_transaction_that_cancels_a_run_and_sends_an_event_stops_nothing_else(sim, make, elsewhere, overlap):
    held, listener = make(schedule="* * * * *", overlap=overlap), make(triggers=[event("go")])
    other = make(schedule="* * * * *")
    sim.jump(30)
    sim.tick()
    sim.jump(60)
    with transaction.atomic():
        client.cancel(held.executions.get())
        client.send_event("go")
        elsewhere(lambda: firing.Firing().tick(sim.now)).result(20)
        elsewhere(lambda: client.send_event("go")).result(20)
        assert (other.executions.count(), listener.executions.count()) == (2, 1)
    assert listener.executions.count() == 2


def test_a_job_ends_and_triggers_a_listener_whose_event_a_host_has_not_committed(sim, make, elsewhere):
    load = make()
    listener = make(triggers=[after(load), event("go")], trigger_mode="or")
    runs.run(load)
    outcome = Outcome(sim.claim(), sim.now.timestamp(), sim.now.timestamp())
    with transaction.atomic():
        client.send_event("go")
        elsewhere(lambda: (finishing.finish([outcome], sim.now), follow_ups.do_all(sim.now))).result(20)
        assert (load.executions.get().state, listener.executions.count()) == ("succeeded", 1)
    assert listener.executions.count() == 2


def test_follow_ups_are_done_beside_one_that_a_host_has_not_committed(sim, elsewhere):
    owed = follow_ups.New(FollowUp.Kind.WAKE, 1, sim.now)
    follow_ups.add([owed] * 50)
    with transaction.atomic():
        follow_ups.add([owed])
        assert elsewhere(lambda: follow_ups.do_batch(sim.now)).result(20) == 50
    assert FollowUp.objects.count() == 1


def test_transactions_that_send_events_in_opposite_orders_do_not_deadlock(make, elsewhere):
    listeners, halfway = [make(triggers=[event(name)]) for name in "ab"], threading.Barrier(2)

    def sending(first, second):
        with transaction.atomic():
            client.send_event(first)
            halfway.wait(20)
            client.send_event(second)

    for sender in [elsewhere(partial(sending, *names)) for names in ("ab", "ba")]:
        sender.result(30)
    follow_ups.do_all(datetime(2031, 1, 1, tzinfo=UTC))
    assert [listener.executions.count() for listener in listeners] == [2, 2]


def test_a_finish_passes_over_a_run_that_somebody_holds_and_records_the_others(sim, make, elsewhere):
    runs.run_many(make(overlap="allow"), [{}] * 4)
    held = [sim.claim() for _ in range(4)]
    outcomes = [Outcome(claim, 0, 0, ending=ending) for claim, ending in zip(held, (None, "failed") * 2, strict=True)]
    with transaction.atomic():
        SchedulerExecution.objects.filter(pk__in=[held[0].id, held[1].id]).update(progress={})
        done = elsewhere(lambda: finishing.finish(outcomes, sim.now)).result(20).exchange
    assert (done.locked, done.recorded) == ({held[0].id, held[1].id}, {held[2].id, held[3].id})


def test_a_maps_child_that_somebody_holds_when_its_turn_comes_starts_afterwards(sim, make, elsewhere):
    child = make(overlap="allow", queue="children")

    @handler
    def one_by_one(job):
        job.map("each", child.pk, [{}] * 2, concurrency=1)

    queues.pause("children")
    parent = client.trigger(one_by_one)
    sim.advance(1)
    queues.resume("children")
    finishing.finish([Outcome(sim.claim("children"), 0, 0)], sim.now)
    with transaction.atomic():
        assert child.executions.filter(phase="held").update(progress={}) == 1
        elsewhere(lambda: follow_ups.do_all(sim.now)).result(20)
    sim.advance(1)
    assert runs.get(parent.pk).state == "succeeded"


def test_whoever_has_waited_for_a_run_finds_the_runs_that_it_set_off(sim, make):
    load = make()
    report, run = make(triggers=[after(load)]), runs.run(load)
    finishing.finish([Outcome(sim.claim(), at := sim.now.timestamp(), at)], sim.now)
    assert waiting.read(run.pk).finished and report.executions.exists()


@pytest.mark.skipif(connection.vendor != "sqlite", reason="The other databases have no one write lock.")
def test_a_long_write_on_sqlite_is_named_as_trouble(sim):
    Lease(Process.Role.BEAT).tick(sim.now)
    sim.jump(31)
    assert [trouble.code for trouble in stats.trouble()] == ["beat_silent"]
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as prompt:
        prompt.execute("BEGIN IMMEDIATE")
        assert [trouble.code for trouble in stats.trouble()] == ["database_locked"]
        assert "write lock" in stats.health().status
