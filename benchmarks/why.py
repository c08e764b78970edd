"""`why` for times in the middle of a long history. These run inside the installation, on PostgreSQL."""

import statistics
import time
from datetime import timedelta

from benchmarks import seeds
from benchmarks.lab import Figures
from schedulers import db
from schedulers.models import Scheduler
from schedulers.operations import schedules
from schedulers.process import clock
from schedulers.why.explanation import explain

SAMPLES = 9
# A run for every second minute, with a slot's real key. Of each hundred, the second failed and the third is missing.
HISTORY = """
INSERT INTO "SchedulerExecution" (scheduler_id, execution_key, cause, kind, target_id, params, scheduled_for,
    executed_at, container_id, state, started_at, finished_at, attempt, queue, due_at, failed_reason)
SELECT %s, %s || to_char(at AT TIME ZONE 'UTC', '-YYYY-FMMM-FMDD-FMHH24-FMMI'), %s, 'worker', %s, '{}', at,
    at, 'bench', CASE mod(n, 100) WHEN 1 THEN 'failed' ELSE 'succeeded' END, at, at, 1, 'default', at,
    CASE mod(n, 100) WHEN 1 THEN 'Refused' END
FROM generate_series(0, %s - 1) n, LATERAL (SELECT %s::timestamptz + n * interval '2 min' AS at) moment
WHERE mod(n, 100) <> 2
"""


def measure(worker_id: int, runs: int, others: int) -> Figures:
    """For each kind of answer, the median of several times from a quarter to three quarters of the way through."""
    slots = runs * 100 // 99
    first = clock.now().replace(minute=0, second=0, microsecond=0) - timedelta(minutes=2 * slots)
    timed = schedules.create({"worker_id": worker_id, "schedule": "*/2 * * * *", "timezone": "UTC"})
    manual = schedules.create({"worker_id": worker_id})
    Scheduler.objects.update(created_at=first)
    for scheduler, cause in ((timed, "cron"), (manual, "manual")):
        db.query(HISTORY, [scheduler.pk, cause, cause, worker_id, slots, first])
    seeds.history(worker_id, others)
    db.query("ANALYZE")

    def milliseconds(scheduler: Scheduler, minutes: int, code: str) -> float:
        taken = []
        for sample in range(SAMPLES):
            slot = (slots // 4 + slots // 2 * sample // (SAMPLES - 1)) // 100 * 100
            began = time.perf_counter()
            answer = explain(scheduler.pk, first + timedelta(minutes=2 * slot + minutes))
            taken.append(1000 * (time.perf_counter() - began))
            assert answer.code == code, answer
        return statistics.median(taken)

    return {
        "ms for a slot that succeeded": milliseconds(timed, 0, "succeeded"),
        "ms for a slot that failed": milliseconds(timed, 2, "failed"),
        "ms for a slot with no record": milliseconds(timed, 4, "unrecorded"),
        "ms for a time between slots": milliseconds(timed, 7, "no_slot"),
        "ms for a time between runs by hand": milliseconds(manual, 7, "manual"),
    }
