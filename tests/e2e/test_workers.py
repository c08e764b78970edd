"""Every kind of worker in real Celery workers: stopped gently, stopped by force, and kept apart."""

import json
import sys

import psutil

from tests.support import stubborn
from tests.support.servers import eventually

SOON = "2001-01-01 00:00:00"
MODULES = "tests.support.jobs,tests.support.stubborn"


def start(site, worker, **columns):
    count = site.sql('SELECT COUNT(*) AS n FROM "Worker"')[0]["n"]
    worker_id = site.insert("Worker", name=f"worker {count}", **worker)
    return site.insert("Scheduler", worker_id=worker_id, date_time=SOON, **{"max_retries": 0, **columns})


def log_of(site, scheduler):
    found = site.executions(scheduler)
    return site.api("GET", f"/executions/{found[0]['id']}/logs")["text"] if found else ""


def cancel(site, scheduler):
    site.api("POST", f"/executions/{site.executions(scheduler)[0]['id']}/cancel")


def stuck_kinds(number):
    """For each kind, a worker and its params."""
    command = {"command": ["sh", "-c", stubborn.script(number)]}
    shell = ["shell", "--no-imports", "-c", f"from tests.support.stubborn import stick; stick({number})"]
    given = {"number": number}
    return [
        *(({"handler": name}, given) for name in ("stuck", "stuck-async", "stuck-isolated")),
        ({"task": "stuck"}, given),
        ({"management_command": shell}, {}),
        (command, {}),
        ({"steps": [{"name": "first", "handler": "noop"}, {"name": "second", **command}]}, {}),
    ]


def test_a_timeout_or_a_cancellation_kills_every_kind_whole_and_no_other_job(stack, tmp_path):
    site = stack(ONBEAT_MODULES=MODULES, ONBEAT_GRACE="0.5")
    site.up("--concurrency", "16")
    bystander = start(site, {"handler": "hold"}, params={"until": str(tmp_path / "go")})
    cancelled = [start(site, worker, params=params) for worker, params in stuck_kinds(9001)]
    eventually(lambda: len([p for p in site.processes("sleep 9001") if p.name() == "sleep"]) == 14, 120)
    for scheduler in cancelled:
        eventually(lambda: "stuck" in log_of(site, scheduler))  # noqa: B023
    site.wait_for(start(site, {"handler": "noop"}), "succeeded")

    timed = [start(site, worker, params=params, timeout=3) for worker, params in stuck_kinds(9002)]
    for scheduler in timed:
        assert site.wait_for(scheduler, "failed")[0]["failed_reason"] == "Timed out after 3 s."
    assert not site.processes("sleep 9002") and len(site.processes("sleep 9001")) == 14

    for scheduler in cancelled:
        cancel(site, scheduler)
    for scheduler in cancelled:
        site.wait_for(scheduler, "cancelled")
    assert not site.processes("sleep 9001")
    steps = site.api("GET", f"/executions/{site.executions(cancelled[-1])[0]['id']}")["steps"]
    assert [(step["name"], step["state"]) for step in steps] == [("first", "succeeded"), ("second", "cancelled")]
    (tmp_path / "go").touch()
    assert site.wait_for(bystander, "succeeded")[0]["attempt"] == 1


def test_every_kind_may_tidy_up_and_processes_output_and_secrets_stay_in_bounds(stack):
    site = stack(ONBEAT_MODULES=MODULES, ONBEAT_GRACE="200", WAREHOUSE_PASSWORD="hunter2")
    site.up("--concurrency", "8")
    python = "import time\ntry: print('waiting'); time.sleep(1000)\nfinally: print('tidied up')"
    # The command itself dies at once, and its child needs a moment.
    child = "(trap 'sleep 1; echo tidied up; exit' TERM; echo waiting; while :; do sleep 0.2; done) & wait"
    tidy = [
        start(site, worker)
        for worker in (
            *({"handler": "tidy"}, {"handler": "tidy-async"}, {"task": "tidy"}, {"command": ["sh", "-c", child]}),
            {"management_command": ["shell", "--no-imports", "-c", python]},
        )
    ]
    for scheduler in tidy:
        eventually(lambda: "waiting" in log_of(site, scheduler))  # noqa: B023
    assert json.loads(site.executions(tidy[0])[0]["progress"]) == {"done": 1, "total": 2, "message": ""}
    for scheduler in tidy:
        cancel(site, scheduler)
    for scheduler in tidy:
        site.wait_for(scheduler, "cancelled")
        assert "tidied up" in log_of(site, scheduler)

    pools = [start(site, {"handler": "pool"}) for _ in range(2)]
    results = [json.loads(site.wait_for(scheduler, "succeeded")[0]["result"]) for scheduler in pools]
    assert [result["squares"] for result in results] == [[1, 4, 9]] * 2
    assert not any(psutil.pid_exists(result["pid"]) for result in results)

    # `kill 0` signals the runner too, and what a command leaves running ends with its run.
    careless = "setsid --fork sleep 9003; trap '' TERM; kill 0; env"
    steps = [{"name": "a", "command": ["sh", "-c", careless]}, {"name": "b", "command": ["true"]}]
    leaving = start(site, {"steps": steps, "secrets": ["WAREHOUSE_PASSWORD"]})
    site.wait_for(leaving, "succeeded")
    assert not site.processes("sleep 9003")
    assert "WAREHOUSE_PASSWORD=***\n" in log_of(site, leaving) and "ONBEAT_HOME" not in log_of(site, leaving)

    [celery] = site.processes("scheduler_project worker")
    before = most = celery.memory_info().rss
    flood = "import os\nprint('first')\nfor _ in range(1024): os.write(1, bytes(1 << 20))\nprint('last')"
    flooding = start(site, {"command": [sys.executable, "-c", flood], "secrets": ["WAREHOUSE_PASSWORD"]})

    def done():
        nonlocal most
        most = max(most, celery.memory_info().rss)
        return site.executions(flooding, "succeeded")

    eventually(done, 180)
    text = log_of(site, flooding)
    assert text.startswith("first\n") and text.endswith("last\n") and "bytes dropped" in text
    assert len(text) < 11 << 20 and most - before < 150 << 20


def test_a_limit_holds_across_celery_workers_and_the_client_waits_for_results(stack, tmp_path):
    site = stack("postgres", "redis")
    site.command("setup")
    for role in (["beat"], ["worker"], ["worker"]):
        site.start(*role)
    limit = site.insert("schedulers_concurrencylimit", name="warehouse", size=3)
    script = f"echo + >> {tmp_path}/marks; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo - >> {tmp_path}/marks"
    worker = site.insert("Worker", name="load", command=["sh", "-c", script])
    eventually(lambda: len(site.sql("SELECT id FROM schedulers_process WHERE role = 'worker'")) == 2, 120)
    loads = [site.insert("Scheduler", worker_id=worker, date_time=SOON, concurrency_limit_id=limit) for _ in range(9)]
    eventually(lambda: (tmp_path / "marks").exists() and len((tmp_path / "marks").read_text().split()) >= 3)

    asked = "from schedulers import client; print(client.wait(client.trigger('echo', {'n': 1}), timeout=100))"
    assert site.python(asked).endswith("{'n': 1}")
    (tmp_path / "go").touch()
    for scheduler in loads:
        site.wait_for(scheduler, "succeeded")
    marks = (tmp_path / "marks").read_text().split()
    assert max(marks[:end].count("+") - marks[:end].count("-") for end in range(len(marks))) == 3
