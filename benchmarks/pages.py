"""Every page and list endpoint, over 100,000 schedulers and 5 million executions: python -m benchmarks.pages

It fills a scratch PostgreSQL database, which takes some minutes, and drops it afterwards. Requests go through all of
Django in this process. CPU time is this process's plus that of its database backend, which must be on this machine.
The filters on time are measured twice: with 1,000 runs waiting, as all else is, and then with 100,000.
"""

import statistics
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from benchmarks.lab import Figures, lab

SCHEDULERS, EXECUTIONS, RUNS = 100_000, 5_000_000, 5
WAITING, BACKLOG = 1000, 100_000
LIMIT_MS, SLOW = 300, "  SLOW"

# Over 45 days. A tenth belong to scheduler 1, all of them long ago, and a tenth to scheduler 2. A tenth of the
# schedulers never ran. One run in a hundred failed, and one in ten of those is still a dead letter.
HISTORY = """
INSERT INTO "SchedulerExecution" (scheduler_id, execution_key, cause, kind, target_id, params, scheduled_for,
    executed_at, container_id, state, started_at, finished_at, attempt, queue, due_at, failed_reason, dismissed_at)
SELECT CASE WHEN n <= {all} / 10 THEN 1 WHEN mod(n, 9) = 0 THEN 2
    ELSE 3 + mod(n::bigint * 7919, {many} * 9 / 10 - 3) END,
    'cron-' || n, 'cron', 'worker', 1, '{{"region": "north", "batch": 1000}}', at, at, 'bench-1',
    CASE mod(n, 101) WHEN 0 THEN 'failed' WHEN 1 THEN 'skipped' ELSE 'succeeded' END,
    at + interval '20 ms', at + (1 + mod(n, 37)) * interval '1 s', 1, 'default', at,
    CASE WHEN mod(n, 101) = 0 THEN 'Error' || chr(65 + mod(n, 23)) || ': order ' || n || ' was refused' END,
    CASE WHEN mod(n, 101) = 0 AND mod(n, 10) > 0 THEN at END
FROM generate_series(1, {all}) n,
    LATERAL (SELECT now() - interval '45 days 1 min' + n * (interval '45 days' / {all}) AS at) moment
"""
AUDIT = """
INSERT INTO schedulers_auditentry (at, actor, interface, action, subject_type, subject_id, after)
SELECT now(), 'admin', 'api', 'update', 'scheduler', mod(n, {many})::text, '{{"priority": 1}}'
FROM generate_series(1, 2 * {many}) n
"""
EVENTS = """
INSERT INTO schedulers_event (name, received_at, sent_by)
SELECT 'order-' || mod(n, 97), now() - ({all} / 5 - n) * interval '1 s', 'shop-' || mod(n, 7)
FROM generate_series(1, {all} / 5) n
"""
INCIDENTS = """
INSERT INTO workers_incident (kind, subject, detail, count, opened_at, last_at, closed_at, ending)
SELECT 'failing', 'job-' || n, 'Order ' || n || ' was refused', 1, at, at, at, ''
FROM generate_series(1, {many}) n, LATERAL (SELECT now() - ({many} - n) * interval '1 min' AS at) moment
"""

LIST, HISTORY_LIST = "/admin/schedulers/scheduler/", "/admin/schedulers/schedulerexecution/"
STATES = ("pending", "running", "retrying", "succeeded", "failed", "cancelled", "skipped")
LIST_QUERIES = "q=job-4242 q=nowhere app=app-7 worker_id=7 before=500 kind=reminder starts=once starts=triggers"
HISTORY_FILTERS = ("", "&state=failed", "&state=dead", "&scheduler_id=1", "&scheduler_id=4242", "&since=2020-01-01")
SORTED = {
    LIST: "scheduler state next-run queue -priority recent-runs",
    HISTORY_LIST: "scheduler state",
    "/admin/schedulers/event/": "sent -sent name",
    "/admin/schedulers/auditentry/": "when -when who what",
    "/admin/workers/incident/": "incident -state opened",
    "/admin/schedulers/worker/": "runs",
}
PATHS = [
    "/admin/",
    *(f"{LIST}?{query}" for query in [*LIST_QUERIES.split(), "activity=idle", "activity=hour"]),
    *(f"{LIST}?state={state}" for state in ("paused", "failing", "late", "stuck", "invalid", "development")),
    *(f"{LIST}{tail}" for tail in ("add/", "1/", "2/", "4242/", "4242/change/", "2/?at=2020-01-01T00:00")),
    f"{LIST}lookup/?of=schedulers.scheduler&term=nowhere",
    *(f"{HISTORY_LIST}?state={state}" for state in (*STATES, "dead")),
    *(f"{HISTORY_LIST}?scheduler_id={query}" for query in ("1", "1&before=500", "2&state=failed", "2&state=cancelled")),
    *(f"{HISTORY_LIST}{tail}" for tail in ("?before=500", "1010/", "dead-letters/", "?like=1010")),
    *(f"{HISTORY_LIST}?sort={order}{query}" for order in ("due", "-due", "-duration") for query in HISTORY_FILTERS),
    *(f"{root}?sort={order}" for root, orders in SORTED.items() for order in orders.split()),
    "/admin/schedulers/auditentry/?q=nobody",
    "/admin/schedulers/worker/7/change/",
    *(f"/schedulers{tail}" for tail in ("", "?search=nowhere", "?invalid=true", "/2/stats", "/1/why")),
    *(f"/executions?state={state}" for state in STATES),
    *(f"/executions{query}" for query in ("", "?scheduler_id=1", "?scheduler_id=2&state=cancelled", "?limit=1000")),
    "/executions?error=nowhere",
    *("/dead-letters", "/stats", "/metrics", "/healthz", "/queues"),
    *("/services", "/workers", "/audit", "/incidents", "/events"),
]


def time_filters() -> list[str]:
    """Open, wide and narrow periods. An hour holds 4,600 runs, and a minute too few to fill a page."""

    def ago(**span: float) -> str:
        return f"{datetime.now(UTC) - timedelta(**span):%Y-%m-%dT%H:%M}"

    periods = [
        "since=2020-01-01",
        f"since={ago(hours=1)}",
        "until=2100-01-01",
        f"until={ago(days=30)}",
        *(f"since={ago(days=42, minutes=minutes)}&until={ago(days=42)}" for minutes in (24 * 60, 60, 1)),
    ]
    others = ["", *(f"&state={state}" for state in ("succeeded", "failed", "pending"))]
    others += [f"&scheduler_id={pk}" for pk in (1, 2, 3, 4242)]
    return [
        *(f"/executions?{period}{other}" for other in others for period in periods),
        *(f"{HISTORY_LIST}?{period}" for period in periods),
    ]


def fill() -> None:
    from schedulers import db
    from schedulers.models import Scheduler, Worker
    from schedulers.operations import runs, schedules
    from schedulers.process import clock
    from schedulers.stats import rollup, upcoming

    workers = Worker.objects.bulk_create(Worker(name=f"worker-{n}", command=["true"]) for n in range(1000))
    zones = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Tokyo"]
    timings = [f"{n % 60} {n % 24 if n % 5 else '*'} * * {'*' if n % 3 else '1-5'}" for n in range(1000)]
    schedules.create_many(
        [
            {"worker_id": worker.pk, "schedule": timings[n], "timezone": zones[n // 250], "status": n % 20 != 19}
            | {"app": f"app-{n % 50}", "description": "Copies the day's orders", "params": {"region": "north"}}
            for n, worker in enumerate(workers)
        ]
    )
    names = [field.column for field in Scheduler._meta.concrete_fields if not field.primary_key and not field.generated]
    columns = ", ".join(map(db.quoted, names))
    copies = f'SELECT {columns} FROM generate_series(2, {SCHEDULERS // 1000}), "Scheduler"'
    db.query(f'INSERT INTO "Scheduler" ({columns}) {copies}')
    db.query("""UPDATE "Scheduler" SET name = 'job-' || id""")
    db.query('VACUUM FULL "Scheduler"')
    for statement in (HISTORY, AUDIT, EVENTS, INCIDENTS):
        db.query(statement.format(all=EXECUTIONS, many=SCHEDULERS))
    runs.run_many(3, [{}] * WAITING)
    db.query("ANALYZE")
    # What beat does by itself.
    rollup.catch_up(clock.now())
    upcoming.renew(clock.now())
    db.query("VACUUM ANALYZE")


def add_backlog() -> None:
    from benchmarks import seeds
    from schedulers import db

    seeds.queued(3, BACKLOG - WAITING)
    db.query("VACUUM ANALYZE")


def every_path() -> list[str]:
    from workers.admin import PAGES

    lists = [f"/admin/{model._meta.app_label}/{model._meta.model_name}/" for model in PAGES]
    return [*lists, *PATHS, *time_filters()]


def measure(paths: Iterable[str]) -> None:
    import psutil
    from django.contrib.auth.models import User
    from django.db import connection
    from django.test import Client

    from schedulers import db
    from schedulers.operations import tokens

    user = User.objects.get()
    client = Client(SERVER_NAME="localhost", headers={"Authorization": f"Token {tokens.issue(user)[1]}"})
    client.force_login(user)
    # So that all of the database's work is counted.
    db.query("SET max_parallel_workers_per_gather = 0")
    backend = psutil.Process(db.query("SELECT pg_backend_pid()")[0][0])
    queries: list[Any] = []
    connection.execute_wrappers.append(lambda execute, *call: queries.append(call) or execute(*call))

    def cpu() -> float:
        return time.process_time() + sum(backend.cpu_times()[:2])

    print(f"{'wall ms':>8} {'CPU ms':>7} {'queries':>8}  path (the median wall time of {RUNS}, and the mean CPU time)")
    for path in paths:
        status = client.get(path).status_code
        assert status == 200 or path == "/healthz", (path, status)
        walls, cpu_before = [], cpu()
        for _ in range(RUNS):
            queries.clear()
            started = time.perf_counter()
            client.get(path)
            walls.append((time.perf_counter() - started) * 1000)
        wall, used = statistics.median(walls), (cpu() - cpu_before) / RUNS * 1000
        print(f"{wall:8.0f} {used:7.0f} {len(queries):8}  {path}{SLOW if used > LIMIT_MS else ''}", flush=True)


def tour() -> Figures:
    """Prints a line for each request, and returns how many were slow."""
    with lab(ONBEAT_LOG_LEVEL="WARNING") as site:
        site.command("setup")
        quiet = site.python("from benchmarks import pages; pages.fill(); pages.measure(pages.every_path())")
        print(quiet, flush=True)
        busy = site.python("from benchmarks import pages; pages.add_backlog(); pages.measure(pages.time_filters())")
        print(f"With {BACKLOG:,} runs waiting:\n{busy}")
    return {f"requests over {LIMIT_MS} ms of CPU": (quiet + busy).count(SLOW)}


if __name__ == "__main__":
    tour()
