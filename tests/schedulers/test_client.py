import itertools
import threading
from datetime import timedelta
from functools import partial

import pytest
from django.core.exceptions import ValidationError
from django.db import connection, transaction

from schedulers import client, conf, db
from schedulers.beat.declarer import Declarer
from schedulers.errors import Conflict, NotFound, error_message
from schedulers.models import AuditEntry, Event, Reminder, Scheduler, SchedulerExecution, Worker
from schedulers.operations import declared, queues, schedules
from schedulers.triggers import events
from tests.support.jobs import echo, noop


def test_start_up_code_may_create_its_schedules_again(sim):
    first = client.create_schedule(
        "digest", handler=echo, cron="0 8 * * *", payload={"a": 1}, timeout=timedelta(hours=1)
    )
    entries = AuditEntry.objects.count()
    sim.jump(45)
    again = client.create_schedule("digest", handler=echo, cron="0 8 * * *", payload={"a": 1}, timeout=3600)
    assert (again.pk, again.version, again.next_run_at) == (first.pk, 1, first.next_run_at)
    assert AuditEntry.objects.count() == entries

    schedules.pause("digest")
    changed = client.create_schedule("digest", handler=echo, cron="0 9 * * *")
    assert (changed.pk, changed.schedule, changed.status) == (first.pk, "0 9 * * *", False)


def test_processes_that_start_together_make_one_schedule(transactional_db):
    together, made = threading.Barrier(4, timeout=60), []

    def start():
        try:
            together.wait()
            made.append(client.create_schedule("digest", handler=echo, cron="0 8 * * *").pk)
        finally:
            connection.close()

    threads = [threading.Thread(target=start) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert made == [Scheduler.objects.get().pk] * 4 and Worker.objects.count() == 1


def test_a_handler_has_one_worker_however_many_schedules_run_it(sim):
    Worker.objects.create(name="echo", command=["echo"])
    made = [client.create_schedule("a", handler=echo), client.create_schedule("b", handler="echo")]
    assert {(s.worker.name, s.worker.handler) for s in (*made, client.create_schedule("echo"))} == {
        ("echo (handler)", "echo")
    }


def test_schedules_are_changed_listed_and_deleted(sim):
    client.create_schedule("a", handler=echo, app="shop")
    client.create_schedule("b", reminder_id=Reminder.objects.create(name="r", message="Hello").pk, enabled=False)
    assert client.update_schedule("b", handler=noop).target.handler == "noop"
    assert [[s.name for s in client.list_schedules(**f)] for f in ({}, {"enabled": False}, {"app": "shop"})] == [
        ["a", "b"],
        ["b"],
        ["a"],
    ]
    waiting = client.schedule_job("a", timedelta(hours=1))
    client.delete_schedule("a")
    with pytest.raises(client.RunFailed, match="cancelled: Its scheduler was deleted"):
        client.wait(waiting)
    with pytest.raises(NotFound):
        client.trigger("a")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cron": "61 * * * *"}, "schedule:"),
        ({"cron": "* * * * *", "schedule": "* * * * *"}, "cron: Is another name for schedule"),
        ({"timezon": "UTC"}, "Did you mean timezone?"),
        ({"handler": print}, "has the @handler decorator"),
        ({"payload": {"a": object()}}, "params: Cannot be stored as JSON"),
        ({"payload": {"a": float("nan")}}, "params: Cannot be stored as JSON"),
    ],
)
def test_a_refused_schedule_leaves_nothing_behind(sim, fields, cause):
    with pytest.raises(ValidationError) as raised:
        client.create_schedule("echo", **fields)
    assert cause in error_message(raised.value) and not Worker.objects.exists()


def test_a_payload_is_data_and_never_a_template(sim):
    client.create_schedule("echo", payload={"day": "{{today}}", "kept": 1})
    result = client.wait(client.trigger(echo, {"text": "{{today}} {{nonsense}}"}))
    assert result == {"day": "2030-01-07", "kept": 1, "text": "{{today}} {{nonsense}}"}


def test_a_run_for_later_waits_and_a_repeated_key_makes_no_second(sim):
    at = sim.now + timedelta(hours=1)
    run = client.schedule_job(echo, at, {"n": 1}, idempotency_key="order-1")
    assert client.trigger(echo, {"n": 2}, idempotency_key="order-1") == run
    with pytest.raises(TimeoutError, match="still pending after 60 s"):
        client.wait(run, timeout=60)
    assert (client.wait(run), sim.now) == ({"n": 1}, at)


def test_many_runs_are_made_all_or_nothing_in_a_fixed_number_of_queries(sim, django_assert_max_num_queries):
    client.create_schedule("echo", overlap="allow")
    for refused in ([{}, 5], itertools.repeat({})):
        with pytest.raises(ValidationError):
            client.trigger_many(echo, refused)
    assert not SchedulerExecution.objects.exists()
    with django_assert_max_num_queries(15):
        made = client.trigger_many(echo, ({"n": n} for n in range(500)), idempotency_keys=map(str, range(500)))
    assert [run.params["n"] for run in made] == list(range(500))
    assert client.trigger_many(echo, [{}], idempotency_keys=["7"]) == [made[7]]


def test_a_transaction_that_rolls_back_runs_nothing(sim):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        client.trigger(echo, {"n": 1 / 1})
        client.trigger(echo, {"n": 1 / 0})
    assert sim.work() == 0 and not SchedulerExecution.objects.exists()


def test_waiting_that_could_never_end_is_refused(db):
    with pytest.raises(Conflict, match="inside a transaction"):
        client.wait(client.trigger(noop))


def test_in_test_mode_waiting_on_a_paused_queue_says_so(sim):
    queues.pause("default")
    with pytest.raises(TimeoutError, match="never end"):
        client.wait(client.trigger(noop))


def test_a_handler_never_runs_a_namesake_that_runs_something_else(sim):
    client.create_schedule("echo", handler=noop)
    with pytest.raises(Conflict, match="does not run the handler"):
        client.trigger(echo)


def test_stats_and_metrics_count_the_runs(sim):
    client.trigger_many("fail", [{"times": 0}, {"times": 0}, {"permanent": True}])
    sim.run()
    stats, metrics = client.stats("fail"), client.metrics()
    assert (stats.total_runs, stats.success_count, stats.failure_count) == (3, 2, 1)
    assert (metrics.completed_today, metrics.failed_today) == (2, 1)


def test_schedules_created_at_import_are_stored_when_beat_starts(sim, monkeypatch, caplog):
    monkeypatch.setattr(declared, "waiting", {})
    with monkeypatch.context() as loading:
        loading.setattr(declared, "held_back", True)
        client.create_schedule("bad", handler=noop, cron="61 * * * *")
        first = client.create_schedule("first", handler=noop)
        client.create_schedule("second", handler=noop, triggers=[{"type": "job", "scheduler_id": first.id}])
    assert not Scheduler.objects.exists()
    Declarer().tick(sim.now)
    assert "create_schedule('bad') was refused: schedule:" in caplog.text
    client.trigger(first)
    sim.run()
    assert client.stats("second").success_count == 1


def test_a_payload_that_holds_itself_is_refused(sim):
    loop = {}
    loop["a"] = loop["b"] = loop
    for call in (partial(client.trigger, noop), partial(client.send_event, "go")):
        with pytest.raises(ValidationError):
            call(loop)


def test_a_delay_that_overflows_and_a_name_that_is_not_text_are_refused(sim):
    for delay in (timedelta.max, timedelta.min):
        with pytest.raises(ValidationError, match="'at'"):
            client.schedule_job(noop, delay)
    with pytest.raises(NotFound):
        client.trigger("\ud800")
    assert not SchedulerExecution.objects.exists()


@pytest.mark.parametrize(("limit", "most"), [("MAX_EVENT_BYTES", 1000), ("MAX_EVENT_RUNS", 5)])
def test_events_whose_copies_would_be_too_many_are_refused_before_any_is_stored(make, monkeypatch, limit, most):
    monkeypatch.setattr(conf, limit, most)
    for _ in range(3):
        make(triggers=[{"type": "event", "name": "go"}])
    with pytest.raises(ValidationError, match="Send fewer"):
        events.send_many([{"name": "go", "payload": "x" * 200}] * 2)
    assert not Event.objects.exists()


def test_a_request_takes_one_statement_and_still_sees_each_edit_by_plain_sql(make, django_assert_num_queries):
    make(name="sync", params={"to": "all"}, overlap="allow")
    client.trigger("sync")
    with django_assert_num_queries(1):
        client.trigger("sync")
    db.query(f"UPDATE {db.quoted('Scheduler')} SET params = %s", ['{"to": "ALL"}'])
    assert client.trigger("sync").params == {"to": "ALL"}
    db.query(f"UPDATE {db.quoted('Worker')} SET params_schema = %s", ['{"required": ["cc"]}'])
    with pytest.raises(ValidationError, match="cc"):
        client.trigger("sync")


@pytest.mark.parametrize("unique", ["[]", "{}"])
def test_an_empty_unique_that_plain_sql_has_stored_is_no_unique(make, unique):
    scheduler = make()
    db.query(f"UPDATE {db.quoted('Scheduler')} SET {db.quoted('unique')} = %s", [unique])
    assert client.trigger(scheduler) != client.trigger(scheduler)
