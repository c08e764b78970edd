"""The chore that records the slots of closed days as they pass."""

from datetime import datetime
from functools import partial

from schedulers import db
from schedulers.db import bulk
from schedulers.lifecycle import creation
from schedulers.models import Scheduler, tolerance
from schedulers.planning import isolation
from schedulers.planning.planner import Planner, gap_record, next_closed, timing_of
from schedulers.process.loops import Loop
from schedulers.timing import plans

BATCH = 1000


class ClosedDays(Loop):
    def tick(self, now: datetime) -> None:
        due = Scheduler.objects.filter(closed_at__lte=now, unplanned=0).order_by(tolerance.as_stored("closed_at"))
        while due.exists() and isolation.contained(due, BATCH, partial(_record, now=now)) == BATCH:
            pass


def earliest() -> datetime | None:
    return db.firsts(f"SELECT closed_at FROM {db.table(Scheduler)} WHERE closed_at IS NOT NULL")[0]


def _record(locked: isolation.Schedulers, now: datetime) -> int:
    planner, records, changes = Planner(), [], []
    for scheduler in locked:
        changes.append({"id": scheduler.pk, "closed_at": None, "planned_after": scheduler.planned_after})
        # A scheduler that is due is left to firing, which records its closed days too.
        if scheduler.next_run_at and scheduler.next_run_at > now and scheduler.planned_after:
            plan, late = planner.of(timing_of(scheduler)), plans.offset(scheduler.pk, scheduler.jitter)
            until = max(now - late, scheduler.planned_after)
            if gap := plan.closed(scheduler.planned_after, until):
                records.append(gap_record(scheduler, plan, gap))
            changes[-1].update(closed_at=next_closed(plan, until, late), planned_after=until)
    creation.create(records, now)
    bulk.update_rows(Scheduler, changes)
    return len(changes)
