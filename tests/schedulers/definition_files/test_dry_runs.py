"""On SQLite, a dry run takes no write lock."""

import sqlite3
from contextlib import closing

import pytest
from celery import shared_task
from django.apps import apps
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.core.management import CommandError
from django.db import connection
from django.db.models.signals import post_save
from django_celery_beat.models import IntervalSchedule, PeriodicTask

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(connection.vendor != "sqlite", reason="Other databases lock only the rows that change."),
]
NOOP = {"name": "noop", "handler": "noop"}


def every_row():
    return {model: list(model._base_manager.values()) for model in apps.get_models(include_auto_created=True)}


@pytest.fixture
def while_locked(onbeat):
    """Run a dry run while another connection holds the write lock, and check that it changes nothing."""

    def run(*args):
        before = every_row()
        with closing(sqlite3.connect(connection.settings_dict["NAME"])) as other, connection.cursor() as cursor:
            other.execute("BEGIN IMMEDIATE")
            cursor.execute("PRAGMA busy_timeout = 0")
            try:
                return onbeat(*args, "--dry-run")
            finally:
                cursor.execute("PRAGMA busy_timeout = 30000")
                assert not cursor.execute("SELECT name FROM temp.sqlite_master").fetchall()
                assert every_row() == before

    return run


def test_apply_says_what_the_real_one_then_does(onbeat, write, while_locked, sim):
    kept, gone = ({"name": name, "worker": "noop", "schedule": "* * * * *"} for name in ("kept", "gone"))
    onbeat("apply", path := write("a.json", {"workers": [NOOP], "schedulers": [kept, gone]}))
    sim.advance(120)
    follower = {"name": "new", "worker": "noop", "triggers": [{"type": "job", "scheduler": "kept"}]}
    people = {"groups": [{"name": "ops"}], "users": [{"name": "ana", "groups": ["ops"]}]}
    write("a.json", {"workers": [NOOP], "schedulers": [kept | {"queue": "other"}, follower], **people})
    foreseen = while_locked("apply", path, "--prune").splitlines()
    done = onbeat("apply", path, "--prune").splitlines()
    assert done[-1] == "3 created, 1 updated, 1 deleted, 1 unchanged."
    assert set(foreseen) >= set(done[:-1]) >= {"+ users[ana]", '    + queue: "other"', "- schedulers[gone]"}


def test_apply_meets_the_errors_of_the_real_one(onbeat, write, while_locked):
    onbeat("apply", write("a.json", {"workers": [NOOP]}))
    onbeat("apply", write("b.json", {"schedulers": [{"name": "user", "worker": "noop"}]}))
    with pytest.raises(CommandError, match="noop is still used by user"):
        while_locked("apply", write("a.json", {"workers": []}), "--prune")


def test_what_a_host_projects_receiver_writes_takes_no_lock_either(write, while_locked, sim):
    post_save.connect(receiver := lambda **_: Session.objects.create(pk="a", expire_date=sim.now), sender=User)
    try:
        assert "1 to create" in while_locked("apply", write("a.json", {"users": [{"name": "ana"}]}))
    finally:
        post_save.disconnect(receiver, sender=User)


@shared_task(name="dry_runs.task")
def task():
    pass


def test_the_importers(write, while_locked):
    assert "1 to import" in while_locked("import_crontab", write("crontab", "0 8 * * * true\n"))
    hourly = IntervalSchedule.objects.create(every=1, period="hours")
    PeriodicTask.objects.create(name="hourly", task="dry_runs.task", interval=hourly)
    assert "1 to import" in while_locked("import_beat")
