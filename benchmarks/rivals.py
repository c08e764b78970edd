"""The peers that are fastest at each kind of work, timed as onbeat is."""

import time
from collections.abc import Callable

from benchmarks.lab import Figures, Lab, lab, rate

PROCESSES = 2
DBOS_FINISHES = (
    "SELECT COUNT(*) AS n, MIN(updated_at) / 1000.0 AS a, MAX(updated_at) / 1000.0 AS z"
    " FROM dbos.workflow_status WHERE status = 'SUCCESS'"
)
PGQUEUER_FINISHES = (
    "SELECT COUNT(*) AS n, EXTRACT(epoch FROM MIN(created)) AS a, EXTRACT(epoch FROM MAX(created)) AS z"
    " FROM pgqueuer_log WHERE status = 'successful'"
)


def _start(site: Lab, script: str, processes: int, **options: int) -> None:
    site.finish(site.peer(script, "seed", **options))
    site.sql("ANALYZE")
    for _ in range(processes):
        site.peer(script, "work", **options)


def _seconds_until(site: Lab, due: int, done: Callable[[], bool]) -> float:
    site.sleep_until(due)
    site.until(done, 0.1)
    return time.time() - due


def pgqueuer_drain(count: int = 50_000, *, batch: int) -> Figures:
    with lab() as site:
        _start(site, "with_pgqueuer", PROCESSES, count=count, batch=batch)
        site.until(lambda: not site.sql("SELECT 1 FROM pgqueuer LIMIT 1"), 0.5)
        return rate(*site.sql(PGQUEUER_FINISHES)[0].values())


def timed(script: str, role: str, **options: float) -> Figures:
    """A role that times itself, in a warm process."""
    with lab() as site:
        site.finish(site.peer(script, role, **options))
        return {"seconds": float((site.folder / "seconds").read_text())}


def dbos_drain(count: int = 5000) -> Figures:
    with lab() as site:
        _start(site, "with_dbos", PROCESSES, count=count)
        site.until(lambda: site.value(DBOS_FINISHES) >= count, 0.5)
        return rate(*site.sql(DBOS_FINISHES)[0].values())


def dbos_burst(count: int = 10_000) -> Figures:
    with lab() as site:
        due = int(time.time() + 15 + count / 250)
        _start(site, "with_dbos", PROCESSES, count=count, due=due)
        made = "SELECT COUNT(*) FROM dbos.workflow_status"
        dispatched = _seconds_until(site, due, lambda: site.value(made) >= count)
        site.until(lambda: site.value(DBOS_FINISHES) >= count, 0.5)
        return {"last_dispatched": dispatched, "last_finished": float(site.sql(DBOS_FINISHES)[0]["z"]) - due}


def apscheduler_burst(count: int = 10_000) -> Figures:
    with lab() as site:
        due = int(time.time() + 5 + count / 400)
        _start(site, "with_apscheduler", 1, count=count, due=due)
        seconds = _seconds_until(site, due, lambda: (site.folder / "ledger").stat().st_size >= count)
        return {"last_dispatched": seconds, "last_finished": seconds}
