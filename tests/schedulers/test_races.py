"""Beats, editors and Celery workers at the same rows at the same time, each on a connection of its own."""

import itertools
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from celery import current_app
from django.db import connection

from schedulers import db
from schedulers.beat import firing
from schedulers.db import bulk, write_lock
from schedulers.lifecycle import claims, finishing, recovery
from schedulers.lifecycle.records import ClaimRequest, Outcome
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.operations import runs, schedules
from tests.support.races import together

pytestmark = pytest.mark.django_db(transaction=True)

EIGHT = datetime(2030, 1, 7, 8, tzinfo=UTC)


class Killed(BaseException):
    pass


def test_a_beat_killed_at_any_statement_around_a_one_time_date_leaves_one_execution(sim, make):
    for last_statement in itertools.count():
        scheduler = make(date_time=datetime.fromtimestamp(sim.now.timestamp() + 1, UTC))
        sim.jump(1)
        statements = itertools.count()

        def dying(execute, *arguments, statements=statements, last=last_statement):
            if next(statements) == last:
                raise Killed
            return execute(*arguments)

        with suppress(Killed), connection.execute_wrapper(dying):
            firing.Firing().tick(sim.now)
        db.reconnect()
        sim.advance(5)
        assert [execution.state for execution in scheduler.executions.all()] == ["succeeded"]
        assert not Scheduler.objects.get(pk=scheduler.pk).status
        if next(statements) <= last_statement:
            break
    assert last_statement > 5


def test_jobs_that_finish_just_as_their_leases_expire_are_never_both_succeeded_and_retried(sim, make):
    runs.run_many(make(overlap="allow").pk, [{}] * 60)
    held = [claims.claim(ClaimRequest("default", 1, "expired", claims.new_token()), sim.now)[0] for _ in range(60)]
    at = sim.now.timestamp()
    finishes = [lambda claim=claim: finishing.finish([Outcome(claim, at, at, "1")], sim.now) for claim in held]
    finishes[0]()
    together(finishes[1:30], finishes[30:59], [*finishes[1:3], lambda: recovery.reap(sim.now)])
    finishes[-1]()

    found = SchedulerExecution.objects.values_list("state", "result", "retry_count", "past_attempts__ending")
    assert set(found) == {("succeeded", 1, 0, None), ("retrying", None, 1, "lost")}


def test_saving_and_deleting_others_at_the_due_time_costs_none_of_ten_thousand_its_run(sim, make):
    edited = [make(schedule="0 8 * * *") for _ in range(20)]
    row = Scheduler.objects.values("worker_id", "schedule", "next_run_at", "planned_after", "created_at")[0]
    bulk.insert_rows(Scheduler, [row | {"app": "bystander"}] * 10_000)
    sim.tick()
    sim.jump(30)

    def beat():
        while firing.fire_batch(sim.now):
            pass

    saves = [lambda s=s: schedules.update(s.pk, {"description": "saved"}) for s in edited[:10]]
    deletes = [lambda s=s: schedules.delete(s.pk) for s in edited[10:]]
    deletes.pop()()
    together([beat], [beat], saves, deletes, [lambda: make(schedule="0 9 * * *")] * 5)
    beat()

    staying = Scheduler.objects.filter(schedule="0 8 * * *")
    made = SchedulerExecution.objects.filter(state="pending", scheduled_for=EIGHT, executed_at=EIGHT)
    assert sorted(made.values_list("scheduler_id", flat=True)) == sorted(staying.values_list("pk", flat=True))
    # A deletion that comes before the firing records its slot as skipped, and a later one cancels the run.
    others = SchedulerExecution.objects.exclude(state="cancelled")
    of_deleted = others.filter(state="skipped").exclude(scheduler_id__in=list(staying.values_list("pk", flat=True)))
    assert 1 <= of_deleted.count() <= 10
    assert made.count() == 10_010 == others.count() - of_deleted.count()


def test_only_the_schedulers_zone_matters(sim, make, settings, monkeypatch, request):
    request.addfinalizer(db.reconnect)
    # Django moves the process's own zone with its setting, and puts both back afterwards.
    settings.TIME_ZONE = "America/Los_Angeles"
    monkeypatch.setitem(current_app.conf, "timezone", "Australia/Sydney")
    with monkeypatch.context() as host:
        host.setenv("TZ", "Asia/Kathmandu")
        time.tzset()
    if connection.vendor == "mysql":
        db.query("SET time_zone = '-03:30'")
    elif connection.vendor == "postgresql":
        monkeypatch.setenv("PGTZ", "Africa/Nairobi")
        db.reconnect()

    scheduler = make(schedule="0 17 * * *", timezone="Asia/Tokyo")
    sim.advance(86400)
    execution = scheduler.executions.get()
    assert (execution.execution_key, execution.state) == ("cron-2030-1-7-8-0", "succeeded")
    assert execution.scheduled_for == execution.executed_at == execution.finished_at == EIGHT


def test_on_sqlite_a_request_lets_firing_have_the_write_lock_first(monkeypatch):
    if connection.vendor != "sqlite":
        pytest.skip("Only SQLite has one write lock.")
    order, yielding = [], threading.Event()
    monkeypatch.setattr(write_lock, "YIELD_SECONDS", 60)
    monkeypatch.setattr(write_lock, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: yielding.set()))

    def request():
        with db.operation():
            order.append("request")

    def firing():
        with write_lock.waiting_in_line(is_request=False):
            started.set()
            assert yielding.wait(60)
            order.append("firing")

    started = threading.Event()
    together([firing], [started.wait, request])
    assert order == ["firing", "request"]
