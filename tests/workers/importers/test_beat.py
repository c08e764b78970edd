import json
from datetime import UTC, datetime, timedelta

import pytest
from celery import current_app, shared_task
from celery.app.routes import Router, prepare
from celery.beat import BeatLazyFunc
from celery.schedules import crontab, schedule
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask, SolarSchedule
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from schedulers.beat.periodic import PeriodicScheduler
from schedulers.models import Origin, PeriodicTaskState, Scheduler, SchedulerExecution, Worker
from schedulers.models.audit import PYTHON
from schedulers.operations import schedules
from workers.importers import beat

EIGHT = datetime(2030, 1, 7, 8, tzinfo=UTC)


@shared_task(name="moving.echo")
def echo(*args, **kwargs):
    return [args, kwargs]


@shared_task(name="moving.stubborn", autoretry_for=[OSError], max_retries=5)
def stubborn():
    pass


@shared_task(name="moving.limited", soft_time_limit=40)
def limited():
    pass


@pytest.fixture
def entries(monkeypatch):
    """The project's `beat_schedule`."""
    monkeypatch.setitem(current_app.conf, "beat_schedule", {})
    return current_app.conf.beat_schedule


def entry(when, task="moving.echo", **options):
    return {"task": task, "schedule": when, "options": options}


def periodic(name="task", task="moving.echo", when=None, **fields):
    if not fields.keys() & {"interval", "clocked", "solar"}:
        fields["crontab"] = CrontabSchedule.objects.create(**when or {"minute": "0", "hour": "8"})
    return PeriodicTask.objects.create(name=name, task=task, **fields)


@pytest.mark.parametrize(
    ("args", "kwargs"), [([1, "{{date}}"], {"{{": "x"}), ([], {"to": "a"}), ([], {"args": [1]}), ([], {})]
)
def test_the_task_gets_the_same_arguments_and_the_original_is_disabled(onbeat, sim, args, kwargs):
    periodic(args=json.dumps(args), kwargs=json.dumps(kwargs))
    onbeat("import_beat")
    assert not PeriodicTask.objects.get().enabled
    sim.advance(60)
    assert SchedulerExecution.objects.get(state="succeeded").result == [args, kwargs]


def test_zones_queues_states_and_retries_are_kept(onbeat, monkeypatch):
    routes = Router(prepare({"moving.stubborn": "slow"}), current_app.amqp.Queues([]), app=current_app)
    monkeypatch.setattr(current_app.amqp, "router", routes)
    periodic("tokyo", when={"minute": "*/15", "hour": "9-17", "timezone": "Asia/Tokyo"}, queue="mail", description="D")
    periodic("off", enabled=False, queue="celery", headers='{"a": 1}')
    periodic("7", "moving.stubborn", one_off=True)
    assert "Not carried over: headers." in onbeat("import_beat")
    columns = ("name", "schedule", "timezone", "queue", "status", "max_retries", "max_runs", "description")
    assert list(Scheduler.objects.order_by("pk").values_list(*columns)) == [
        ("tokyo", "*/15 9-17 * * *", "Asia/Tokyo", "mail", True, 0, None, "D"),
        ("off", "0 8 * * *", "UTC", "default", False, 0, None, ""),
        ("7 (beat)", "0 8 * * *", "UTC", "slow", True, None, 1, ""),
    ]
    assert Worker.objects.count() == 2
    assert set(Scheduler.objects.values_list("retry_delay", "retry_backoff")) == {(None, None)}


def test_both_day_fields_must_still_match(onbeat):
    periodic(when={"minute": "0", "hour": "9", "day_of_month": "13", "day_of_week": "fri"})
    assert "Fri 2030-09-13 09:00:00 UTC     Fri 2030-09-13 09:00:00 UTC\n" in onbeat("import_beat")
    assert Scheduler.objects.get().next_run_at == datetime(2030, 9, 13, 9, tzinfo=UTC)


def field(low, high):
    number = st.integers(low, high)
    spans = st.tuples(number, number, st.integers(1, 3)).map(lambda parts: "{}-{}/{}".format(*parts))
    return st.sampled_from(["*", "*/2", "*/3"]) | st.lists(number.map(str) | spans, min_size=1, max_size=3).map(
        ",".join
    )


@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(field(0, 59), field(4, 23), field(1, 28), field(1, 12), field(0, 6), st.sampled_from(["UTC", "Asia/Tokyo"]))
def test_it_fires_when_celery_would(sim, minute, hour, day, month, weekday, zone):
    days = {"day_of_month": day, "month_of_year": month, "day_of_week": weekday}
    task = periodic(when={"minute": minute, "hour": hour, "timezone": zone, **days})
    [result] = beat.run(dry_run=True)
    task.delete()
    assert len(result.old_firings) == 3
    assert result.old_firings == result.new_firings


def test_an_interval_keeps_its_rhythm_and_a_clocked_task_its_time(sim):
    hours = IntervalSchedule.objects.create(every=5, period="hours")
    periodic("rhythm", interval=hours, last_run_at=EIGHT - timedelta(minutes=67), expires=EIGHT + timedelta(hours=9))
    periodic("once", clocked=ClockedSchedule.objects.create(clocked_time=EIGHT), one_off=True)
    rhythm, once = beat.run(dry_run=False)
    assert rhythm.old_firings == rhythm.new_firings == [EIGHT + timedelta(minutes=m) for m in (233, 533)]
    assert once.old_firings == once.new_firings == [schedules.get("once").next_run_at] == [EIGHT]


def test_what_cannot_be_carried_over_is_listed_and_left_enabled(sim):
    periodic("solar", solar=SolarSchedule.objects.create(event="sunrise", latitude=0, longitude=0))
    periodic("fast", interval=IntervalSchedule.objects.create(every=500, period="microseconds"))
    periodic("past", clocked=ClockedSchedule.objects.create(clocked_time=EIGHT - timedelta(1)), one_off=True)
    periodic("broken", args="[1,")
    periodic("never", when={"day_of_month": "30", "month_of_year": "2"})
    periodic("bad", when={"minute": "x y"})
    periodic("mismatch", "moving.stubborn", args="[1]")
    periodic("another code base's", "billing.invoice")
    assert [(result.outcome, bool(result.notes)) for result in beat.run(dry_run=False)] == [("not imported", True)] * 8
    assert PeriodicTask.objects.filter(enabled=True).count() == 8
    assert not Worker.objects.exists()


def test_a_dry_run_changes_nothing_and_a_repeat_adds_nothing(onbeat, entries):
    entries["in settings"] = entry(crontab(0, 6))
    periodic()
    assert "2 to import" in onbeat("import_beat", "--dry-run")
    assert PeriodicTask.objects.get().enabled and not Scheduler.objects.exists()
    assert "2 imported" in onbeat("import_beat")
    schedules.update("task", {"name": "renamed"})
    assert "0 imported, 2 already imported" in onbeat("import_beat")
    assert list(Scheduler.objects.values_list("status", flat=True)) == [True, True]
    assert not PeriodicTask.objects.filter(enabled=True).exists()


class Weekdays(crontab):
    def is_due(self, last_run_at):
        return False, 60


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (entry(Weekdays(0, 6)), "a class or a clock of its own"),
        (entry(crontab(0, 6, nowfun=lambda: EIGHT)), "a class or a clock of its own"),
        (entry(schedule(timedelta(hours=1), relative=True)), "is relative"),
        (entry(90.5), "whole number of seconds"),
        (entry(60, link=echo.s()), "callback"),
        (entry(60) | {"args": [BeatLazyFunc(int)]}, "not plain JSON"),
        (entry(60) | {"kwargs": {"day": EIGHT}}, "not plain JSON"),
        (entry(crontab("0,45", 6), countdown=1800), "countdown"),
        (entry(crontab(0, 23, "fri"), countdown=7200), "countdown"),
        ({"schedule": 60}, "needs a task"),
    ],
)
def test_an_entry_that_a_scheduler_would_run_differently_is_left_to_beat(sim, entries, fields, cause):
    entries["entry"] = fields
    [result] = beat.run(dry_run=False)
    assert (result.outcome, cause in result.notes[0]) == ("not imported", True), result.notes
    assert not (PeriodicTask.objects.filter(enabled=False).exists() or Scheduler.objects.exists())


@pytest.mark.parametrize(
    ("when", "countdown", "expression", "first"),
    [
        (crontab(range(0, 60, 20), [8, 10]), 0, "*/20 8,10 * * *", timedelta(0)),
        (crontab(0, 8, "mon"), 90, "30 1 8 * * 1", timedelta(seconds=90)),
        (crontab("*/15"), 1200, "5,20,35,50 * * * *", timedelta(minutes=20)),
        (crontab(30, 23), 3600, "30 0 * * *", timedelta(hours=16.5)),
        (timedelta(hours=2), 60, "@every 2h", timedelta(hours=1, minutes=1)),
    ],
)
def test_a_countdown_moves_the_slots(sim, entries, when, countdown, expression, first):
    entries["entry"] = entry(when, countdown=countdown) | {"last_run_at": EIGHT - timedelta(hours=1)}
    [result] = beat.run(dry_run=False)
    assert (schedules.get("entry").schedule, schedules.get("entry").next_run_at) == (expression, EIGHT + first)
    assert result.old_firings == result.new_firings and len(result.old_firings) == 3


def test_only_an_entrys_own_time_limit_is_copied(sim, entries, monkeypatch):
    monkeypatch.setitem(current_app.conf, "task_time_limit", 300)
    entries["of the app"] = entry(60)
    entries["of the entry"] = entry(60, "moving.limited", time_limit=7)
    entries["of the task"] = entry(60, "moving.limited")
    beat.run(dry_run=False)
    timeouts = Scheduler.objects.order_by("pk").values_list("timeout", "worker__defaults")
    assert [(own, declared.get("timeout")) for own, declared in timeouts] == [(None, 300), (7, 300), (None, 300)]


def test_an_expiry_in_seconds_counts_from_the_slot(sim, entries):
    periodic("row", expire_seconds=45)
    entries["entry"] = entry(600, expires=100, countdown=30)
    entries["too soon"] = entry(600, expires=30, countdown=30)
    assert not any("Not carried over" in note for result in beat.run(dry_run=False) for note in result.notes)
    assert dict(Scheduler.objects.values_list("name", "expires")) == {"row": 45, "entry": 70}


def test_any_other_option_is_named(sim, entries):
    entries["entry"] = entry(60, exchange="x", shadow="y", serializer="json")
    assert "Not carried over: exchange, shadow." in beat.run(dry_run=False)[0].notes


@pytest.mark.parametrize("by_first_release", [False, True])
@pytest.mark.parametrize(
    "edit", [entry(crontab(0, 7)), entry(crontab(0, 6), queue="x"), entry(crontab(0, 6), "moving.limited")]
)
def test_an_entry_that_is_edited_after_its_import_is_reported(onbeat, entries, monkeypatch, edit, by_first_release):
    def problems_once_beat_has_started():
        started = PeriodicScheduler(app=current_app._get_current_object())
        started._finalize.cancel()
        started.tick()
        return list(PeriodicTaskState.objects.values_list("problem", flat=True))

    monkeypatch.setattr("django_celery_beat.schedulers.close_old_connections", lambda: None)
    entries["entry"] = entry(crontab(0, 6))
    assert "Remove its entry" in onbeat("import_beat")
    if by_first_release:
        Origin.objects.update(source="django_celery_beat")
    assert problems_once_beat_has_started() == []
    assert "!" not in onbeat("import_beat")

    entries["entry"] = edit
    [problem] = problems_once_beat_has_started()
    assert "edited after the import" in problem and problem in onbeat("import_beat")
    del entries["entry"]
    assert problems_once_beat_has_started() == []


def test_an_imported_entry_stays_off_even_if_its_row_is_deleted(sim, entries):
    entries["entry"] = entry(60) | {"enabled": True}
    beat.run(dry_run=False)
    PeriodicTask.objects.all().delete()
    assert beat.run(dry_run=False)[0].outcome == "already imported"
    assert not PeriodicTask.objects.get().enabled


@pytest.mark.parametrize("fields", [entry(60, "billing.invoice"), entry(Weekdays(0, 6))])
def test_what_an_earlier_release_should_not_have_imported_is_pointed_out(sim, entries, fields):
    entries["entry"] = entry(60)
    beat.run(dry_run=False)
    entries["entry"] = fields
    assert "enable the original again" in beat.run(dry_run=False)[0].notes[0]


def test_a_task_whose_firing_is_not_yet_sent_is_left_until_it_is(sim):
    periodic()
    unsent = PeriodicTaskState.objects.create(name="task", unsent_id="1", resend_at=EIGHT)
    [result] = beat.run(dry_run=False)
    assert "not yet sent" in result.notes[0] and PeriodicTask.objects.get().enabled
    unsent.delete()
    assert beat.run(dry_run=False)[0].outcome == "imported"


@pytest.mark.parametrize(("days_ago", "enabled", "runs"), [(2, True, 1), (1, True, 0), (2, False, 0)])
def test_a_crontab_that_came_due_while_beat_was_stopped_runs_once(sim, days_ago, enabled, runs):
    periodic(args='["{{date}}"]', enabled=enabled, total_run_count=1)
    PeriodicTask.objects.update(last_run_at=EIGHT - timedelta(days=days_ago))
    for dry_run in (True, False, False):
        beat.run(dry_run=dry_run)
    sim.run()
    assert [run.result for run in SchedulerExecution.objects.all()] == [[["{{date}}"], {}]] * runs


def test_a_task_that_comes_due_during_a_long_import_gets_its_run(sim, entries):
    periodic(last_run_at=EIGHT - timedelta(days=1), total_run_count=1)
    importer = beat.BeatImporter(PYTHON)
    sim.jump(40)
    assert "it gets one run now" in importer.take_all()[0].notes[0]
