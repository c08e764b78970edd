"""What a scheduler's `problem` says about a value that plain SQL wrote, and when it is cleared."""

import inspect
import json
import sys

import pytest
from django.core.exceptions import ValidationError
from django.db import connection

from schedulers import client, db
from schedulers.beat import inspection
from schedulers.beat.rabbitmq import messages
from schedulers.models import Calendar, Reminder, Scheduler, SchedulerExecution
from schedulers.operations import schedules
from tests.support.admin import SCHEDULERS, Visitor
from tests.support.api import client_for
from tests.support.sql_values import store
from tests.support.triggers import after, event

IS_MYSQL = connection.vendor == "mysql"
only_sqlite = pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite's shell ignores foreign keys")


@pytest.mark.parametrize(
    ("column", "value", "good"),
    [("retry_delay", "-5", 5), ("end_at", "'9999-12-31 23:59:59'", None), ("jitter", "-5", 0)],
)
def test_the_row_is_flagged_shown_and_corrected(sim, make, column, value, good):
    scheduler, api = make(schedule="* * * * *"), client_for()
    assert store(scheduler, column, value)
    sim.advance(31)
    shown = api.get(f"/schedulers/{scheduler.pk}").json()
    assert shown["state"] == "invalid" and shown["problem"].startswith(f"{column}: The stored value cannot be used.")
    assert shown["problem"] in Visitor().read(f"{SCHEDULERS}{scheduler.pk}/")
    assert api.patch(f"/schedulers/{scheduler.pk}", {column: good}).json()["state"] == "active"
    sim.advance(60)
    assert scheduler.executions.latest("pk").state == "succeeded"


@only_sqlite
def test_a_missing_target_is_named_by_its_column(sim, make):
    scheduler, api = make(schedule="0 0 1 1 *"), client_for()
    assert store(scheduler, "worker_id", 404)
    sim.advance(5)
    url = f"/schedulers/{scheduler.pk}"
    assert api.get(url).json()["problem"].startswith("worker_id: There is no worker 404.")
    assert api.patch(url, {"app": "etl"}).status_code == 400
    assert "There is no worker 404." in api.post(f"{url}/run").content.decode()
    messages.accept(json.dumps({"type": "worker", "id": 404, "scheduler_id": scheduler.pk}).encode())
    assert "There is no worker 404." in SchedulerExecution.objects.get().failed_reason
    assert api.patch(url, {"worker_id": scheduler.worker_id}).json()["state"] == "active"


@pytest.mark.parametrize(("column", "value"), [("params", """'{"size": 1e400}'"""), ("steps", "'[-1e400]'")])
def test_json_that_could_not_be_written_again_is_flagged_and_can_be_deleted(sim, make, column, value):
    scheduler, api = make(schedule="* * * * *"), client_for()
    assert store(scheduler, column, value)
    sim.advance(31)
    assert api.get(f"/schedulers/{scheduler.pk}").json()["problem"].startswith(f"{column}: ")
    assert api.delete(f"/schedulers/{scheduler.pk}").status_code == 204


@pytest.mark.parametrize("column", ["params", "every"])
def test_json_that_python_can_only_just_read_can_be_shown_and_corrected(sim, make, column):
    scheduler, api = make(schedule="* * * * *"), client_for()
    # Writing it takes more of the stack than reading it.
    depth = sys.getrecursionlimit() - len(inspect.stack(0))
    for spare in range(20, 120, 20):
        assert store(scheduler, column, f"'{'[' * (depth - spare)}{']' * (depth - spare)}'")
        assert api.get(f"/schedulers/{scheduler.pk}").status_code == 200
        assert schedules.check({column: None}, schedules.get(scheduler))
        assert api.patch(f"/schedulers/{scheduler.pk}", {column: None}).status_code == 200


def test_a_plan_that_sql_moved_far_ahead_starts_again_when_it_is_resumed(sim, make):
    scheduler = make(schedule="* * * * *")
    assert store(scheduler, "planned_after", "'2038-01-01'")
    schedules.pause(scheduler)
    schedules.resume(scheduler)
    sim.advance(31)
    assert states(scheduler) == ["succeeded"]


def test_a_scheduler_that_sql_dated_in_the_future_still_hears_its_triggers(sim, make):
    scheduler = make(triggers=[event("go")])
    assert store(scheduler, "created_at", "'2038-01-01'")
    sim.advance(2)
    client.send_event("go")
    sim.advance(1)
    assert states(scheduler) == ["succeeded"]


@pytest.mark.skipif(not IS_MYSQL, reason="Only MySQL's max_runs is unsigned")
def test_a_limit_of_runs_too_large_to_plan_is_lowered(sim, make):
    scheduler = make(schedule="* * * * *")
    assert store(scheduler, "max_runs", 2**32 - 1)
    sim.advance(31)
    assert (schedules.get(scheduler).max_runs, states(scheduler)) == (2**31 - 1, ["succeeded"])


def test_only_a_worker_can_be_made_always_on(sim, make):
    scheduler = make(reminder_id=Reminder.objects.create(name="pay").pk, params={"recipients": "a@example.com"})
    assert store(scheduler, "stay_alive", "TRUE")
    sim.advance(1)
    assert schedules.get(scheduler).problem == "stay_alive: Only a worker can be always on."
    assert not schedules.update(scheduler, {"stay_alive": False}).problem


@only_sqlite
def test_a_scheduler_whose_calendar_is_gone_does_not_run_without_it(sim, make):
    calendar, api = Calendar.objects.create(name="closed today", closed_dates=["01-07"]), client_for()
    scheduler = make(schedule="0 9 * * *", calendar_id=calendar.pk)
    db.query(f"DELETE FROM {db.table(Calendar)}")
    sim.advance(2)
    url = f"/schedulers/{scheduler.pk}"
    assert api.get(url).json()["problem"].startswith(f"calendar_id: There is no calendar {calendar.pk}.")
    assert api.get(f"{url}/preview").status_code == 200
    assert api.patch(url, {"app": "etl"}).status_code == 400
    assert api.patch(url, {"calendar_id": None}).json()["state"] == "active"


def states(scheduler):
    return list(scheduler.executions.order_by("pk").values_list("state", flat=True))


def test_triggers_that_sql_adds_changes_and_removes_are_put_in_force(sim, make):
    scheduler = make()
    for written, runs in ((["a"], 1), (["b"], 1), (["b", "a"], 2), ([], 2)):
        entries = [event(name) for name in written] or None
        Scheduler.objects.filter(pk=scheduler.pk).update(triggers=entries, trigger_mode="or")
        sim.advance(2)
        client.send_event("a")
        sim.advance(1)
        assert states(scheduler) == ["succeeded"] * runs


@pytest.mark.parametrize(
    "value",
    [
        "'[{'",
        "'7'",
        "'[7]'",
        """'[{"type": "event", "name": "SURROGATE"}]'""".replace("SURROGATE", "\\" * (1 + IS_MYSQL) + "ud800"),
        """'[{"type": "event", "name": "go", "mtach": {"a": 1}}]'""",
        """'[{"type": "job", "scheduler_id": 999999}]'""",
        """'[{"type": "time", "schedule": "never"}]'""",
    ],
)
def test_triggers_that_sql_broke_are_flagged_and_lose_no_event_silently(sim, make, value):
    scheduler = make(triggers=[event("go")])
    sim.advance(2)
    assert store(scheduler, "triggers", value)
    sim.advance(2)
    client.send_event("go")
    sim.advance(1)
    assert schedules.get(scheduler).problem.startswith("triggers: ")
    assert Visitor().get(f"{SCHEDULERS}{scheduler.pk}/change/").status_code == 200
    assert not schedules.pause(scheduler).status and schedules.get(scheduler).problem
    Scheduler.objects.filter(pk=scheduler.pk).update(triggers=[event("go")], status=True)
    sim.advance(2)
    client.send_event("go")
    sim.advance(1)
    assert states(scheduler) == ["skipped", "succeeded"]


@pytest.mark.parametrize(
    ("column", "value"), [("unique", "'no'"), ("steps", "'7'"), ("steps", """'["gone"]'"""), ("key", "'tenant'")]
)
def test_other_columns_that_sql_broke_are_flagged_until_they_are_corrected(sim, make, column, value):
    scheduler = make(schedule="0 0 1 1 *")
    sim.advance(2)
    assert store(scheduler, column, value)
    sim.advance(5)
    assert schedules.get(scheduler).problem.startswith(f"{column}: ")
    with pytest.raises(ValidationError, match="tenant" if column == "key" else column):
        schedules.update(scheduler, {"description": "An edit that does not correct it"})
    assert store(scheduler, column, "NULL")
    sim.advance(2)
    assert not schedules.get(scheduler).problem


def test_triggers_are_put_in_force_once_their_cause_is_corrected_in_another_row(sim, make):
    first = make(triggers=[event("go")])
    second = make(triggers=[after(first)])
    Scheduler.objects.filter(pk=first.pk).update(triggers=[after(second)])
    for _ in range(3):
        sim.advance(1)
    assert "cycle" in schedules.get(first).problem
    schedules.update(second, {"triggers": None})
    for _ in range(inspection.ROUNDS):
        sim.advance(1)
    client.trigger(second)
    sim.advance(1)
    assert states(first) == ["succeeded"]
