"""A run's steps, and its progress. An attempt writes them only under the claim that it runs under."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from schedulers import db
from schedulers.db import bulk
from schedulers.db.inserts import ConditionalInsert
from schedulers.lifecycle import fencing, follow_ups, rows
from schedulers.lifecycle.follow_ups import Kind
from schedulers.lifecycle.records import Claim
from schedulers.models import SchedulerExecution, Step, Trigger
from schedulers.models.columns import json_text
from schedulers.process import clock

REASON_LENGTH = 2000


class Try(NamedTuple):
    """One try at a step, as the job that makes it reports it. Times are seconds since 1970."""

    number: int
    name: str
    started: float
    state: str = "running"
    finished: float | None = None
    reason: str = ""
    #: These two are JSON.
    result: str | None = None
    error: str | None = None


class Stored(NamedTuple):
    """A step of an earlier attempt, or from before a suspension: columns of `Step`, with JSON as text."""

    number: int | None
    name: str
    kind: str
    state: str
    reason: str = ""
    result: str | None = None
    error: str | None = None
    cleared: bool = False
    wait: str | None = None


def history(claim: Claim) -> list[Stored]:
    own = f"FROM {db.table(Step)} e WHERE e.execution_id = {claim.id:d} ORDER BY e.id"
    return list(map(Stored._make, db.query(f"SELECT {db.columns_of(Stored)} {own}")))


def note_begun(claim: Claim, begun: Sequence[Try]) -> None:
    """Write the starts of steps that are still running. A quick step is written only once, when it ends."""
    for step in begun:
        WRITE_START.run(_row(claim, step))


def record(claim: Claim, step: Try, *, was_waiting: bool = False) -> bool:
    """Record how a step ended. Returns whether that left a follow-up. Safe to repeat."""
    # Most steps are one statement, which the server commits whatever becomes of this process, so they need no lock.
    row, write = _row(claim, step), WRITE_WAIT_END if was_waiting else WRITE_END
    if write.run({**row, "even_if_followed": step.state != Step.State.SUCCEEDED}) is not None:
        return False
    with fencing.holding(claim):
        WRITE_END.run({**row, "even_if_followed": True})
        follow_ups.add([follow_ups.New(Kind.STEP, claim.id, clock.now(), {"number": step.number})])
    return True


def _row(claim: Claim, step: Try) -> bulk.Row:
    return {
        "execution_id": claim.id,
        "token": claim.token,
        "number": step.number,
        "attempt": claim.attempt,
        "name": step.name,
        "state": step.state,
        "started_at": datetime.fromtimestamp(step.started, UTC),
        "finished_at": step.finished and datetime.fromtimestamp(step.finished, UTC),
        "reason": db.storable(step.reason, REASON_LENGTH),
        "result": step.result,
        "error": step.error,
    }


def _is_held(lock: str = "") -> str:
    own = f"FROM {db.table(SchedulerExecution)} e WHERE e.id = %(execution_id)s"
    return f"EXISTS (SELECT 1 {own} AND e.claim = %(token)s {lock})"


def _writing_end(label: str, is_held: Callable[[], str]) -> ConditionalInsert:
    def condition() -> str:
        may_be_followed = f"SELECT 1 FROM {db.table(Trigger)} WHERE step = %(name)s"
        return f"{is_held()} AND (%(even_if_followed)s OR NOT EXISTS ({may_be_followed}))"

    also = {"token": "bigint", "even_if_followed": "boolean"}
    return ConditionalInsert(label, Step, COLUMNS, condition, also, key=("execution_id", "number"), changed=END_COLUMNS)


END_COLUMNS = ("state", "finished_at", "reason", "result", "error")
COLUMNS = ("execution_id", "number", "attempt", "name", "started_at", *END_COLUMNS)
WRITE_START = ConditionalInsert("step_start", Step, COLUMNS, _is_held, {"token": "bigint"})
WRITE_END = _writing_end("step_end", _is_held)
# Whoever cancels a run also locks its waiting steps. So this passes over a locked run, or it would wait for the step.
WRITE_WAIT_END = _writing_end("wait_end", lambda: _is_held(db.skip_locked()))
WRITES = (WRITE_START, WRITE_END, WRITE_WAIT_END)


def note(column: str, values: Mapping[Claim, object]) -> None:
    """Store the `progress` or the `trace` of these runs.

    It is dropped for a run that somebody else has locked. The next progress replaces it anyway, and what follows the
    run goes on from the span that was stored before.
    """
    if not values:
        return
    with db.short_transaction():
        free = rows.by_id(rows.Claimed, [claim.id for claim in values], lock=True)
        held = [claim for claim in values if claim.id in free and free[claim.id]["claim"] == claim.token]
        bulk.update_rows(SchedulerExecution, [{"id": claim.id, column: json_text(values[claim])} for claim in held])


def end_with_attempt(
    execution_id: int, state: str, reason: str, failed_step: str | None, now: datetime, *, for_good: bool
) -> None:
    """End the steps that were stopped or killed, and clear the failures that the next attempt is to try again."""
    steps = Step.objects.filter(execution_id=execution_id)
    found = list(steps.values("id", "name", "kind", "state"))
    running = [step for step in found if step["state"] == Step.State.RUNNING]
    bulk.update_all(Step, [step["id"] for step in running], {"state": state, "reason": reason, "finished_at": now})
    for step in running:
        if step["kind"] == Step.Kind.MAP:
            # The map was still making its children. None has started, so they can be deleted.
            db.query(
                f"DELETE FROM {db.table(SchedulerExecution)} WHERE parent_step_id = {step['id']:d} AND phase = 'held'"
            )
    # A pipeline has acted on the failures that it caught, so only the one that ended the attempt is tried again.
    is_pipeline = any(step["kind"] != Step.Kind.CODE for step in found)
    if for_good and found and not failed_step:
        # The handler may have caught its last step's failure and raised another error. Unless that step runs again,
        # every retry would fail the same way.
        failed_step = found[-1]["name"]
    cleared = [
        s["id"] for s in found if s["state"] == Step.State.FAILED and (s["name"] == failed_step or not is_pipeline)
    ]
    bulk.update_all(Step, cleared, {"cleared": True})


def end_waits(execution_ids: Collection[int], now: datetime) -> None:
    """These runs will wait no more, so neither do their steps, and their unfinished children are cancelled."""
    if not execution_ids:
        return
    waiting = Step.objects.filter(execution_id__in=db.numbers(execution_ids), state=Step.State.WAITING)
    waiting.update(state=Step.State.CANCELLED, finished_at=now, topic=None)
    unfinished = SchedulerExecution.objects.filter(parent_id__in=db.numbers(execution_ids), phase__isnull=False)
    parents = unfinished.order_by().values_list("parent_id", flat=True).distinct()
    follow_ups.add(follow_ups.New(Kind.CANCEL_CHILDREN, pk, now) for pk in parents if pk)


def abandon_waits(claim: Claim) -> None:
    """For a handler that returns while a step of it still waits."""
    with suppress(fencing.ClaimLost), fencing.holding(claim):
        end_waits([claim.id], clock.now())


def give_up(claim: Claim, numbers: Collection[int]) -> None:
    """Withdraw these steps' questions, and their waits for events. Children that have been made run on."""
    with suppress(fencing.ClaimLost), fencing.holding(claim):
        own = Step.objects.filter(execution_id=claim.id, number__in=numbers)
        asking = own.filter(topic__isnull=False, result__isnull=True)
        asking.update(state=Step.State.CANCELLED, finished_at=clock.now(), topic=None)


def void_approvals(execution_ids: Collection[int]) -> None:
    """For runs whose params are corrected. What people approved was the run with the old ones, so it asks again."""
    given = Step.objects.filter(execution_id__in=db.numbers(execution_ids), kind="approval", state="succeeded")
    given.update(state=Step.State.CANCELLED, reason="It was given before the params were corrected.")
