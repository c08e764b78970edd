"""A Celery worker whose runners cannot start says so, and loses nothing."""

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


def test_a_runner_that_hangs_as_it_starts_is_reported_and_its_run_can_be_cancelled(consumer, switch, monkeypatch):
    monkeypatch.setattr(starts, "SLOW_SECONDS", 0)
    switch.write_text("hang")
    run = client.trigger("noop")
    work_until(consumer, lambda: switch.with_suffix(".times").exists() and vitals.failing_chores())
    assert "worker_process_init may be stuck" in vitals.failing_chores()[0].error
    client.cancel(run)
    work_until_all_end(consumer)
    assert runs.get(run.pk).state == "cancelled"
