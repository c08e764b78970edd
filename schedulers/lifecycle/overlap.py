"""What a new slot does about the earlier runs of its scheduler."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from django.db.models import Q

from schedulers.conf import CATCH_UP_LIMIT
from schedulers.lifecycle import admission, control, creation
from schedulers.lifecycle.creation import Cause, NewRun, Skip, SkipKind
from schedulers.models import SchedulerExecution

executions = SchedulerExecution.objects


def create_slots(runs: Sequence[NewRun], now: datetime) -> list[int]:
    """Make runs under each scheduler's overlap policy. The caller holds the locks of the schedulers' rows.

    Returns the scheduler of each earlier slot that gave up its place.
    """
    superseded = []
    ids = {run.scheduler.id for run in runs if not run.skip}
    if busy := admission.busy(ids):
        contested = [run for run in runs if run.scheduler.id in busy and run.cause == Cause.CRON and not run.skip]
        contested = _not_yet_made(contested)
        superseded = _supersede([run for run in contested if run.scheduler.missed != "all"], now)
        busy = _settle(contested, busy, now)
    creation.create(runs, now, free=ids - busy)
    return superseded


def _not_yet_made(runs: list[NewRun]) -> list[NewRun]:
    alike = executions.filter(scheduler_id__in={r.scheduler.id for r in runs}, execution_key__in={r.key for r in runs})
    made = set(alike.values_list("scheduler_id", "execution_key"))
    return [run for run in runs if (run.scheduler.id, run.key) not in made]


def _supersede(runs: list[NewRun], now: datetime) -> list[int]:
    """Skip the earlier slots that never started, and that `runs` replace. One that is being claimed has started."""
    newest = {r.scheduler.id: r for r in runs if r.scheduler.missed == "latest" or r.scheduler.overlap == "queue"}
    phases = ["later", "turn", "limit", "ready"]
    unstarted = executions.filter(scheduler_id__in=newest, cause=Cause.CRON, attempt=0, phase__in=phases)
    waiting = defaultdict(list)
    for pk, scheduler_id in unstarted.values_list("pk", "scheduler_id"):
        waiting[scheduler_id].append(pk)
    doomed = []
    for scheduler_id, ids in waiting.items():
        # Under `overlap: queue` waiting slots are kept, up to a limit that includes the new one.
        kept = max(CATCH_UP_LIMIT() - 1, 0) if newest[scheduler_id].scheduler.overlap == "queue" else 0
        doomed += sorted(ids, reverse=True)[kept:]
    rows = control.lock(unstarted.filter(pk__in=doomed), skip_locked=True)
    control.skip(rows, SkipKind.MISSED, "it had not started when the next slot came", now)
    for row in rows:
        # The new slot inherits the old one's place in line. Otherwise, in a queue whose wait is longer than the
        # schedule's period, no slot would ever reach the front.
        if (successor := newest[row["scheduler_id"]]).scheduler.overlap != "queue":
            successor.place = row["place"] if successor.place is None else min(successor.place, row["place"])
    return [row["scheduler_id"] for row in rows]


def _settle(runs: list[NewRun], busy: set[int], now: datetime) -> set[int]:
    """Clear the way for these slots, or mark them as skipped. Returns the schedulers that are still busy."""
    if replacing := {run.scheduler.id for run in runs if run.scheduler.overlap == "replace"}:
        # Cancel earlier slots, and other runs that have started. Children, catch-ups and backfills are spared,
        # because the new slot does not do their work.
        replaced = Q(cause=Cause.CRON) | Q(attempt__gt=0) & ~Q(cause__in=[Cause.CATCH_UP, Cause.BACKFILL, Cause.CHILD])
        earlier = executions.filter(replaced, scheduler_id__in=replacing, phase__in=admission.DUE)
        control.cancel(earlier, "Replaced by a newer slot.", now, wait=False)
    busy = admission.busy(busy)
    # Under `missed: all` every slot matters, so one that comes during the catching up joins the line.
    thorough = {run.scheduler.id for run in runs if run.scheduler.missed == "all"} & busy
    behind = executions.filter(scheduler_id__in=thorough, phase__in=admission.DUE, cause=Cause.CATCH_UP)
    skipping = busy - set(behind.values_list("scheduler_id", flat=True).distinct())
    for run in runs:
        if run.scheduler.overlap == "skip" and run.scheduler.id in skipping:
            run.skip = Skip(SkipKind.OVERLAP, "the previous run had not finished.")
    return busy
