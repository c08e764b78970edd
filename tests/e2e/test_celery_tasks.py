"""One set of tasks, run by a plain Celery worker and by the standalone service, leaves the same ledger."""

import json
import shutil
import signal
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import pytest
import redis
from celery import Celery
from kombu import Connection

from tests.support import private
from tests.support.servers import eventually
from tests.support.stack import ROOT

TASKS = "tests.support.ledger_tasks"
CALLS = ["stale", "fan_out", "gather", "pages", "persistent", "quiet", "charge", "backoff", "slow", "replaced"]
CALLS += ["partial", *["paced"] * 3]
NO_CHORDS = "Starting chords requires a result backend to be configured"
EXPECTED = {
    "double": [f"double {number}" for number in (1, 3, 6, 10, 20, 100, 101, 1000, 2000)],
    "post": ["post ada, retry 0", "post ada, retry 1"],
    "gather": [NO_CHORDS] * 2,
    "pages": [
        "page 1 since None, eager False",
        "page 2 since [datetime.date(2030, 1, 1), Decimal('1')], eager False",
        "page 3 since [datetime.date(2030, 1, 2), Decimal('2')], eager False",
    ],
    "persistent": [*(f"retry {number}" for number in range(7)), "gave up"],
    "quiet": ["went on with 1 left", "went on with 0 left"],
    "charge": ["charged", "on_failure ValueError('no receipt')"],
    "backoff": ["tried"] * 3 + ["on_retry OSError('refused')"] * 2 + ["on_failure OSError('refused')"],
    "slow": ["out of time, retry 0", "out of time, retry 1"],
    "partial": ["did what it could"],
    "paced": ["started"] * 3,
}
EXPECTED["double"] += ["double 200", "double 201"]
LINES = sorted((f"ledger.{task}", what) for task, lines in EXPECTED.items() for what in lines)
ASK = """
from schedulers import client
from schedulers.models import Worker
from schedulers.operations import definitions

for name in {calls}:
    worker = Worker.objects.filter(name=name).first() or definitions.save(Worker(name=name, task="ledger." + name))
    client.trigger(client.create_schedule(name, worker_id=worker.pk, overlap="allow"))
"""
SENDERS = """
import time
from pathlib import Path

from celery import chord, current_app, shared_task
from workers import handler

@shared_task(name="held")
def held(name):
    Path(name + ".started").touch()
    while not Path("go").exists():
        time.sleep(0.05)
    Path(name + ".done").touch()

@handler("send")
def send(job):
    current_app.send_task("another.code.base")
    held.apply_async([job.params["name"]], queue="undeclared")

@handler("gather")
def gather(job):
    chord([held.si("part")], held.si("whole"))()
"""


def entries(site):
    path = site.folder / "ledger.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def gaps(site, task, what):
    times = [at for name, said, at in entries(site) if (name, said) == (f"ledger.{task}", what)]
    return [later - earlier for earlier, later in pairwise(times)]


def run_with_celery(site, broker):
    with Celery(set_as_current=False, fixups=[]) as app, Connection(broker.url) as connection:
        for name in CALLS:
            # A sender that has the task's code adds its `expires` in this way.
            app.send_task(f"ledger.{name}", connection=connection, expires=1 if name == "stale" else None)
    time.sleep(1)
    command = ["-m", "celery", "-b", broker.url, "worker", "-I", TASKS, "-Q", "celery,mail", "-c", "2"]
    with open(site.log_path, "ab") as log:
        options = {"cwd": site.folder, "env": site.env | {"PYTHONPATH": str(ROOT)}, "stdout": log, "stderr": log}
        site.children.append(
            subprocess.Popen([sys.executable, *command, "--without-mingle", "--without-gossip"], **options)
        )


def test_tasks_leave_the_same_ledger_as_under_a_plain_celery_worker(stack):
    plain, ours = stack(), stack(ONBEAT_MODULES=TASKS)
    with private.Redis() as broker:
        ours.command("setup")
        ours.python(ASK.format(calls=CALLS))
        run_with_celery(plain, broker)
        up = ours.up("--concurrency", 2)
        eventually(lambda: not ours.sql('SELECT id FROM "SchedulerExecution" WHERE finished_at IS NULL'), 120)
        for site, process in ((plain, plain.children[0]), (ours, up)):
            eventually(lambda site=site: len(entries(site)) >= len(LINES), what="a full ledger")
            process.terminate()
            assert process.wait(60) == 0

    for site in (plain, ours):
        assert sorted((task, what) for task, what, _ in entries(site)) == LINES
        assert all(gap > least - 0.1 for gap, least in zip(gaps(site, "backoff", "tried"), (1, 2), strict=True))
    # Celery paces the handing over to its pool, so on a busy machine only onbeat's starts are sure to be apart.
    assert min(gaps(ours, "paced", "started")) > 1
    ended = ours.sql('SELECT name, state FROM "SchedulerExecution" e JOIN "Scheduler" s ON s.id = e.scheduler_id')
    trouble = {row["name"]: row["state"] for row in ended if row["state"] != "succeeded"}
    assert trouble == {"stale": "skipped", "charge": "failed", "backoff": "failed", "slow": "failed"}
    assert not ours.processes()


def test_subtasks_have_a_supervised_process_that_takes_no_other_code_bases_messages(stack):
    with private.Redis() as broker:
        site = stack("sqlite", broker.url, ONBEAT_MODULES="senders", CELERY_RESULT_BACKEND=broker.url)
        (site.folder / "senders.py").write_text(SENDERS)
        site.command("setup")
        worker = site.start("worker", "--concurrency", 1)
        [first] = eventually(lambda: [p for p in site.processes("subtasks") if p.ppid() == worker.pid])
        first.kill()
        ask = "from schedulers import client; client.trigger('gather'); client.trigger('send', {'name': 'last'})"
        (site.folder / "go").touch()
        site.python(ask)
        eventually((site.folder / "whole.done").exists)
        eventually((site.folder / "last.done").exists)
        assert "is started again" in site.log and "No task declares the queue 'undeclared'" in site.log
        assert not site.processes("integrations.celery_worker")
        with redis.Redis.from_url(broker.url) as shared:
            assert shared.llen("celery") == 1

        (site.folder / "go").unlink()
        site.python("import senders; senders.held.delay('draining')")
        eventually((site.folder / "draining.started").exists)
        worker.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            worker.wait(1)
        worker.send_signal(signal.SIGQUIT)
        assert worker.wait(60) == 0
        eventually(lambda: not site.processes())
        assert not (site.folder / "draining.done").exists()


def test_the_embedded_broker_keeps_waiting_subtasks_across_a_restart_and_a_crash(stack):
    site = stack()
    socket = site.python("from django.conf import settings; print(settings.EMBEDDED_BROKER)")
    for waiting, stop in enumerate((signal.SIGTERM, signal.SIGKILL, signal.SIGTERM), 1):
        broker = site.start("broker")
        with redis.Redis(unix_socket_path=socket) as client:
            assert eventually(lambda: tried(client.lpush, "tasks", "message")) == waiting
        broker.send_signal(stop)
        assert broker.wait(60) == (0 if stop == signal.SIGTERM else -stop)


def test_the_embedded_broker_outlasts_a_power_cut_even_if_its_socket_is_outside_the_home(stack, tmp_path):
    site = stack(ONBEAT_HOME=str(home := tmp_path / ("long" * 30)))
    socket = Path(site.python("from django.conf import settings; print(settings.EMBEDDED_BROKER)"))
    for waiting in (1, 2):
        broker = site.start("broker")
        with redis.Redis(unix_socket_path=str(socket)) as client:
            assert eventually(lambda: tried(client.lpush, "tasks", "message")) == waiting
        broker.kill()
        broker.wait(60)
        # A restart empties /tmp, and a write that was under way leaves zeros on some file systems.
        shutil.rmtree(socket.parent)
        [written] = home.glob("appendonlydir/*.incr.aof")
        written.write_bytes(written.read_bytes() + b"*3\r\n$5\r\nLP" + bytes(70_000))

    written.write_bytes(b"Damage that nobody should guess about\r\n" + written.read_bytes())
    refused = site.command("up", "--port", site.port, check=False).stderr
    assert "Bad file format" in refused and str(written.parent) in refused


def tried(call, *args):
    try:
        return call(*args)
    except redis.ConnectionError:
        return None
