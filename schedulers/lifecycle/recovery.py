"""Ending the leases of processes that have died or fallen silent, and counting what they ran as lost."""

from collections.abc import Sequence
from datetime import datetime

from django.db.models import QuerySet

from schedulers import db
from schedulers.lifecycle import finishing, rows
from schedulers.lifecycle.records import Claim, Outcome
from schedulers.models import Attempt, Process, SchedulerExecution
from schedulers.process import lease

running = SchedulerExecution.objects.filter(phase="running")


def reap(now: datetime) -> None:
    live = [process.pk for process in Process.objects.all() if not has_lapsed(process, now)]
    unprotected = rows.read(rows.Running, running.exclude(lease_id__in=live))
    # Read again, since a process may have started and claimed in between.
    leases = Process.objects.in_bulk({run["lease_id"] for run in unprotected})
    lost = [run for run in unprotected if run["lease_id"] not in leases or _is_lost(run, leases[run["lease_id"]], now)]
    _lose(lost, "stopped answering, and its lease ran out", now)
    end_lapsed_leases(now)


def has_lapsed(process: Process, now: datetime) -> bool:
    """Whether the lease has run out, not counting the extensions that long jobs get."""
    if process.lock_name and (folder := lease.lock_folder()):
        return not lease.is_held(folder / process.lock_name)
    return process.expires_at < now


def end_lapsed_leases(now: datetime, *roles: Process.Role) -> None:
    """Delete the leases that have lapsed, except those that still hold a running execution."""
    for process in Process.objects.filter(role__in=roles or Process.Role):
        if has_lapsed(process, now) and not running.filter(lease_id=process.pk).exists():
            # One statement, so that a lease renewed meanwhile stays.
            unrenewed = f"id = {process.pk:d} AND seen_at = %s"
            db.query(f"DELETE FROM {db.table(Process)} WHERE {unrenewed}", [db.stored(process.seen_at)])


def _is_lost(run: rows.Running, process: Process, now: datetime) -> bool:
    if process.lock_name:
        return has_lapsed(process, now)
    started = (run["resumed_at"] or run["started_at"]).timestamp()
    if run["kind"] == "worker":
        started = min(started, (process.shared_since or {}).get(str(run["target_id"]), started))
    return process.expires_at.timestamp() + lease.extension(started, process.seen_at.timestamp()) < now.timestamp()


def lose(orphans: QuerySet[SchedulerExecution], what_happened: str, now: datetime) -> None:
    """Count these running executions' attempts as lost."""
    _lose(rows.read(rows.Running, orphans), what_happened, now)


def _lose(runs: Sequence[rows.Running], what_happened: str, now: datetime) -> None:
    for some in db.batches(runs, 250):
        outcomes = [
            Outcome(
                Claim(
                    id=run["id"],
                    scheduler_id=run["scheduler_id"],
                    kind=run["kind"],
                    target_id=run["target_id"],
                    attempt=run["attempt"],
                    slot=0,
                    params="{}",
                    token=run["claim"],
                ),
                started=run["started_at"].timestamp(),
                finished=now.timestamp(),
                ending=Attempt.Ending.LOST,
                reason=f"The Celery worker {run['claimed_by']} {what_happened}.",
            )
            for run in some
        ]
        finishing.finish(outcomes, now)
