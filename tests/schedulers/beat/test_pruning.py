from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session

from schedulers import stats
from schedulers.beat import pruning
from schedulers.lifecycle import retention
from schedulers.models import Attempt, AuditEntry, Event, LogChunk, SchedulerExecution, WatchedFile, Watcher
from schedulers.operations import runs, schedules
from schedulers.process import loops
from schedulers.stats import rollup
from tests.support.pruning import prune as prune_all

DAY = 86400


@pytest.fixture
def prune(sim):
    def one_round(after_days):
        """Returns how many batches it took."""
        sim.jump(after_days * DAY)
        rollup.catch_up(sim.now)
        return prune_all(sim.now)

    return one_round


@pytest.fixture
def ran(sim):
    def run(scheduler, **request):
        execution = runs.run(scheduler.pk, request)
        sim.advance(1)
        return execution.pk

    return run


def kept():
    return set(SchedulerExecution.objects.values_list("pk", flat=True))


def test_history_goes_after_its_retention_and_the_record_says_how_far(sim, make, ran, prune):
    scheduler = make("echo")
    old = ran(scheduler)
    finished_at = runs.get(old).finished_at
    sim.jump(2 * DAY)
    recent, last = ran(scheduler), ran(scheduler)

    prune(after_days=87)
    assert (kept(), retention.pruned_until()) == ({old, recent, last}, None)
    prune(after_days=2)
    assert (kept(), retention.pruned_until()) == ({recent, last}, finished_at)


def test_dead_letters_unfinished_runs_and_each_schedulers_last_runs_stay(sim, make, ran, prune):
    scheduler = make("fail", max_retries=0, params={"times": 0})
    failing = {"params": {"times": 1}}
    _, last_success = ran(scheduler), ran(scheduler)
    dismissed, dead, last_started = (ran(scheduler, **failing) for _ in range(3))
    runs.dismiss(dismissed), runs.dismiss(last_started)
    _, last, waiting = (runs.run(scheduler.pk, {"at": "2040-01-01T00:00:00Z"}).pk for _ in range(3))
    runs.cancel_many(SchedulerExecution.objects.exclude(pk=waiting))

    prune(after_days=400)
    assert kept() == {last_success, dead, last_started, last, waiting}
    assert set(Attempt.objects.values_list("execution_id", flat=True)) == {dead, last_started}


def test_a_deleted_schedulers_history_goes_whole(make, ran, prune):
    scheduler = make()
    ran(scheduler)
    schedules.delete(scheduler.pk)
    prune(after_days=91)
    assert not kept()


def test_logs_go_before_their_history_unless_the_run_is_dead_or_the_last(make, ran, prune):
    printing, failing = make("echo"), make("fail", max_retries=0)
    old, last, dead, last_dead = ran(printing), ran(printing), ran(failing), ran(failing)
    prune(after_days=31)
    assert kept() == {old, last, dead, last_dead}
    assert set(LogChunk.objects.values_list("execution_id", flat=True)) == {last, dead, last_dead}


def test_an_idempotency_key_outlasts_a_shorter_history(settings, make, ran, prune):
    settings.ONBEAT_KEEP_HISTORY_DAYS = "1"
    scheduler = make()
    keyed, plain, last = ran(scheduler, idempotency_key="invoice-7"), ran(scheduler), ran(scheduler)
    prune(after_days=29)
    assert kept() == {keyed, last} and plain not in kept()
    assert runs.run(scheduler.pk, {"idempotency_key": "invoice-7"}).pk == keyed
    prune(after_days=2)
    assert kept() == {last}


def test_a_pruned_slot_does_not_fire_again_and_the_figures_do_not_fall(sim, settings, make, prune):
    settings.ONBEAT_KEEP_HISTORY_DAYS = 0.5
    scheduler = make(schedule="0-4 8 * * *", missed="all")
    sim.advance(600)
    rollup.catch_up(sim.now)
    before = stats.totals()
    prune(after_days=0.6)
    sim.run()
    assert [execution.execution_key for execution in scheduler.executions.all()] == ["cron-2030-1-7-8-4"]
    assert stats.totals() == before


def test_batches_are_small_and_step_over_what_stays(sim, make, prune, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 4)
    monkeypatch.setattr(pruning, "rules", [pruning.history])
    last_runs = {runs.run(make().pk).pk for _ in range(8)}
    busy = runs.run_many(make(overlap="allow").pk, [{}] * 12)
    sim.run()
    assert prune(after_days=91) == 5
    assert kept() == last_runs | {busy[-1].pk}


def test_events_and_audit_entries_go_but_a_file_that_is_still_there_is_remembered(sim, make, prune):
    make()
    Event.objects.create(name="invoice.paid", received_at=sim.now)
    watcher = Watcher.objects.create(name="drop", location="/srv/drop")
    for name, gone_at in (("there", None), ("gone", sim.now), ("just gone", sim.now + timedelta(days=400))):
        WatchedFile.objects.create(watcher=watcher, name=name, name_digest=name, since=sim.now, gone_at=gone_at)

    prune(after_days=31)
    assert not Event.objects.exists() and AuditEntry.objects.exists()
    prune(after_days=370)
    assert not AuditEntry.objects.exists()
    assert set(WatchedFile.objects.values_list("name", flat=True)) == {"there", "just gone"}


def test_pruning_goes_on_past_a_whole_batch_that_is_spared(sim, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    ids = [Event.objects.create(name="invoice.paid", received_at=sim.now).pk for _ in range(7)]
    wanted = {ids[0], ids[1], ids[5]}
    assert len(list(pruning.in_batches(Event.objects.all(), spare=wanted.intersection))) == 4
    assert set(Event.objects.values_list("pk", flat=True)) == wanted


def test_expired_logins_go(sim, prune):
    for days in (1, 3):
        Session.objects.create(session_key=f"{days} days", expire_date=sim.now + timedelta(days=days))
    prune(after_days=2)
    assert Session.objects.get().pk == "3 days"


def test_zero_keeps_for_ever_and_a_bad_setting_stops_only_its_own_rule(sim, settings, make, ran, prune):
    scheduler = make("echo")
    both = {ran(scheduler), ran(scheduler)}
    settings.ONBEAT_KEEP_HISTORY_DAYS = 0
    prune(after_days=1000)
    assert kept() == both

    Event.objects.create(name="old", received_at=sim.now - timedelta(days=31))
    settings.ONBEAT_KEEP_LOGS_DAYS = -1
    pruner = pruning.Pruner()
    while pruner.tick(sim.now) != pruning.RETRY_SECONDS:
        pass
    assert not Event.objects.exists()
    assert "ONBEAT_KEEP_LOGS_DAYS must be from 0" in str(loops.troubles())
