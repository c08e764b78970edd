"""Settling the waits that are over, and resuming their runs."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from django.db.models import Sum, TextField
from django.db.models.functions import Cast, Length

from schedulers import conf, db
from schedulers.db import bulk
from schedulers.lifecycle import admission, control, fencing, follow_ups, rows, suspension
from schedulers.lifecycle.follow_ups import Kind, New
from schedulers.lifecycle.records import Claim, Wait
from schedulers.lifecycle.steps import Try, record
from schedulers.models import Event, FollowUp, SchedulerExecution, Step, Trigger
from schedulers.models.columns import json_text
from schedulers.models.execution import FINAL_STATES
from schedulers.pipelines import awaited, children, circles, waits
from schedulers.process import clock
from schedulers.text import wording

BATCH = 2000
#: The results of at most this many children are stored with their step.
MOST_INLINE = 1000
# An event that came just before a timeout may not have been passed on yet.
LAST_MOMENTS = timedelta(minutes=1)
CIRCLE = "It waits for the turn of a run that is itself waiting for this one's parent, so neither could go on."

executions = SchedulerExecution.objects


def wake_due(now: datetime) -> None:
    """Leave a follow-up for a batch of the runs whose sleep or timeout has ended."""
    with db.short_transaction():
        db.read_in_index_order()
        due = executions.filter(wake_at__lte=now).order_by("wake_at").select_for_update(skip_locked=True)
        ids = list(due.values_list("pk", flat=True)[: follow_ups.BATCH])
        bulk.update_all(SchedulerExecution, ids, {"wake_at": None})
        follow_ups.add(New(Kind.WAKE, pk, now, {"event_ids": []}) for pk in ids)


def events_sent(owed: Sequence[FollowUp], now: datetime) -> None:
    """The follower of events."""
    heard = defaultdict(list)
    for execution_id, event in awaited.waiters(Event.objects.in_bulk({f.subject_id for f in owed}).values()):
        heard[execution_id].append(event.pk)
    follow_ups.add(New(Kind.WAKE, pk, now, {"event_ids": ids}) for pk, ids in heard.items())


def wake(owed: Sequence[FollowUp], now: datetime) -> dict[int, float]:
    """The follower of whatever may have ended a wait. A follow-up with `event_ids` checks only those events."""
    events: dict[int, set[int] | None] = {}
    for follow_up in owed:
        known = events.get(follow_up.subject_id, set())
        events[follow_up.subject_id] = (
            None if known is None or not follow_up.detail else known | set(follow_up.detail["event_ids"])
        )
    concerned = _concerned(events)
    runs = rows.by_id(rows.Waking, concerned, lock=True)
    again = dict.fromkeys(concerned - runs.keys(), follow_ups.SHORTLY)

    waiting, settled = defaultdict(list), []
    for step in db.instances(Step, f"execution_id IN ({db.listed([0, *runs])}) AND state = 'waiting' ORDER BY number"):
        waiting[step.execution_id].append(step)
        if step.wait.get("holds_some") and (delay := _release_children(step, now)) is not None:
            again[step.execution_id] = min(delay, again.get(step.execution_id, delay))
        # A run that is not suspended is passed over. Its waits are checked again when it next suspends.
        if (run := runs[step.execution_id])["phase"] == "suspended" and _settle(step, run, events[run["id"]], now):
            step.finished_at, step.topic = now, None
            settled.append(step)
    _store(settled, now)
    woken = {step.execution_id for step in settled}
    suspension.resume(
        [run for pk, run in runs.items() if run["phase"] == "suspended" and (pk in woken or not waiting[pk])]
    )
    return {follow_up.pk: again[follow_up.subject_id] for follow_up in owed if follow_up.subject_id in again}


def _concerned(ids: Collection[int]) -> set[int]:
    """Those of these runs for which there may be something to do.

    A running one has its waits checked when it next suspends, so only a map's children concern it. Locking it for
    nothing would hold up its next step.
    """
    maps = f"SELECT 1 FROM {db.table(Step)} s WHERE s.execution_id = e.id AND s.state = 'waiting' AND s.kind = 'map'"
    these = f"SELECT e.id FROM {db.table(SchedulerExecution)} e WHERE e.id IN ({db.listed(list(ids))})"
    return {pk for (pk,) in db.query(f"{these} AND (e.state <> 'running' OR ({maps} LIMIT 1) IS NOT NULL)")}


def end_call(claim: Claim, wait: Wait, step_id: int) -> children.Ended | None:
    """For a short wait: the call's child, if that has ended. A success is recorded as the step's."""
    child = next(iter(children.ended(f"parent_step_id = {step_id:d}")), None)
    if child is None or child.state not in FINAL_STATES:
        return None
    if child.state == "succeeded":
        now = clock.timestamp()
        step = Try(wait.number, wait.name, started=now, finished=now, state=child.state, result=child.result)
        try:
            record(claim, step, was_waiting=True)
        except (fencing.RunLocked, fencing.ClaimLost):
            return None
    return child


def _release_children(step: Step, now: datetime) -> float | None:
    """Let held children start, as far as the step's concurrency allows. Returns how soon to come back, if at all."""
    its, room = executions.filter(parent_step_id=step.pk), BATCH
    if concurrency := step.wait["concurrency"]:
        room = min(room, concurrency - its.filter(phase__in=admission.DUE).count())
    released = suspension.release_children(step.pk, room, step.wait["expires"], now) if room > 0 else 0
    if released == BATCH:
        return follow_ups.AT_ONCE
    # Somebody has the rest locked, and there may be no running child left whose end would bring another look.
    return follow_ups.SHORTLY if released < room and its.filter(phase="held").exists() else None


def _settle(step: Step, run: rows.Waking, event_ids: Collection[int] | None, now: datetime) -> bool:
    """If its wait is over, give the step its state and its result or reason."""
    is_late = step.until is not None and step.until <= now
    if refusal := step.wait.get("refusal"):
        return _fail(step, "refused", refusal)
    if step.kind in (Step.Kind.CALL, Step.Kind.MAP):
        return _settle_children(step, now)
    if step.kind == Step.Kind.SLEEP:
        return is_late and _succeed(step, None)
    if step.kind == Step.Kind.EVENT:
        event = awaited.oldest_for(step, run["executed_at"], event_ids)
        if not event and step.until and is_late:
            event = awaited.oldest_for(step, max(run["executed_at"], step.until - LAST_MOMENTS), None)
        if event:
            step.wait["event_id"] = event.pk
            _succeed(step, event.payload)
            # At once, so that the run's next step does not take the same event.
            step.save()
            return True
    elif decision := step.result:
        comment = f": {decision['comment']}" if decision["comment"] else "."
        return (
            _succeed(step, decision)
            if decision["approved"]
            else _fail(step, "rejected", f"Rejected by {decision['by']}{comment}")
        )
    return is_late and _fail(step, "timeout", f"Timed out waiting for {waits.subject_of(step)}")


def _settle_children(step: Step, now: datetime) -> bool:
    its, count = executions.filter(parent_step_id=step.pk), step.wait["count"]
    if step.wait["takes_turns"] and circles.closes_a_circle(step.execution_id, step.pk):
        control.cancel(its.filter(phase__in=["held", "turn"]), CIRCLE, now, wait=False)
    own = f"parent_step_id = {step.pk:d}"
    if step.kind == Step.Kind.CALL:
        only = children.ended(own)
        if only and only[0].state not in FINAL_STATES:
            return False
        if only and only[0].state == "succeeded":
            return _succeed(step, json.loads(only[0].result or "null"))
    elif db.query(f"SELECT 1 FROM {db.table(SchedulerExecution)} WHERE {own} AND phase IS NOT NULL LIMIT 1"):
        return False
    unsuccessful = its.exclude(state="succeeded")
    if first := next(iter(children.ended(f"{own} AND state <> 'succeeded'", most=1)), None):
        which = (
            "" if step.kind == Step.Kind.CALL else f"{unsuccessful.count():,} of {wording.counted(count, 'run')} of "
        )
        ending = "failed" if first.state == "failed" else f"was {first.state}"
        return _fail(
            step,
            "children",
            f"{which}{step.wait['target']} did not succeed. Execution {first.id} {ending}: {first.reason}",
        )
    if (
        count > MOST_INLINE
        or (its.aggregate(size=Sum(Length(Cast("result", TextField()))))["size"] or 0) > conf.MAX_RESULT_BYTES
    ):
        return _succeed(step, None)
    return _succeed(step, [json.loads(child.result or "null") for child in children.ended(own)])


def _succeed(step: Step, result: object) -> bool:
    step.state, step.result = Step.State.SUCCEEDED, result
    return True


def _fail(step: Step, error: str, reason: str) -> bool:
    """`error` tells the job's side which exception to raise."""
    step.state, step.error, step.reason = Step.State.FAILED, error, db.storable(reason, 2000)
    return True


def _store(steps: Sequence[Step], now: datetime) -> None:
    def row(step: Step) -> dict[str, object]:
        texts = {
            name: None if (value := getattr(step, name)) is None else json_text(value) for name in ("result", "error")
        }
        return {name: getattr(step, name) for name in ("id", "state", "reason", "finished_at", "topic")} | texts

    bulk.update_rows(Step, list(map(row, steps)))
    if succeeded := [step for step in steps if step.state == Step.State.SUCCEEDED]:
        names = list({step.name for step in succeeded})
        listening = f"SELECT step FROM {db.table(Trigger)} WHERE step IN ({', '.join(['%s'] * len(names))})"
        followed = {name for (name,) in db.query(listening, names)}
        follow_ups.add(
            New(Kind.STEP, s.execution_id, now, {"number": s.number}) for s in succeeded if s.name in followed
        )
