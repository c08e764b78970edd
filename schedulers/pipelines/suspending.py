"""Storing what a run waits for, and suspending it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from django.core.exceptions import ValidationError

from schedulers import db
from schedulers.db import bulk
from schedulers.errors import Conflict, NotFound, error_message
from schedulers.lifecycle import creation, fencing, finishing, follow_ups, suspension
from schedulers.lifecycle.follow_ups import Kind, New
from schedulers.lifecycle.records import Claim, Outcome, Wait
from schedulers.models import Attempt, Scheduler, SchedulerExecution, Step
from schedulers.models.columns import json_text
from schedulers.pipelines import approvals, awaited, waits
from schedulers.pipelines.children import Family
from schedulers.process import clock

# More children than this are made ahead of the suspension, in transactions of this many.
BATCH = 2000
UNSUCCESSFUL = ("failed", "cancelled", "skipped")


def suspend(outcome: Outcome) -> bool:
    """Returns False if somebody else has the run locked, and this must be called again. Safe to repeat."""
    try:
        _suspend(outcome, clock.now())
    except fencing.RunLocked:
        return False
    except fencing.ClaimLost:
        pass
    return True


def _suspend(outcome: Outcome, now: datetime) -> None:
    claim = outcome.claim
    pending = _pending(claim, outcome.waits, now)
    for step in pending:
        step.prepare()
    with fencing.holding(claim) as run:
        if not run["cancel_reason"]:
            steps = [step.store() for step in pending]
            wake_at = min((step.until for step in steps if step.until), default=None)
            suspension.suspend(run, outcome, waits.in_words(steps), wake_at, now)
            follow_ups.add(
                [New(Kind.WAKE, claim.id, now)] if any(step.needs_a_look for step in pending) or not steps else []
            )
            return
    cancelled = outcome._replace(ending=Attempt.Ending.CANCELLED, reason=run["cancel_reason"] or "", waits=())
    if finishing.finish([cancelled], now).exchange.locked:
        raise fencing.RunLocked


def begin_call(claim: Claim, wait: Wait) -> int | None:
    """For a short wait: store a call's step and make its child, but leave the run running. Returns the step's id.

    It stores nothing unless the step is new, and the run holds no room that another could use meanwhile.
    """
    [call] = _pending(claim, [wait], clock.now())
    if call.step.pk:
        return None
    call.prepare()
    with suppress(fencing.ClaimLost), fencing.holding(claim) as run:
        holds_room = run["limit_id"] or run["concurrency"]
        return None if call.refusal or run["cancel_reason"] or holds_room else call.store().pk
    return None


def _pending(claim: Claim, wanted: Sequence[Wait], now: datetime) -> list["_Pending"]:
    own = f"execution_id = {claim.id:d} AND number IN ({db.listed([0, *(wait.number for wait in wanted)])})"
    stored = {step.number: step for step in db.instances(Step, own)}
    return [_Pending(claim, wait, stored.get(wait.number), now) for wait in wanted]


class _Pending:
    """One wait on its way to being a waiting step."""

    def __init__(self, claim: Claim, wait: Wait, stored: Step | None, now: datetime) -> None:
        self.claim, self.wait, self.now = claim, wait, now
        self.step = stored or Step(
            execution_id=claim.id, number=wait.number, name=wait.name, kind=wait.kind, started_at=now
        )
        self.family: Family | None = None
        self.refusal = ""
        #: Whether the wait may be over already, or has children to release.
        self.needs_a_look = True

    def prepare(self) -> None:
        """All that may take long, and so is done before the transaction that suspends the run."""
        step = self.step
        if step.state == Step.State.WAITING:
            return
        try:
            if self._has_children:
                self._run_again()
            elif step.kind in (Step.Kind.CALL, Step.Kind.MAP):
                self.family = Family(self.claim, self.wait)
                if len(self.family.params) > BATCH:
                    self._make_ahead(self.family)
            elif step.kind == Step.Kind.APPROVAL and self.wait.detail:
                approvals.check_group(self.wait.detail["group"])
        except (ValidationError, NotFound, Conflict) as error:
            self.refusal = error_message(error)

    @property
    def _has_children(self) -> bool:
        return bool(self.step.pk and self.step.wait and self.step.wait.get("step_id") == self.step.pk)

    def _run_again(self) -> None:
        """Only the children that did not succeed. A map's items are fixed, but a call's payload may be corrected."""
        step = self.step
        step.wait.pop("refusal", None)
        step.wait["holds_some"] = True
        if (scheduler := Scheduler.objects.filter(pk=step.wait["scheduler_id"]).first()) is None:
            raise Conflict(f"{step.wait['target']} has been deleted. Rerun this run from the step {step.name!r}.")
        family = Family(self.claim, self.wait) if step.kind == Step.Kind.CALL else None
        unsuccessful = SchedulerExecution.objects.filter(parent_step_id=step.pk, state__in=UNSUCCESSFUL)
        for ids in db.batches(unsuccessful.values_list("pk", flat=True), 500):
            with fencing.holding(self.claim):
                if family and family.scheduler == scheduler:
                    bulk.update_all(SchedulerExecution, ids, {"params": family.params[0]})
                suspension.hold_again(scheduler, ids, self.now)

    def _make_ahead(self, family: Family) -> None:
        """Make a large map's children in batches, all `held`. If the attempt ends meanwhile, they are deleted."""
        with fencing.holding(self.claim):
            self._save(Step.State.RUNNING)
        for runs in db.batches(family.runs(self.step.pk, self.now, held_from=0), BATCH):
            with fencing.holding(self.claim):
                creation.create(runs, self.now)

    def store(self) -> Step:
        step, family, detail = self.step, self.family, self.wait.detail
        if step.state == Step.State.WAITING or detail is None:
            return step
        step.until = None if self.wait.until is None else datetime.fromtimestamp(self.wait.until, UTC)
        step.reason, step.error, step.result, step.finished_at, step.cleared = "", None, None, None, False
        if self.refusal:
            step.wait = (step.wait if self._has_children else detail) | {"refusal": self.refusal}
        elif family:
            if step.pk is None:
                self._save(Step.State.WAITING)
            held_from = 0 if len(family.params) > BATCH else family.concurrency or BATCH
            step.wait = family.detail(step.pk, held_from)
            if 0 < len(family.params) <= BATCH:
                creation.create(list(family.runs(step.pk, self.now, held_from=held_from)), self.now)
                self.needs_a_look = family.takes_turns
        elif step.kind not in (Step.Kind.CALL, Step.Kind.MAP):
            step.wait, step.started_at = detail, self.now
            self.needs_a_look = step.kind == Step.Kind.EVENT
            if step.kind != Step.Kind.SLEEP:
                step.topic = awaited.topic(detail) if step.kind == Step.Kind.EVENT else approvals.TOPIC
        self._save(Step.State.WAITING)
        if step.topic == approvals.TOPIC:
            follow_ups.add([New(Kind.APPROVAL, step.pk, self.now)])
        return step

    def _save(self, state: str) -> None:
        step = self.step
        step.state, step.attempt = state, self.claim.attempt
        row = {field.attname: getattr(step, field.attname) for field in Step._meta.concrete_fields}
        row |= {name: json_text(row[name]) for name in ("wait", "result", "error") if row[name] is not None}
        if step.pk:
            bulk.update_rows(Step, [row])
        else:
            step.pk = bulk.insert_one(Step, row)
