"""How soon jobs start, and what the service costs while it is idle."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.core import instant, prepare, start
from benchmarks.lab import Figures, Lab, lab

MB = 2**20


def _p99_ms(seconds: list[float]) -> float:
    return 1000 * statistics.quantiles(seconds, n=100, method="inclusive")[-1]


def _lateness(site: Lab, scheduler_id: int) -> list[float]:
    rows = site.executions(scheduler_id, "succeeded")
    return [instant(row["started_at"]) - instant(row["scheduled_for"]) for row in rows]


def latency(samples: int = 100, database: str = "postgres") -> Figures:
    """From a slot, a manual run over HTTP, and an upstream finish, to the job's start."""
    with lab(database) as site:
        site.up()
        worker = {"worker_id": site.api("POST", "/workers", {"name": "noop", "handler": "noop"})["id"]}
        upstream = site.api("POST", "/schedulers", worker)["id"]
        after = {"triggers": [{"type": "job", "scheduler_id": upstream}]}
        dependent = site.api("POST", "/schedulers", worker | after)["id"]
        time.sleep(3)
        timed = site.api("POST", "/schedulers", worker | {"schedule": "* * * * * *"})["id"]
        asked = []
        for _ in range(samples):
            time.sleep(1 - (time.time() - 0.5) % 1)
            asked.append(time.time())
            site.api("POST", f"/schedulers/{upstream}/run")
        followed = site.wait_for(dependent, "succeeded", samples)
        manual = site.executions(upstream)
        return {
            "slot_p99_ms": _p99_ms(_lateness(site, timed)),
            "manual_p99_ms": _p99_ms([instant(run["started_at"]) - at for run, at in zip(manual, asked, strict=True)]),
            "upstream_p99_ms": _p99_ms(
                [instant(b["started_at"]) - instant(a["finished_at"]) for a, b in zip(manual, followed, strict=True)]
            ),
        }


def idle_beat(count: int = 1_000_000, seconds: int = 65) -> Figures:
    """A beat over many schedulers that are not due; then one that fires each second, while others are edited."""
    with lab() as site:
        worker_id = prepare(site)
        site.python(f"from benchmarks import seeds; seeds.not_due({worker_id}, {count})")
        start(site, 1)
        beat = psutil.Process(site.children[0].pid)
        time.sleep(10)
        before = sum(beat.cpu_times()[:2])
        time.sleep(seconds)
        figures = {
            "cpu_percent": 100 * (sum(beat.cpu_times()[:2]) - before) / seconds,
            "memory_mb": beat.memory_info().rss / MB,
        }
        timed = site.insert("Scheduler", worker_id=worker_id, schedule="* * * * * *")
        for edited in range(1, seconds):
            site.sql("UPDATE \"Scheduler\" SET schedule = '0 0 29 2 *' WHERE id = %s", edited)
            time.sleep(1)
        return figures | {"latest_start_ms": 1000 * max(_lateness(site, timed)[2:])}


def busy_writers(seconds: int = 30) -> Figures:
    """On SQLite: how an every-second schedule fares while eight API clients each create 500 schedulers at a time."""
    with lab("sqlite") as site:
        site.up()
        worker = {"worker_id": site.api("POST", "/workers", {"name": "noop", "handler": "noop"})["id"]}
        timed = site.api("POST", "/schedulers", worker | {"schedule": "* * * * * *"})["id"]
        until = time.time() + seconds

        def write(_: int) -> None:
            while time.time() < until:
                site.api("POST", "/schedulers", [worker | {"schedule": "0 0 1 1 *"}] * 500)

        with ThreadPoolExecutor(8) as clients:
            list(clients.map(write, range(8)))
        slots = site.executions(timed)
        lost = sum(row["slot_count"] for row in slots if row["state"] == "skipped")
        return {"percent_of_slots_lost": 100 * lost / sum(row["slot_count"] for row in slots)}


def start_up() -> Figures:
    """`up` on an existing home, until /healthz is good, and the memory of all its processes after a job."""
    with lab("sqlite") as site:
        site.command("setup")
        began = time.monotonic()
        site.up()
        figures = {"serving_after": time.monotonic() - began}
        worker_id = site.api("POST", "/workers", {"name": "noop", "handler": "noop"})["id"]
        scheduler = site.api("POST", "/schedulers", {"worker_id": worker_id})["id"]
        site.api("POST", f"/schedulers/{scheduler}/run")
        time.sleep(10)
        memory = [process.memory_full_info() for process in site.processes()]
        return figures | {"pss_mb": sum(m.pss for m in memory) / MB, "rss_mb": sum(m.rss for m in memory) / MB}


def write_lock(size: int = 10_000) -> Figures:
    with lab("sqlite") as site:
        site.command("migrate")
        return site.figures("locks", size)


def why(runs: int = 500_000, others: int = 4_000_000) -> Figures:
    """Two schedulers each have `runs`: one on a schedule, and one by hand."""
    with lab() as site:
        return site.figures("why", prepare(site), runs, others)


def polls(files: int = 100_000) -> Figures:
    with lab("sqlite") as site:
        site.command("setup")
        return site.figures("polls", files)
