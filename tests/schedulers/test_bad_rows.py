"""Whatever plain SQL puts in any column of one scheduler, that row's trouble stays its own."""

import pytest
from django.core.exceptions import ValidationError
from django.db import DatabaseError, connection, transaction

from schedulers import client, db, stats, why
from schedulers.beat import inspection
from schedulers.beat.rechecker import Rechecker
from schedulers.beat.recovery import Admitter
from schedulers.beat.replanner import Replanner
from schedulers.definition_files import exporting
from schedulers.lifecycle import recovery
from schedulers.models import Scheduler
from schedulers.operations import schedules
from tests.support.admin import SCHEDULERS, Visitor
from tests.support.api import client_for
from tests.support.pruning import prune
from tests.support.triggers import after, event

COLUMNS = [field.column for field in Scheduler._meta.concrete_fields if not field.primary_key and not field.generated]
IS_MYSQL = connection.vendor == "mysql"
VALUES = {
    "sqlite": ["'5m'", "-1", "1e400", "x'e9'", "CAST(x'e9' AS TEXT)", "'2030-13-45'"],
    "postgresql": ["'infinity'", "'-1'", "'NaN'", "'5m'", "'0001-01-01 BC'"],
    "mysql": ["'2030-00-00'", "-1", "'5m'", "1e300"],
}


def store(scheduler, column, value):
    """Unless the database itself refuses it."""
    try:
        with transaction.atomic():
            db.query(f"UPDATE {db.table(Scheduler)} SET {db.quoted(column)} = {value} WHERE id = {scheduler.pk}")
            if connection.vendor == "postgresql":
                connection.check_constraints()
    except DatabaseError:
        return False
    return True


@pytest.mark.parametrize("value", VALUES[connection.vendor])
def test_a_bad_value_in_any_column_harms_no_other_row_and_no_loop(sim, make, value):
    load = make()
    timed, listening = {"schedule": "* * * * *"}, {"triggers": [event("go"), after(load)], "trigger_mode": "or"}
    bad = [(make("fail", **fields), column) for column in COLUMNS for fields in (timed, listening)]
    healthy = [make(**timed), make(**listening)]
    # Each has a run that was claimed by a process which has since died.
    for scheduler, _ in [*bad, (healthy[0], "")]:
        client.trigger(scheduler, {"times": 1})
    while sim.claim():
        pass
    stored = [scheduler for scheduler, column in bad if store(scheduler, column, value)]
    assert stored

    recovery.reap(sim.now)
    client.send_event("go")
    client.trigger(load)
    sim.advance(31)
    for chore in (Replanner(), Rechecker(), Admitter()):
        chore.tick(sim.now)
    prune(sim.now)
    assert [[run.state for run in scheduler.executions.order_by("pk")] for scheduler in healthy] == [
        ["succeeded", "skipped"],
        ["succeeded", "succeeded"],
    ]
    assert not Scheduler.objects.filter(pk__in=[scheduler.pk for scheduler in healthy]).exclude(problem="")

    api, admin = client_for(), Visitor()
    for path in ("/schedulers?limit=1000", "/executions", "/stats", "/metrics", "/queues"):
        assert api.get(path).status_code == 200, path
    assert admin.get(SCHEDULERS).status_code == admin.get("/admin/").status_code == 200
    assert stats.forecast() and exporting.export()
    for scheduler in stored:
        # A row is flagged unless it could be saved as it is. A triggered one's calendar has no effect.
        if not (found := schedules.get(scheduler.pk)).problem and not (found.triggers and found.calendar_id):
            schedules.check({}, found)
        assert why.explain(scheduler.pk).findings
        assert not schedules.pause(scheduler.pk).status
        schedules.delete(scheduler.pk)


@pytest.mark.parametrize(
    ("column", "value", "good"), [("retry_delay", "-5", 5), ("end_at", "'9999-12-31 23:59:59'", None)]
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


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite's shell ignores foreign keys")
def test_a_missing_target_is_named_by_its_column(sim, make):
    scheduler, api = make(schedule="0 0 1 1 *"), client_for()
    assert store(scheduler, "worker_id", 404)
    sim.advance(5)
    url = f"/schedulers/{scheduler.pk}"
    assert api.get(url).json()["problem"].startswith("worker_id: There is no worker 404.")
    assert api.patch(url, {"app": "etl"}).status_code == 400
    assert "There is no worker 404." in api.post(f"{url}/run").content.decode()
    assert api.patch(url, {"worker_id": scheduler.worker_id}).json()["state"] == "active"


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
