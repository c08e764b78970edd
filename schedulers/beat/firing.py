"""The firing loop: due rows become executions, and their cursors move on, in one transaction for each batch."""

from collections import Counter
from datetime import datetime, timedelta
from functools import cache, lru_cache, partial
from threading import Thread
from typing import NamedTuple

from django.db import connection
from django.db.models import F, TextField
from django.db.models.functions import Cast

from schedulers import db, signals
from schedulers.conf import CATCH_UP_LIMIT
from schedulers.db import bulk
from schedulers.lifecycle import admission, control, creation, overlap
from schedulers.lifecycle.creation import NewRun, Skip, SkipKind
from schedulers.lifecycle.lease import Lease
from schedulers.lifecycle.options import NamedRow
from schedulers.models import RateCharge, Scheduler, SchedulerExecution, tolerance
from schedulers.planning import adoption, isolation, params
from schedulers.planning.isolation import Schedulers
from schedulers.planning.planner import (
    PLAN_COLUMNS,
    Planner,
    Timing,
    gap_record,
    is_active,
    next_closed,
    run_count_after,
    runs_left,
    timing_of,
)
from schedulers.process import clock
from schedulers.process.log import log
from schedulers.process.loops import Loop
from schedulers.timing import plans, slots
from schedulers.timing.plans import Plan

# How often beat checks for work that another process has just scheduled, such as a retry with a short delay.
GLANCE = timedelta(seconds=0.25)
BATCH = 1000
# Rows that are catching up make many runs each. Past this many, the rest of a batch is left to the next.
BATCH_RUNS = 5000
BY_CURSOR = tolerance.as_stored("next_run_at")
COLUMNS = (
    *creation.SCHEDULER_COLUMNS,
    *Timing._fields,
    *PLAN_COLUMNS,
    *("status", "stay_alive", "stage", "jitter", "max_runs", "created_by_id", "unplanned", "params_text"),
)


class Firing(Loop):
    def __init__(self, lease: Lease | None = None) -> None:
        self.lease = lease
        self._helper = Thread()

    def tick(self, now: datetime) -> float:
        try:
            upcoming = earliest()
        except isolation.UNREADABLE:
            _drop_first_cursor()
            return 0.005
        released = release(upcoming, now)
        fired = fire_batch(now) if upcoming.slot and upcoming.slot <= now else 0
        if fired == BATCH and db.vendor() != "sqlite" and not self._helper.is_alive():
            self._helper = Thread(target=_help_with_burst, name="Firing a burst", daemon=True)
            self._helper.start()
        if self.lease:
            self.lease.ticked(now)
        if fired or released:
            return 0.0 if fired else 0.005
        # Cron slots fall on whole seconds, so waking on them finds even a scheduler saved a moment ago on time.
        glance = now + GLANCE - timedelta(microseconds=now.microsecond) % GLANCE
        wake = min(filter(None, [*upcoming, glance]))
        # A due row that another transaction holds is looked at again shortly.
        return max(0.0, wake.timestamp() - clock.timestamp()) if wake > now else 0.02


def _help_with_burst() -> None:
    """Fire batches beside the main loop, so that one thread computes while the other waits for the database.

    An outage is left to the main loop to report.
    """
    try:
        with db.tolerating_outage():
            while fire_batch(clock.now()) == BATCH:
                pass
    finally:
        connection.close()


class Upcoming(NamedTuple):
    """When each kind of timed work is next due."""

    slot: datetime | None
    later: datetime | None
    retry: datetime | None
    expiry: datetime | None
    charge: datetime | None


def earliest() -> Upcoming:
    executions = db.table(SchedulerExecution)
    selects = {
        "slot": f"SELECT next_run_at FROM {db.table(Scheduler)} WHERE next_run_at IS NOT NULL",
        "later": f"SELECT due_at FROM {executions} WHERE phase = 'later'",
        "retry": f"SELECT due_at FROM {executions} WHERE phase = 'backoff'",
        "expiry": f"SELECT expires_at FROM {executions} WHERE state = 'pending' AND expires_at IS NOT NULL",
        "charge": f"SELECT ends FROM {db.table(RateCharge)}",
    }
    return Upcoming(**dict(zip(selects, db.firsts(*selects.values()), strict=True)))


def release(upcoming: Upcoming, now: datetime) -> bool:
    """Move on a batch of each kind of waiting run whose time has come. Returns whether there were any."""
    steps = [
        (control.expire_due, [upcoming.expiry]),
        (admission.release_due, [upcoming.later, upcoming.retry]),
        (admission.release_charges, [upcoming.charge]),
    ]
    due = [step for step, times in steps if any(at and at <= now for at in times)]
    for step in due:
        step(now)
    return bool(due)


def _drop_first_cursor() -> None:
    """SQL has set it to something that is not a time. With no record of its plan, the sweep plans the row again."""
    for pk in Scheduler.objects.exclude(next_run_at=None).order_by(BY_CURSOR).values_list("pk", flat=True)[:1]:
        log.error("[scheduler_id=%s] next_run_at is not a time, and is worked out again", pk)
        Scheduler.objects.filter(pk=pk).update(next_run_at=None, planned_status=None)


def fire_batch(now: datetime) -> int:
    """Returns how many due rows it dealt with."""
    due = Scheduler.objects.filter(next_run_at__lte=now).order_by(BY_CURSOR)
    return isolation.contained(due, BATCH, partial(_fire, now=now, cap=max(CATCH_UP_LIMIT(), 1)))


def _fire(locked: Schedulers, now: datetime, cap: int) -> int:
    db.read_in_index_order()
    rows = list(locked.annotate(params_text=Cast("params", TextField())).values_list(*COLUMNS, named=True))
    if changed := [row.id for row in rows if row.unplanned]:
        adoption.adopt_rows(Scheduler.objects.filter(pk__in=db.numbers(changed)), now - timedelta(seconds=1))

    planner, settle, closed = Planner(), cache(Plan.due), cache(next_closed)
    runs: list[NewRun] = []
    cursors: dict[int, dict[str, object]] = {}
    spent = []
    for row in rows:
        if row.unplanned or len(runs) >= BATCH_RUNS:
            continue
        cursor = cursors[row.id] = {"id": row.id, "next_run_at": None, "closed_at": None, "planned_after": now}
        if not is_active(row) or runs_left(row) == 0:
            continue
        plan, late = planner.of(timing_of(row)), plans.offset(row.id, row.jitter)
        # Only a plan with a date or a calendar needs `planned_after`. Leaving it out of the others lets more rows share
        # one cached result of `settle`.
        first = row.next_run_at - late
        accounted = row.planned_after if row.planned_after and (plan.date or plan.calendar) else first
        due = settle(plan, first, accounted, now - late, row.missed, cap)
        for gap in due.passed:
            runs.append(gap_record(row, plan, gap))
        for slot in due.run[: runs_left(row)]:
            runs.append(_run(row, plan, slot, late))
        cursor.update(next_run_at=due.next and due.next + late, planned_after=now - late)
        cursor["closed_at"] = closed(plan, now - late, late)
        if due.spent:
            spent.append(row.id)

    superseded = overlap.create_slots(runs, now)
    _count_runs([row for row in rows if row.max_runs and row.id in cursors], runs, superseded, cursors)
    bulk.update_rows(Scheduler, list(cursors.values()))
    _disable(spent)
    return len(rows)


_key = lru_cache(maxsize=1024)(slots.key)


def _run(row: NamedRow, plan: Plan, slot: slots.Slot, late: timedelta) -> NewRun:
    key = _key("date" if slot.cause == "date" else "cron", slot.at)
    if row.problem:
        return NewRun(row, key, slot.cause, slot.at, "{}", skip=Skip(SkipKind.INVALID, row.problem))
    text = params.render(row.params_text, row, slot.at, plan)
    return NewRun(row, key, slot.cause, slot.at, text, due_at=slot.at + late)


def _count_runs(
    limited: list[NamedRow], runs: list[NewRun], superseded: list[int], cursors: dict[int, dict[str, object]]
) -> None:
    """Count towards `max_runs`. A slot that is skipped, now or for a newer one, is no run."""
    if not limited:
        return
    made = Counter(run.scheduler.id for run in runs if not run.skip)
    made.subtract(superseded)
    counts = []
    for row in limited:
        count = run_count_after(row, made[row.id])
        counts.append({"id": row.id, "run_count": count})
        if count >= row.max_runs:
            cursors[row.id].update(next_run_at=None, closed_at=None)
    bulk.update_rows(Scheduler, counts)


def _disable(ids: list[int]) -> None:
    """One-time schedulers switch themselves off."""
    if not ids:
        return
    spent = Scheduler.objects.filter(pk__in=ids)
    spent.update(status=False, planned_status=False, version=F("version") + 1)
    for scheduler in spent if signals.schedule_disabled.receivers else ():
        db.after_commit(partial(signals.send, signals.schedule_disabled, scheduler=scheduler))
