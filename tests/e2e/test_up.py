"""`up` as it starts, stops, hands over and reloads."""

import signal
import subprocess
import sys

import pytest
import requests

from tests.support.servers import eventually
from tests.support.stack import ROOT

SOON = "2001-01-01 00:00:00"
VERSIONED = """
import helper
from workers import handler

@handler("version")
def version(job):
    return helper.VERSION
"""


def run_once(site, handler, **columns):
    known = site.sql('SELECT id FROM "Worker" WHERE name = %s', handler)
    worker_id = known[0]["id"] if known else site.insert("Worker", name=handler, handler=handler)
    return site.insert("Scheduler", worker_id=worker_id, date_time=SOON, **columns)


def test_a_stopping_up_names_its_jobs_and_the_next_takes_over_meanwhile(stack, tmp_path):
    site = stack()
    old = site.up()
    params = {"until": str(tmp_path / "go"), "started": str(tmp_path / "started")}
    long = run_once(site, "hold", name="the long one", params=params)
    # A run that is claimed and has not begun is handed back at a stop.
    eventually((tmp_path / "started").exists)
    [run] = site.executions(long)
    old.send_signal(signal.SIGTERM)
    eventually(lambda: f"Waiting for 1 job before stopping: the long one (execution {run['id']}, started" in site.log)

    # A successor that cannot start takes nothing away from the running job.
    assert site.command("up", "--port", site.port, check=False, ONBEAT_MODULES="missing").returncode == 1
    assert site.api("GET", f"/executions/{run['id']}")["state"] == "running"

    new = site.up()
    assert old.poll() is None
    site.wait_for(run_once(site, "noop"), "succeeded")
    assert "already running" in site.command("up", "--port", site.port, check=False).stderr

    (tmp_path / "go").touch()
    assert old.wait(60) == 0
    assert [(row["state"], row["attempt"]) for row in site.executions(long)] == [("succeeded", 1)]
    # The old one has left the new one's port and broker alone.
    assert requests.get(site.url + "/healthz", timeout=60).ok
    assert (site.home / "broker.sock").exists()
    new.send_signal(signal.SIGTERM)
    assert new.wait(60) == 0
    assert not site.processes()
    assert "Task completed" in site.log
    assert "Traceback" not in site.log and "restarts in" not in site.log


@pytest.mark.parametrize(
    "fault",
    [
        "if sys.argv[1:2] == ['worker']: sys.exit('No licence')",
        "if 'workers.runtime.fork_server' in sys.orig_argv: raise TypeError('No licence')",
        "import celery, os; celery.signals.worker_process_init.connect("
        "lambda **_: os._exit(os.write(2, b'No licence')), weak=False)",
    ],
)
def test_up_exits_with_the_cause_if_its_celery_worker_cannot_start(stack, fault):
    site = stack(ONBEAT_MODULES="faulty")
    (site.folder / "faulty.py").write_text(f"import sys\n{fault}")
    done = site.command("up", "--port", site.port, check=False)
    assert (done.returncode, "onbeat is running" in done.stdout) == (1, False)
    assert "No licence" in done.stdout + done.stderr
    assert "The Celery worker could not start: it exited with code 1" in done.stderr
    assert not site.processes()


def test_reload_runs_new_code_keeps_running_jobs_and_survives_a_broken_edit(stack, tmp_path):
    site = stack(ONBEAT_MODULES="versioned,tests.support.jobs")
    assert "ONBEAT_MODULES" in site.command("up", "--reload", check=False, ONBEAT_MODULES="").stderr
    (site.folder / "versioned.py").write_text(VERSIONED)
    (helper := site.folder / "helper.py").write_text("VERSION = 1")
    up = site.up("--reload")
    long = run_once(site, "hold", params={"until": str(tmp_path / "go")})
    site.wait_for(long, "running")

    helper.write_text("VERSION = (")
    eventually(lambda: "the old code keeps running" in site.log)
    assert "SyntaxError" in site.log
    assert site.wait_for(run_once(site, "version"), "succeeded")[0]["result"] == "1"

    helper.write_text("VERSION = 22")
    eventually(lambda: "The new code is running." in site.log)
    assert site.wait_for(run_once(site, "version"), "succeeded")[0]["result"] == "22"
    assert requests.get(site.url + "/healthz", timeout=60).ok

    up.send_signal(signal.SIGINT)
    eventually(lambda: not site.processes("scheduler_project beat"))
    (tmp_path / "go").touch()
    assert up.wait(60) == 0
    assert [(row["state"], row["attempt"]) for row in site.executions(long)] == [("succeeded", 1)]
    assert not site.processes()


def test_a_script_that_calls_the_client_prints_nothing(stack):
    site = stack()
    site.command("setup")
    call = "from schedulers import client; client.trigger('noop')"
    environment = site.env | {"DJANGO_SETTINGS_MODULE": "scheduler_project.settings", "PYTHONPATH": str(ROOT)}
    script = [sys.executable, "-c", f"import django; django.setup(); {call}"]
    done = subprocess.run(script, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert site.python(call) == ""
    assert len(site.sql('SELECT id FROM "SchedulerExecution"')) == 2
