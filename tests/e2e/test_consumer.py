"""A consumer with real runners, to which things happen at exact moments."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import DataError, OperationalError, connection

from schedulers import client, signals
from schedulers.lifecycle import admission, fencing, finishing
from schedulers.lifecycle.lease import Lease
from schedulers.lifecycle.records import Exchange
from schedulers.models import LogChunk, Process, SchedulerExecution, Worker
from schedulers.operations import runs, schedules
from schedulers.pipelines import suspending
from schedulers.process import clock, doorbell
from schedulers.process.lease import steady
from workers.runtime import short_waits
from workers.runtime.consumer import QueueConsumer
from workers.runtime.errands import MOST_SUSPENDING
from workers.runtime.watch import NEVER


@pytest.fixture
def consumer(request, transactional_db):
    lease = Lease(Process.Role.WORKER, queues=["default"], concurrency=getattr(request, "param", 1))
    made = QueueConsumer(lease)
    yield made
    made.drain()
    made.run()
    lease.leave()


@pytest.fixture
def noop():
    worker = Worker.objects.create(name="noop", handler="noop")
    return schedules.create({"worker_id": worker.pk, "overlap": "allow", "max_retries": 0})


def work_until_all_end(consumer):
    work_until(consumer, lambda: not SchedulerExecution.objects.filter(phase__isnull=False).exists())


def work_until(consumer, condition):
    until = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < until
        consumer.lease.tick(clock.now())
        consumer.wake("default")
        consumer.turn()


def test_a_runner_that_dies_before_its_job_costs_it_no_attempt(consumer, noop, monkeypatch):
    execution, fork = runs.run(noop.pk), consumer.fork_server.fork

    def stillborn():
        monkeypatch.undo()
        runner = fork()
        # The process may greet before the kill reaches it, so that is forgotten.
        runner.kill()
        while runner.exit is None:
            runner.wait(0.1)
        runner.greeted_at = None
        return runner

    monkeypatch.setattr(consumer.fork_server, "fork", stillborn)
    work_until_all_end(consumer)
    assert (runs.get(execution.pk).state, runs.get(execution.pk).attempt) == ("succeeded", 1)


def test_after_a_lapse_of_the_lease_no_job_starts_in_a_runner_from_before_it(consumer, tmp_path):
    scheduler = client.create_schedule("hold", max_retries=0, params={"started": str(tmp_path / "pids")})
    for is_lapsed in (False, False, True):
        # As after the machine has slept. The fork server is then about to kill every runner that it has.
        consumer.lease.renewed = float("-inf") if is_lapsed else consumer.lease.renewed
        client.trigger(scheduler)
        work_until_all_end(consumer)
    first, second, third = (tmp_path / "pids").read_text().split()
    assert first == second != third


@pytest.mark.parametrize("consumer", [2], indirect=True)
def test_without_renewals_a_young_job_is_stopped_for_its_lease_and_an_old_one_goes_on(consumer, tmp_path):
    scheduler = client.create_schedule("hold", max_retries=0, overlap="allow", params={"until": str(tmp_path / "go")})
    old, young = (client.trigger(scheduler, {"started": str(tmp_path / name)}) for name in ("old", "young"))
    work_until(consumer, lambda: len(list(tmp_path.iterdir())) == 2)
    [slot] = [slot for slot in consumer.slots.busy.values() if old.pk in slot.watch.runs]
    work_until(consumer, lambda: slot.protected_since != NEVER)
    slot.watch.runner.greeted_at -= 200
    slot.watch.runs[old.pk].since -= 200
    consumer.slots.tend()

    consumer.lease.safe_for = 0.1
    consumer.fork_server.renewed(steady())
    while not runs.get(young.pk).finished:
        consumer.turn()
    (tmp_path / "go").touch()
    work_until_all_end(consumer)
    assert runs.get(young.pk).failed_reason == "The job was stopped because its lease could not be renewed."
    assert runs.get(old.pk).state == "succeeded"


def test_a_finish_that_the_database_refuses_strands_nothing(consumer, noop, monkeypatch):
    made, finish = runs.run_many(noop.pk, [{}] * 3), finishing.finish_and_claim

    def refusing(outcomes, *rest):
        if any(outcome.claim.id == made[1].pk and not outcome.ending for outcome in outcomes):
            raise DataError("refused")
        return finish(outcomes, *rest)

    monkeypatch.setattr(finishing, "finish_and_claim", refusing)
    work_until_all_end(consumer)
    assert [runs.get(run.pk).state for run in made] == ["succeeded", "failed", "succeeded"]
    assert "could not record how the job ended" in runs.get(made[1].pk).failed_reason


@pytest.mark.parametrize(("failures", "patience", "state"), [(3, 60, "succeeded"), (1000, 0.2, "running")])
def test_a_stop_in_an_outage_waits_a_while_to_record_a_finished_job(
    consumer, noop, monkeypatch, failures, patience, state
):
    made, finish, tries = client.trigger(noop.pk), finishing.finish_and_claim, []

    def out_of_reach(outcomes, *rest):
        if outcomes and len(tries) < failures:
            tries.append(consumer.abort("Stopped."))
            raise OperationalError("database is locked")
        return finish(outcomes, *rest)

    monkeypatch.setattr(finishing, "finish_and_claim", out_of_reach)
    monkeypatch.setattr("workers.runtime.consumer.LAST_WRITES_SECONDS", patience)
    work_until(consumer, lambda: tries)
    consumer.run()
    monkeypatch.undo()
    consumer.recorder.orphans.tick(clock.now())
    assert runs.get(made.pk).state == state


@pytest.mark.parametrize(("refusals", "patience", "state"), [(3, 60, "succeeded"), (1000, 0.2, "running")])
def test_a_stop_waits_a_while_for_a_finished_jobs_locked_row(consumer, noop, monkeypatch, refusals, patience, state):
    made, finish, tries = client.trigger(noop.pk), finishing.finish_and_claim, []

    def locked(outcomes, *rest):
        if outcomes and len(tries) < refusals:
            tries.append(consumer.abort("Stopped."))
            return finishing.Finish(Exchange(locked={made.pk}), [], [])
        return finish(outcomes, *rest)

    monkeypatch.setattr(finishing, "finish_and_claim", locked)
    monkeypatch.setattr("workers.runtime.consumer.LAST_WRITES_SECONDS", patience)
    work_until(consumer, lambda: tries)
    consumer.run()
    assert runs.get(made.pk).state == state


def test_a_step_whose_run_is_locked_is_recorded_a_moment_later(consumer, noop, monkeypatch):
    execution, lock_held = client.trigger("one-step"), fencing.lock_held
    schedules.update(noop, {"triggers": [{"type": "process", "scheduler_id": execution.scheduler_id, "step": "load"}]})
    refusals = [({}, {execution.pk})] * 2
    monkeypatch.setattr(fencing, "lock_held", lambda claims: refusals.pop() if refusals else lock_held(claims))
    work_until_all_end(consumer)
    execution = runs.get(execution.pk)
    assert (execution.state, execution.attempt, refusals) == ("succeeded", 1, [])
    assert [(step.name, step.state) for step in execution.steps.all()] == [("load", "succeeded")]


def test_failures_that_gather_under_load_are_each_recorded_and_signalled_once(consumer, monkeypatch):
    worker = Worker.objects.create(name="fail", handler="fail")
    failing = schedules.create({"worker_id": worker.pk, "overlap": "allow", "max_retries": 0})
    made, signalled, batches, finish = runs.run_many(failing.pk, [{}] * 20), [], [], finishing.finish_and_claim

    def counting(outcomes, *rest):
        batches.extend([len(outcomes)] if outcomes else [])
        return finish(outcomes, *rest)

    def receiver(execution, **_):
        signalled.append(execution.pk)

    monkeypatch.setattr(finishing, "finish_and_claim", counting)
    monkeypatch.setattr("workers.runtime.consumer.GATHER_FAILURES_SECONDS", 3.0)
    # Only the failures of quick jobs gather, and on a busy machine no job is quick.
    monkeypatch.setattr("workers.runtime.slots.QUICK_SECONDS", 3.0)
    signals.job_failed.connect(receiver)
    work_until_all_end(consumer)
    consumer.drain()
    consumer.run()
    assert SchedulerExecution.objects.filter(state="failed").count() == sum(batches) == 20 > len(batches)
    assert sorted(signalled) == [run.pk for run in made]


def test_the_loop_itself_never_connects_so_no_outage_can_end_it(consumer, noop):
    def serve():
        consumer.run()
        return connection.connection

    schedules.update(noop, {"overlap": "queue"})
    runs.run_many(noop.pk, [{}] * 3)
    with ThreadPoolExecutor(1) as thread:
        loop = thread.submit(serve)
        for _ in range(600):
            consumer.lease.tick(clock.now())
            consumer.wake("default")
            if not noop.executions.filter(phase__isnull=False).exists():
                break
            time.sleep(0.1)
        # As after a round trip that admitted a run for another queue.
        consumer.loop.post(lambda: admission.ring({"other": 1}))
        consumer.drain()
        assert loop.result() is None
    assert noop.executions.filter(state="succeeded").count() == 3


def test_eight_parents_finish_on_one_slot(consumer):
    made = [client.trigger("map-of-two") for _ in range(8)]
    work_until_all_end(consumer)
    assert [client.get_execution(run).result for run in made] == [2] * 8


def passes_of(run):
    return b"".join(bytes(chunk.data) for chunk in LogChunk.objects.filter(execution=run)).count(b"a pass")


@pytest.mark.parametrize("consumer", [3], indirect=True)
def test_a_parent_waits_for_quick_children_in_one_pass_and_for_a_slow_one_suspended(consumer, monkeypatch, tmp_path):
    monkeypatch.setattr(doorbell, "_local", [consumer.wake])
    monkeypatch.setattr(short_waits, "LONGEST_SECONDS", 60.0)
    held = ["hold", {"until": str(tmp_path / "free"), "started": str(tmp_path / "started")}]
    client.create_schedule("calls", timeout=1, max_retries=0)
    for name in ("echo", "hold"):
        client.create_schedule(name)

    # The wait outlasts the parent's timeout, which counts only running time.
    run = client.trigger("calls", {"children": [["echo", {"n": 1}], held], "rest": 3600})
    work_until(consumer, (tmp_path / "started").exists)
    past_the_timeout = time.monotonic() + 1.2
    work_until(consumer, lambda: time.monotonic() > past_the_timeout)
    (tmp_path / "free").touch()
    work_until(consumer, lambda: runs.get(run.pk).state != "running")
    assert (runs.get(run.pk).state, passes_of(run)) == ("suspended", 1)
    assert runs.get(run.pk).ran_for < 1
    client.cancel(run)

    (tmp_path / "free").unlink()
    monkeypatch.setattr(short_waits, "LONGEST_SECONDS", 0.0)
    run = client.trigger("calls", {"children": [held]})
    work_until(consumer, lambda: runs.get(run.pk).state == "suspended")
    (tmp_path / "free").touch()
    work_until_all_end(consumer)
    assert (runs.get(run.pk).state, passes_of(run), run.children.count()) == ("succeeded", 2, 1)


@pytest.mark.parametrize("consumer", [3], indirect=True)
def test_the_child_of_a_short_wait_goes_on_from_its_parents_span(consumer, monkeypatch):
    # A check would store the span by chance.
    monkeypatch.setattr(consumer, "_check_on", lambda runs: {})
    client.create_schedule("noop")
    run = client.trigger("traced-call", {"traceparent": "the parent's"})
    work_until_all_end(consumer)
    assert run.children.get().trace == run.params


@pytest.mark.parametrize("consumer", [3], indirect=True)
def test_a_parent_that_has_timed_out_makes_no_child(consumer):
    client.create_schedule("noop")
    run = client.trigger(client.create_schedule("late-call", timeout=0.1, max_retries=0))
    work_until_all_end(consumer)
    assert (runs.get(run.pk).failed_reason, run.children.count()) == ("Timed out after 0.1 s.", 0)


def test_a_stopping_worker_serves_no_queue(consumer):
    consumer.drain()
    consumer.lease.tick(clock.now())
    assert not Process.objects.get().serves("default")


def test_claims_do_not_outrun_the_recording_of_suspensions(consumer, monkeypatch):
    first, suspend, let_through = client.trigger("long-sleep"), suspending.suspend, threading.Event()
    client.trigger_many(first.scheduler_id, [{}] * (3 * MOST_SUSPENDING - 1))
    monkeypatch.setattr(suspending, "suspend", lambda outcome: let_through.wait(60) and suspend(outcome))
    made = SchedulerExecution.objects.all()
    try:
        work_until(consumer, lambda: made.filter(state="running").count() > MOST_SUSPENDING)
        work_until(consumer, lambda: not (consumer.slots.busy or consumer.exchanges.load))
        consumer.turn()
        assert not consumer.exchanges.load
        assert made.filter(state="running").count() == MOST_SUSPENDING + 1
    finally:
        let_through.set()
    work_until(consumer, lambda: not made.exclude(state="suspended").exists())
