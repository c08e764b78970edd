"""Rows for a measurement. These run inside the installation, with Django set up."""

import itertools
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from schedulers import conf, db
from schedulers.lifecycle import creation
from schedulers.models import ConcurrencyLimit, SchedulerExecution
from schedulers.operations import schedules
from schedulers.process import clock


def due_at(worker_id: int, count: int, due: int, *, varied: bool) -> None:
    zones = sorted(available_timezones())[::10] if varied else ["UTC"]
    items = []
    for number in range(count):
        zone = zones[number % len(zones)]
        at = datetime.fromtimestamp(due, UTC).astimezone(ZoneInfo(zone))
        schedule = f"{at.second} {at.minute} {at.hour} * * *"
        if varied:
            later = (at.hour + 1 + number // len(zones) % 22) % 24
            days = ("* * *", "1-31 * *", "* 1-12 *", "* * 0-6")[number // len(zones) // 22 % 4]
            schedule = f"{at.second} {at.minute} {at.hour},{later} {days}"
        items.append({"worker_id": worker_id, "schedule": schedule, "timezone": zone})
    for start in range(0, count, conf.MAX_LIST_ITEMS):
        schedules.create_many(items[start : start + conf.MAX_LIST_ITEMS])


def queued(scheduler_id: int, count: int, at: datetime | None = None) -> None:
    scheduler, now = schedules.get(scheduler_id), clock.now()
    for start in range(0, count, 5000):
        numbers = range(start, min(count, start + 5000))
        creation.create([creation.NewRun(scheduler, f"bench-{n}", "manual", at or now, "{}") for n in numbers], now)


def keep_queued(scheduler_id: int, count: int = 5000) -> None:
    """Keep between one and two batches of runs waiting, until the process is ended."""
    scheduler, last = schedules.get(scheduler_id), 0
    for batch in itertools.count():
        now = clock.now()
        made = creation.create_and_read(
            [creation.NewRun(scheduler, f"bench-{batch}-{n}", "manual", now, "{}") for n in range(count)], now
        )
        while SchedulerExecution.objects.filter(pk=last, attempt=0).exists():
            time.sleep(0.1)
        last = made[-1].pk


def waiting(worker_id: int) -> None:
    """100,000 runs that wait: half for a later time, half for room under a limit."""
    full = ConcurrencyLimit.objects.create(name="full", size=0)
    common = {"worker_id": worker_id, "overlap": "allow"}
    queued(schedules.create(common).pk, 50_000, datetime(2100, 1, 1, tzinfo=UTC))
    queued(schedules.create(common | {"concurrency_limit_id": full.pk}).pk, 50_000)


def history(worker_id: int, count: int = 5_000_000) -> None:
    """Successes of 10,000 schedulers. Five million fill the last week."""
    db.query(
        'INSERT INTO "SchedulerExecution" (scheduler_id, execution_key, cause, kind, target_id, params, scheduled_for,'
        " executed_at, container_id, state, started_at, finished_at, attempt, queue, due_at)"
        " SELECT 1000 + n %% 10000, 'cron-' || n, 'cron', 'worker', %s, '{}', at, at, 'bench', 'succeeded', at, at, 1,"
        " 'default', at FROM generate_series(1, %s) n,"
        " LATERAL (SELECT now() - interval '7 days' + n * interval '0.12 seconds' AS at) moment",
        [worker_id, count],
    )
    db.query('VACUUM "SchedulerExecution"')
    db.query("CHECKPOINT")


def not_due(worker_id: int, count: int) -> None:
    """Copies of one planned scheduler, made by the database."""
    first = schedules.create({"worker_id": worker_id, "schedule": "0 12 29 2 *"})
    names = [field.column for field in first._meta.concrete_fields if not field.primary_key and not field.generated]
    columns = ", ".join(map(db.quoted, names))
    db.query(f'INSERT INTO "Scheduler" ({columns}) SELECT {columns} FROM "Scheduler", generate_series(2, {count})')
    db.query('VACUUM ANALYZE "Scheduler"')


def prune_everything() -> None:
    from schedulers.beat.pruning import Pruner

    pruner, later = Pruner(), datetime(2100, 1, 1, tzinfo=UTC)
    while pruner.tick(later) is not None:
        pass
