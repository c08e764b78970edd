"""Alerts from real processes, through a real mail server."""

import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest
import requests

from tests.support import monitor
from tests.support.mail import MailServer, body
from tests.support.servers import eventually
from tests.support.stack import ROOT

SILENT_AFTER = 10
DASHBOARD = """
from django.contrib.auth.models import User
from django.test import Client
browser = Client(SERVER_NAME="localhost")
browser.force_login(User.objects.get())
print(browser.get("/", follow=True).content.decode())"""


@pytest.fixture
def smtp():
    with MailServer() as server:
        yield server


def subjects(smtp):
    return [message["Subject"].removeprefix("[onbeat] ") for message in smtp.messages]


def test_the_only_beat_hangs_while_every_slot_is_taken(stack, smtp, tmp_path):
    with monitor.serving() as outside:
        site = stack(
            EMAIL_URL=smtp.url,
            ONBEAT_HEARTBEAT_URL=f"http://{outside.address}/ping",
            ONBEAT_BEAT_SILENT_AFTER=str(SILENT_AFTER),
            ONBEAT_ALERT_QUIET="0",
        )
        up = site.up("--concurrency", "1")
        site.sql("UPDATE auth_user SET email = 'admin@example.com'")
        site.api("POST", "/alert-rules", {"event": "recovered"})
        worker = site.api("POST", "/workers", {"name": "hold", "handler": "hold"})
        fields = {"name": "load", "worker_id": worker["id"], "params": {"until": str(tmp_path / "go")}}
        scheduler = site.api("POST", "/schedulers", {**fields, "stuck_after": 1})
        execution = site.api("POST", "/schedulers/load/run", {})
        eventually(lambda: smtp.messages and outside.calls)
        assert subjects(smtp) == ["load is running too long"]
        assert f"{site.url}/admin/schedulers/schedulerexecution/{execution['id']}/" in body(smtp.messages[0])

        [beat] = site.processes("scheduler_project beat")
        # Frozen inside a write, it would hold SQLite's one lock.
        with closing(sqlite3.connect(site.home / "onbeat.sqlite3", timeout=60)) as writer:
            writer.execute("BEGIN IMMEDIATE")
            beat.send_signal(signal.SIGSTOP)
            eventually(lambda: beat.status() == psutil.STATUS_STOPPED)
        eventually(lambda: len(smtp.messages) > 1)
        assert requests.get(f"{site.url}/healthz", timeout=60).status_code == 503
        assert "No beat is ticking" in site.python(DASHBOARD)
        assert site.api("GET", "/schedulers/load/why")["code"] == "no_beat"
        beat.send_signal(signal.SIGCONT)
        eventually(lambda: len(smtp.messages) > 2)

        # A stop that waits for a job leaves the other roles without a beat, which is no incident.
        up.send_signal(signal.SIGINT)
        eventually(lambda: not site.processes("scheduler_project beat"))
        time.sleep(SILENT_AFTER * 1.5)
        (tmp_path / "go").touch()
        assert up.wait(60) == 0
    assert subjects(smtp) == ["load is running too long", "Beat is silent", "Beat is ticking again"]
    assert len(site.sql("SELECT * FROM workers_notification")) == 3
    assert site.executions(scheduler["id"])[0]["state"] == "succeeded"


def test_any_role_alone_reports_that_no_beat_ticks(stack, smtp):
    site = stack("sqlite", "memory://", EMAIL_URL=smtp.url, ONBEAT_BEAT_SILENT_AFTER="3")
    site.command("setup")
    site.sql("UPDATE auth_user SET email = 'admin@example.com'")

    def prefork():
        command = [sys.executable, "-m", "celery", "-A", "scheduler_project.celery", "worker", "--concurrency", "1"]
        settings = {"PYTHONPATH": str(ROOT), "DJANGO_SETTINGS_MODULE": "scheduler_project.settings"}
        site.children.append(subprocess.Popen(command, env=site.env | settings, cwd=site.folder))
        return site.children[-1]

    for told, start in enumerate(
        [lambda: site.start("web", "--port", site.port), lambda: site.start("supervisor"), prefork], 1
    ):
        role = start()
        eventually(lambda told=told: site.sql("SELECT * FROM workers_alert WHERE state = 'sent'")[2 * told - 1 :])
        if start is prefork:
            assert not [file for file in psutil.Process(role.pid).open_files() if "sqlite" in file.path]
        role.terminate()
        role.wait(60)
        site.sql("UPDATE workers_incident SET closed_at = opened_at")
    assert subjects(smtp) == ["Beat is silent"] * 3
