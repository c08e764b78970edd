"""A Celery worker whose runners cannot start says so, and loses nothing."""

import time
from itertools import pairwise

import pytest

from schedulers import client
from schedulers.lifecycle.lease import Lease
from schedulers.models import Process
from schedulers.operations import runs
from schedulers.process import loops
from schedulers.stats import vitals
from tests.e2e.test_consumer import work_until, work_until_all_end
from workers.runtime import runners, starts
from workers.runtime.consumer import QueueConsumer


@pytest.fixture
def switch(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_START", str(path := tmp_path / "start"))
    path.touch()
    return path


@pytest.fixture
def consumer(transactional_db, switch, monkeypatch, settings):
    settings.ONBEAT_BEAT_SILENT_AFTER = 0.001
    modules = [*runners.modules_of_jobs(), "tests.support.failing_starts"]
    monkeypatch.setattr(runners, "modules_of_jobs", lambda: modules)
    made = QueueConsumer(Lease(Process.Role.WORKER, queues=["default"], concurrency=2))
    yield made
    made.abort("The test is over.")
    made.run()
    made.lease.leave()
    loops.note_success(starts.CHORE)


@pytest.mark.parametrize(("fault", "cause"), [("crash", "exited with code 3"), ("no fork", "was lost")])
def test_runners_that_cannot_start_are_reported_and_cost_no_run_an_attempt(consumer, switch, tmp_path, fault, cause):
    scheduler = client.create_schedule("hold", max_retries=0, overlap="allow", params={"until": str(tmp_path / "go")})
    running = client.trigger(scheduler, {"started": str(tmp_path / "started")})
    work_until(consumer, (tmp_path / "started").exists)
    switch.write_text(fault)
    waiting = client.trigger(scheduler)

    work_until(consumer, vitals.failing_chores)
    [chore] = vitals.failing_chores()
    assert chore.name == starts.CHORE and cause in chore.error
    tries = list(map(float, switch.with_suffix(".times").read_text().split()))
    assert min(later - earlier for earlier, later in pairwise(tries)) >= starts.PAUSE_SECONDS

    switch.write_text("")
    work_until(consumer, lambda: not vitals.failing_chores())
    (tmp_path / "go").touch()
    work_until_all_end(consumer)
    assert [(runs.get(run.pk).state, runs.get(run.pk).attempt) for run in (running, waiting)] == [("succeeded", 1)] * 2


@pytest.fixture
def hanging(consumer, switch):
    """A run whose runner hangs as it starts."""
    switch.write_text("hang")
    run = client.trigger(client.create_schedule("noop", max_retries=0))
    work_until(consumer, switch.with_suffix(".times").exists)
    return run


def test_a_runner_that_hangs_as_it_starts_is_killed_and_costs_its_run_no_attempt(consumer, switch, hanging):
    [runner] = consumer.slots.busy
    runner.asked_at -= runners.START_TIMEOUT()
    switch.write_text("")
    work_until(consumer, lambda: runner.exit)
    assert "not ready after 60 s. A receiver of worker_process_init" in loops.troubles()[starts.CHORE]["error"]
    work_until_all_end(consumer)
    assert (runs.get(hanging.pk).state, runs.get(hanging.pk).attempt) == ("succeeded", 1)
    work_until(consumer, lambda: starts.CHORE not in loops.troubles())


@pytest.mark.parametrize("timeout", [0, 300])
def test_a_longer_start_can_be_allowed(consumer, hanging, settings, timeout):
    settings.ONBEAT_START_TIMEOUT = timeout
    [runner] = consumer.slots.busy
    runner.asked_at -= 100
    runner.check()
    assert not runner.doomed


@pytest.mark.parametrize(("is_cancelled", "state"), [(True, "cancelled"), (False, "pending")])
def test_a_run_whose_runner_hangs_can_be_cancelled_and_is_handed_back_at_a_stop(consumer, hanging, is_cancelled, state):
    client.cancel(hanging) if is_cancelled else consumer.abort("Stopped.")
    work_until(consumer, lambda: runs.get(hanging.pk).state != "running")
    assert runs.get(hanging.pk).state == state
    assert is_cancelled or runs.get(hanging.pk).attempt == 0


def test_failures_that_are_far_apart_are_not_one_trouble():
    record, began = starts.Starts(), []
    for later_by in (0, 0, starts.FORGOTTEN_SECONDS + 1):
        record.fail(OSError("No memory"), time.monotonic() + later_by)
        began.append(loops.troubles()[starts.CHORE]["since"])
    loops.note_success(starts.CHORE)
    assert began[0] == began[1] < began[2]
