"""onbeat, on its defaults, at the work that its peers also do."""

import time
from datetime import UTC, datetime, timedelta
from typing import Any

from benchmarks.lab import Figures, Lab, lab, rate

OPEN = 'SELECT 1 FROM "SchedulerExecution" WHERE scheduler_id <= %s AND phase IS NOT NULL LIMIT 1'


def prepare(site: Lab) -> int:
    """Set up, and return the id of a worker that does nothing."""
    site.command("setup")
    if "CELERY_BROKER_URL" not in site.env:
        site.start("broker")
    return site.insert("Worker", name="noop", handler="noop")


def start(site: Lab, workers: int = 2, slots: int | None = None) -> None:
    """A beat, and as many Celery workers as each peer has processes."""
    site.start("beat")
    for _ in range(workers):
        site.start("worker", *(["--concurrency", slots] if slots else []))
    site.until(lambda: site.value("SELECT COUNT(*) FROM schedulers_process") >= 1 + workers)


def instant(value: Any) -> float:
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def finishes(site: Lab, scheduler_ids_up_to: int, state: str = "succeeded") -> tuple[int, float, float]:
    [row] = site.sql(
        'SELECT COUNT(*) AS n, MIN(finished_at) AS a, MAX(finished_at) AS z FROM "SchedulerExecution"'
        " WHERE state = %s AND scheduler_id <= %s",
        state,
        scheduler_ids_up_to,
    )
    return row["n"], instant(row["a"]), instant(row["z"])


def burst(count: int = 10_000, *, varied: bool = False, database: str = "postgres") -> Figures:
    """Cron schedulers that are all due at one instant. Varied, they have thousands of expressions and zones."""
    with lab(database) as site:
        worker_id = prepare(site)
        due = int(time.time() + 12 + count / 1500)
        site.python(f"from benchmarks import seeds; seeds.due_at({worker_id}, {count}, {due}, varied={varied})")
        start(site)
        site.sleep_until(due)
        waiting = 'SELECT 1 FROM "Scheduler" WHERE next_run_at <= %s LIMIT 1'
        site.until(lambda: not site.sql(waiting, str(datetime.fromtimestamp(due + 0.5, UTC))[:21]), 0.05)
        dispatched = time.time() - due
        site.until(lambda: not site.sql(OPEN, count))
        finished, _, last = finishes(site, count)
        assert finished == count, f"{finished} of {count} succeeded"
        return {"last_dispatched": dispatched, "last_finished": last - due}


def call(name: str, *arguments: object, workers: int = 2, database: str = "postgres") -> Figures:
    """A function of `calls`, in an installation that is at work."""
    with lab(database) as site:
        prepare(site)
        start(site, workers)
        return {"seconds": float(site.python(f"from benchmarks import calls; print(calls.{name}(*{arguments!r}))"))}


def drain(count: int = 50_000, *, beside: str = "", database: str = "postgres", **options: Any) -> Figures:
    """Queued runs of one handler. `beside` names a function of `seeds` that adds other rows first."""
    with lab(database) as site:
        worker_id = prepare(site)
        scheduler = site.insert("Scheduler", worker_id=worker_id, **({"overlap": "allow"} | options))
        if beside:
            site.python(f"from benchmarks import seeds; seeds.{beside}({worker_id})")
        return drain_of(site, scheduler, count)


def drain_of(site: Lab, scheduler: int, count: int, state: str = "succeeded", **started: Any) -> Figures:
    """Queue runs of this scheduler, start the roles, and time the runs to their ends."""
    site.insert("schedulers_pausedqueue", name="default", paused_at=str(datetime.now(UTC) - timedelta(1))[:19])
    site.python(f"from benchmarks import seeds; seeds.queued({scheduler}, {count})")
    start(site, **started)
    time.sleep(2)
    site.sql("DELETE FROM schedulers_pausedqueue WHERE name = 'default'")
    site.until(lambda: not site.sql(OPEN, scheduler), 0.5)
    finished, first, last = finishes(site, scheduler, state)
    assert finished == count, f"{finished} of {count} {state}"
    return rate(finished, first, last)
