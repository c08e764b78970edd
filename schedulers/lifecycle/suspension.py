"""Suspending a run whose handler has to wait, and putting it back in line when the wait is over."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta

from schedulers import db
from schedulers.db import bulk
from schedulers.lifecycle import admission, control, rerouting, rows
from schedulers.lifecycle.records import Outcome
from schedulers.models import Scheduler, SchedulerExecution, Step


def suspend(run: rows.Held, outcome: Outcome, waiting_for: str, wake_at: datetime | None, now: datetime) -> None:
    """`run` is locked under the outcome's claim. It gives up its slot and its room, and keeps its scheduler's turn."""
    changes = {
        "state": "suspended",
        "phase": "suspended",
        "waiting_for": waiting_for,
        "wake_at": wake_at,
        "started_at": run["started_at"] if run["resumed_at"] else datetime.fromtimestamp(outcome.started, UTC),
        # With `resumed_at` set, the next claim goes on with this attempt instead of starting another.
        "resumed_at": now,
        "ran_for": (outcome.claim.ran_for or 0.0) + max(outcome.finished - outcome.started - outcome.waited, 0.0),
        **dict.fromkeys(["claim", "lease_id", "expires_at"]),
    }
    bulk.update_all(SchedulerExecution, [run["id"]], changes)
    without_turn: rows.Held = {**run, "exclusive": False}
    admission.admit_after_commit(admission.lines_of([without_turn]))


def resume(runs: Collection[rows.Run]) -> None:
    """Put suspended runs, which the caller has locked, at the front of their lines, ahead of runs not yet started."""
    admission.enter(runs, has_turn=True, state="pending", place=admission.FRONT, waiting_for=None, wake_at=None)


def hold_again(scheduler: Scheduler, ids: Collection[int], now: datetime) -> None:
    """Give children that did not succeed a new round of attempts, once their parent's step lets them start.

    Like any run that is retried, they take their scheduler's present target, queue and limits.
    """
    changes = {pk: {**routed, "phase": "held"} for pk, routed in rerouting.present_routing(scheduler, ids).items()}
    control.requeue(changes, now, states=("failed", "cancelled", "skipped"))


def release_children(step_id: int, most: int, expires: float | None, now: datetime) -> int:
    """Put a step's first `most` held children in line, passing over locked ones. Returns how many there were."""
    db.read_in_index_order()
    held = SchedulerExecution.objects.filter(parent_step_id=step_id, phase="held").order_by("pk")
    children = rows.read(rows.Run, held.select_for_update(skip_locked=True)[:most])
    expires_at = now + timedelta(seconds=expires) if expires else None
    admission.enter(children, due_at=now, place=db.microseconds(now), expires_at=expires_at)
    return len(children)


def with_their_parents(failed: Mapping[int, rows.Related]) -> set[int]:
    """The runs to retry when somebody retries these, which are given by id.

    A child's result counts only while its parent's step waits for it. So a step that failed the parent waits again, and
    the parent is retried too. A child whose parent has gone on without it is left out.
    """
    wanted = {pk for pk, run in failed.items() if not run["parent_id"]}
    children = defaultdict(set)
    for pk in failed.keys() - wanted:
        children[failed[pk]["parent_step_id"] or 0].add(pk)
    for step in Step.objects.filter(pk__in=db.numbers(children)).order_by("execution_id"):
        own = SchedulerExecution.objects.filter(pk=step.execution_id).select_for_update()
        [parent] = rows.read(rows.Related, own)
        can_retry = parent["state"] == "failed" and Scheduler.objects.filter(pk=parent["scheduler_id"] or 0).exists()
        step.refresh_from_db()
        if step.state == Step.State.WAITING:
            wanted |= children[step.pk]
        elif step.cleared and can_retry and (above := with_their_parents({parent["id"]: parent})):
            waiting = {"state": "waiting", "cleared": False, "reason": "", "error": None, "finished_at": None}
            bulk.update_all(Step, [step.pk], waiting)
            wanted |= children[step.pk] | above
    return wanted
