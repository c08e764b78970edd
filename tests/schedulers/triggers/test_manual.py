"""The examples in docs/triggers.md, and the usual ways to schedule a pipeline."""

import json
from unittest import mock

import pytest

from schedulers.models import Scheduler, Worker
from tests.support.api import client_for
from tests.support.docs import blocks
from tests.support.triggers import at, files, put, started, story, until
from workers.jobs import handlers

PAGE = "docs/triggers.md"


@pytest.fixture
def examples(sim):
    with mock.patch.dict(handlers.registered, clear=True):
        exec("\n".join(blocks(PAGE, "python")), {"__name__": "__main__"})
        yield


def test_the_summary_follows_the_load(sim, examples):
    until(sim, "08 12:00")
    summary = Scheduler.objects.get(name="summary")
    assert story(summary) == [("08 04:00", ["job"]), ("08 06:00", "covered")]
    assert started(summary)[0].result == [{"rows": 1200}]


def test_the_event_counts_once_from_python_and_over_http(sim, examples):
    assert client_for("operator").post("/events", json.loads(blocks(PAGE, "json")[0])).status_code == 201
    sim.run()
    assert Scheduler.objects.get(name="send-receipt").executions.get().result == 1042


def test_the_watcher_takes_the_days_orders(sim, make, tmp_path):
    body = json.loads(blocks(PAGE, "json")[1]) | {"location": str(tmp_path)}
    scheduler = make(triggers=[{"type": "watcher", "watcher_id": client_for().post("/watchers", body).json()["id"]}])
    put(tmp_path, {"orders_20300107_eu.csv": b"x", "orders_20300106.csv": b"x"})
    sim.advance(30)
    assert files(scheduler) == [["orders_20300107_eu.csv"]]


@pytest.mark.parametrize(
    ("schedule", "first_three"),
    [
        ("0 2 * * *", ["08 02:00", "09 02:00", "10 02:00"]),
        ("0/15 9-17 * * 1-5", ["07 09:00", "07 09:15", "07 09:30"]),
        ("0 0 8 ? * 2#1", ["07 08:00", "04 08:00", "04 08:00"]),
        ("0 15 * * MON", ["07 15:00", "14 15:00", "21 15:00"]),
        ("@every 1h", ["07 08:00", "07 09:00", "07 10:00"]),
    ],
)
def test_a_time_condition_takes_what_a_schedule_takes(sim, make, schedule, first_three):
    timed, triggered = make(schedule=schedule, max_runs=3), make(triggers=[at(schedule)], max_runs=3)
    while timed.next_run_at:
        sim.advance(timed.next_run_at - sim.now)
        timed.refresh_from_db()
    assert [when for when, _ in story(triggered)] == first_three
    assert [e.scheduled_for for e in started(triggered)] == [e.scheduled_for for e in started(timed)]


@pytest.mark.parametrize(("mode", "expected"), [("and", ["08 06:00"]), ("or", ["08 05:00", "09 06:00"])])
def test_a_step_combines_with_a_time(sim, make, mode, expected):
    worker = Worker.objects.create(name="etl", steps=[{"name": "load", "handler": "noop"}])
    make(worker_id=worker.pk, app="etl", date_time="2030-01-08T05:00:00Z")
    report = make(triggers=[{"type": "process", "app": "etl", "step": "load"}, at("0 0 6 * * ?")], trigger_mode=mode)
    until(sim, "09 12:00")
    assert [f"{e.scheduled_for:%d %H:%M}" for e in started(report)] == expected
