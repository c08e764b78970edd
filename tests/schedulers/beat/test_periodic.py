"""The host's periodic tasks, under beats that all believe that they lead."""

from datetime import timedelta

import pytest
import time_machine
from celery import Celery
from django.utils import timezone
from django_celery_beat.models import ClockedSchedule, IntervalSchedule, PeriodicTask

from schedulers.beat.periodic import OnceScheduler


@pytest.fixture
def host(db, monkeypatch):
    """`start()` makes a beat, `pass_time` moves the clock and ticks the given beats, and `sent` lists the tasks."""
    monkeypatch.setattr("django_celery_beat.schedulers.close_old_connections", lambda: None)

    class Host:
        app = Celery(broker="memory://", set_as_current=False, fixups=[])
        app.conf.result_expires = None
        sent = []

        def start(self):
            beat = OnceScheduler(app=self.app)
            beat._finalize.cancel()
            beat.send_task = lambda task, *args, **options: self.sent.append(task)
            return beat

        def pass_time(self, seconds, *beats):
            traveller.shift(seconds)
            for beat in beats * 5:
                beat.tick()

    with time_machine.travel("2030-01-07 08:00 +0000") as traveller:
        yield Host()


def test_two_beats_send_each_task_once(host):
    host.app.conf.beat_schedule = {"entry": {"task": "entry", "schedule": 60}}
    minutely = IntervalSchedule.objects.create(every=1, period="minutes")
    PeriodicTask.objects.create(name="row", task="row", interval=minutely)
    soon = ClockedSchedule.objects.create(clocked_time=timezone.now() + timedelta(seconds=30))
    PeriodicTask.objects.create(name="once", task="once", clocked=soon, one_off=True)
    beats = [host.start(), host.start()]
    host.pass_time(0, *beats)
    for _ in range(3):
        host.pass_time(61, *beats)
        beats.reverse()
    assert sorted(host.sent) == ["entry"] * 3 + ["once"] + ["row"] * 3


def test_a_successor_neither_repeats_a_task_nor_puts_one_off(host):
    host.app.conf.beat_schedule = {"entry": {"task": "entry", "schedule": 60}}
    host.pass_time(50, host.start())
    host.pass_time(11, host.start())
    assert host.sent == ["entry"]
    host.pass_time(30, host.start())
    assert host.sent == ["entry"]


def test_a_task_that_was_disabled_a_moment_ago_is_not_sent(host):
    host.app.conf.beat_schedule = {"entry": {"task": "entry", "schedule": 60}}
    host.pass_time(0, beat := host.start())
    PeriodicTask.objects.update(enabled=False)
    host.pass_time(61, beat)
    host.pass_time(61, host.start())
    assert host.sent == []
