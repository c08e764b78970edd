"""Transitions of runs that are not running: cancelling, skipping, retrying and dismissing."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from functools import partial

from django.db.models import QuerySet

from schedulers import db
from schedulers.db import bulk
from schedulers.lifecycle import admission, follow_ups, steps
from schedulers.lifecycle.follow_ups import Kind
from schedulers.lifecycle.rows import Locked, Run, read
from schedulers.models import FollowUp, PausedQueue, Process, SchedulerExecution
from schedulers.models.execution import DEAD_LETTER
from schedulers.process.log import log_lines

BATCH = 1000
DELETED = "Its scheduler was deleted."

Obstacle = SchedulerExecution.Obstacle
SkipKind = SchedulerExecution.SkipKind
Executions = QuerySet[SchedulerExecution]
executions = SchedulerExecution.objects

#: Each is called with the ids of failed executions that are about to be retried.
before_retry: set[Callable[[Sequence[int]], None]] = set()


def cancel(chosen: Executions, reason: str, now: datetime, *, wait: bool = True) -> list[int]:
    """Cancel the unfinished runs and their descendants. A running one stays `running` until it has stopped.

    Without `wait`, one that somebody else has locked is left to a follow-up.
    """
    unfinished = chosen.filter(phase__isnull=False)
    with db.short_transaction():
        passed_over = set() if wait else set(unfinished.values_list("pk", flat=True))
        rows = lock(unfinished, skip_locked=not wait)
        running = [row["id"] for row in rows if row["phase"] == "running"]
        bulk.update_all(SchedulerExecution, running, {"cancel_reason": reason})
        _end([row for row in rows if row["phase"] != "running"], now, state="cancelled", cancel_reason=reason)
        steps.end_waits([row["id"] for row in rows if row["attempt"]], now)
        passed_over.difference_update(row["id"] for row in rows)
        follow_ups.add(follow_ups.New(Kind.CANCEL, pk, now, {"reason": reason}) for pk in passed_over)
    return [row["id"] for row in rows]


def cancel_when_free(owed: Sequence[FollowUp], now: datetime) -> dict[int, float]:
    """The follower of runs that were locked when they were to be cancelled."""
    left = {}
    for follow_up in owed:
        unfinished = executions.filter(pk=follow_up.subject_id, phase__isnull=False)
        if lock(unfinished, skip_locked=True):
            cancel(unfinished, follow_up.detail["reason"], now)
        elif unfinished.exists():
            left[follow_up.pk] = follow_ups.SHORTLY
    return left


def cancel_children(owed: Sequence[FollowUp], now: datetime) -> dict[int, float]:
    """The follower of runs that have stopped waiting. It cancels one batch of their children at a time."""
    below = executions.filter(parent_id__in={f.subject_id for f in owed}, phase__isnull=False, cancel_reason=None)
    ids = list(below.values_list("pk", flat=True)[:BATCH])
    cancel(
        executions.filter(pk__in=db.numbers(ids)),
        "Its parent was cancelled, or no longer waits for it.",
        now,
        wait=False,
    )
    return {follow_up.pk: follow_ups.AT_ONCE for follow_up in owed} if len(ids) == BATCH else {}


def skip(rows: Collection[Locked], kind: str, what: str, now: datetime) -> None:
    """Skip locked runs that never started, each with the record of what it was waiting for."""
    if not rows:
        return
    paused = set(PausedQueue.objects.values_list("name", flat=True))
    workers = list(Process.objects.filter(role=Process.Role.WORKER, expires_at__gte=now))
    by_obstacle: dict[Obstacle | None, list[Locked]] = {}
    for row in rows:
        by_obstacle.setdefault(_obstacle(row, paused, workers), []).append(row)
    for obstacle, alike in by_obstacle.items():
        reason = f"{kind}: {what}" + (f", because {obstacle.label}." if obstacle else ".")
        _end(alike, now, state="skipped", skip_kind=kind, skip_reason=reason, obstacle=obstacle and obstacle.value)
        lines = [f"[scheduler_id={row['scheduler_id']}] [execution_id={row['id']}] Skipped: {reason}" for row in alike]
        db.after_commit(partial(log_lines, logging.INFO, lines))


def _obstacle(row: Run, paused: set[str], workers: list[Process]) -> Obstacle | None:
    if row["queue"] in paused:
        return Obstacle.QUEUE_PAUSED
    if not any(worker.serves(row["queue"]) for worker in workers):
        return Obstacle.NO_WORKER
    return {"turn": Obstacle.OVERLAP, "limit": Obstacle.LIMIT, "ready": Obstacle.QUEUED}.get(row["phase"] or "")


def expire_due(now: datetime) -> None:
    """Skip a batch of the runs that have not started in time."""
    with db.short_transaction():
        db.read_in_index_order()
        due = executions.filter(state="pending", expires_at__lte=now).order_by("expires_at")
        rows = read(Locked, due.select_for_update(skip_locked=True)[:BATCH])
        skip(rows, SkipKind.EXPIRED, "it had not started in time", now)


def requeue(
    changes: Mapping[int, Mapping[str, object]], now: datetime, states: Collection[str] = ("failed",)
) -> list[int]:
    """Give ended executions, by id, a new round of retries with the given columns. Earlier attempts stay."""
    with db.short_transaction():
        ids = [row["id"] for row in lock(executions.filter(pk__in=db.numbers(changes), state__in=states))]
        for prepare in before_retry:
            prepare(ids)
        again = {"state": "pending", "phase": "later", "due_at": now, "place": db.microseconds(now), "retry_count": 0}
        ending = (
            "finished_at",
            "dismissed_at",
            "failed_reason",
            "cancel_reason",
            "skip_reason",
            "skip_kind",
            "obstacle",
        )
        cleared = dict.fromkeys([*ending, "stuck_at", "expires_at", "resumed_at", "ran_for"])
        bulk.update_rows(SchedulerExecution, [{"id": pk, **again, **cleared, **changes[pk]} for pk in ids])
        # A change may have put it in another phase.
        due = executions.filter(pk__in=db.numbers(ids), phase="later")
        admission.enter(read(Run, due))
    return ids


def dismiss(chosen: Executions, now: datetime) -> list[int]:
    """Take dead letters off the list. They stay in the history as failed."""
    with db.short_transaction():
        ids = [row["id"] for row in lock(chosen.filter(DEAD_LETTER))]
        bulk.update_all(SchedulerExecution, ids, {"dismissed_at": now})
    return ids


def lock(chosen: Executions, *, skip_locked: bool = False) -> list[Locked]:
    return read(Locked, admission.locked_in_order(chosen, skip_locked=skip_locked))


def _end(rows: Collection[Locked], now: datetime, **changes: object) -> None:
    over = {"finished_at": now} | dict.fromkeys(["phase", "unique_hash", "wake_at", "waiting_for"])
    bulk.update_all(SchedulerExecution, [row["id"] for row in rows], over | changes)
    admission.admit_after_commit(admission.lines_of(row for row in rows if row["phase"] in admission.DUE))
    follow_ups.add(follow_ups.New(Kind.WAKE, pk, now) for pk in {row["parent_id"] for row in rows} if pk)
