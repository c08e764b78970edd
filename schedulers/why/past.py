"""What became of the slot at a given time."""

from datetime import datetime, timedelta

from django.db.models import Q

from schedulers.lifecycle import retention
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.operations import search, selection
from schedulers.planning.planner import plan_of, runs_left
from schedulers.stats import vitals
from schedulers.timing import plans, slots
from schedulers.timing.errors import TimingError
from schedulers.timing.plans import Plan
from schedulers.timing.series import INSTANT
from schedulers.triggers import state
from schedulers.why import definition, runs, upstream
from schedulers.why.findings import START_BEAT, Finding, spelled

MOST_RUNS = 5
#: The time limit on the search for the last earlier run. That is only a detail, so the answer can do without it.
LAST_RUN_SECONDS = 0.02
BACKFILL = "Backfill that time if the run is still wanted."


def findings(scheduler: Scheduler, at: datetime, now: datetime) -> list[Finding]:
    """People name a time to the minute, so any slot in the rest of that minute is meant."""
    then = definition.as_of(scheduler, at)
    until = at if at.second else at + timedelta(minutes=1) - INSTANT
    try:
        plan, asked = plan_of(then), written(then)
    except TimingError as error:
        return [*_recorded(scheduler, at, until, now), definition.invalid(f"{error.field}: {error}")]
    slot = next(plan.slots(at - INSTANT, until), None) or next(asked.slots(at - INSTANT, until), None)
    if slot:
        return of_slot(scheduler, slot, now)
    if found := _recorded(scheduler, at, until, now):
        return found
    if not then.schedule and not then.date_time:
        return _untriggered(scheduler, at, until, now)
    if found := _hindrances(then, at, now):
        return found
    date = plan.date if plan.date and plan.date < at else None
    before = max(filter(None, [plan.last_before(at), date]), default=None)
    near = [slot for slot in (before, plan.next_after(at)) if slot]
    nearest = f"; the nearest {'are' if len(near) > 1 else 'is'} {' and '.join(spelled(s, then) for s in near)}"
    remedy = f"Check its schedule and its zone, {plan.zone.key}, with `onbeat preview`."
    no_slot = Finding("no_slot", f"It has no slot at {spelled(at, then)}{nearest if near else ''}.", remedy)
    closest = min(near, key=lambda slot: abs(slot - at), default=None)
    return [no_slot, *(of_slot(scheduler, closest, now) if closest and closest >= scheduler.created_at else ())]


def written(scheduler: Scheduler) -> Plan:
    """The slots that the schedule names, before a calendar or a bound removes any."""
    return plans.build(scheduler.schedule, plan_of(scheduler).zone, scheduler.date_time)


def of_slot(scheduler: Scheduler, slot: datetime, now: datetime) -> list[Finding]:
    then = definition.as_of(scheduler, slot)
    # Given an order, SQLite would read the scheduler's whole history by it.
    keyed = scheduler.executions.filter(execution_key__in=[slots.key("cron", slot), slots.key("date", slot)])
    own = min(keyed, key=lambda run: run.pk, default=None)
    if own and own.attempt:
        return [runs.of(own, scheduler, now)]
    # A backfill has a key of its own. It comes first, since it is newer than the slot's own record.
    found = _recorded(scheduler, slot, slot, now)
    if own:
        return found or [runs.of(own, scheduler, now)]
    return found + (_hindrances(then, slot, now) or _closed(then, slot) or [_unfired(scheduler, slot, now)])


def _recorded(scheduler: Scheduler, start: datetime, end: datetime, now: datetime) -> list[Finding]:
    found = [
        run
        for rows in selection.for_slots(scheduler.pk, Q(scheduled_for__range=(start, end)))
        for run in rows.order_by("-executed_at", "-pk")[:MOST_RUNS]
    ]
    found.sort(key=lambda run: (run.executed_at, run.pk), reverse=True)
    return [runs.of(run, scheduler, now) for run in found[:MOST_RUNS]]


def _hindrances(then: Scheduler, at: datetime, now: datetime) -> list[Finding]:
    if at < then.created_at:
        cause = f"It did not exist until {spelled(then.created_at, then)}."
        return [Finding("not_created", cause, BACKFILL if then.schedule else "Run it by hand if that is still wanted.")]
    return list(definition.obstacles(then, at, past=at < now))


def _closed(then: Scheduler, slot: datetime) -> list[Finding]:
    try:
        plan = plan_of(then)
    except TimingError:
        return []
    reason = plan.calendar and plan.calendar.closed_for(slot.astimezone(plan.zone).date())
    if not plan.calendar or not reason or slot == plan.date:
        return []
    cause = f"The slot at {spelled(slot, then)} falls on a day when {plan.calendar.name} is closed ({reason})"
    if then.closed_day == Scheduler.ClosedDay.SKIP:
        return [Finding("closed_day", f"{cause}.", runs.SKIP_REMEDIES["closed"])]
    remedy = f"Look for its run on the {then.closed_day} open day."
    return [Finding("closed_day", f"{cause}, and so is moved.", remedy)]


def _unfired(scheduler: Scheduler, slot: datetime, now: datetime) -> Finding:
    subject = f"The slot at {spelled(slot, scheduler)}"
    late = plans.offset(scheduler.pk, scheduler.jitter)
    if slot + late > now:
        jitter = f", and with its jitter fires at {spelled(slot + late, scheduler)}" if late else ""
        return Finding("not_due", f"{subject} is still to come{jitter}.", "Wait until then, or run it by hand.")
    if (scheduler.next_run_at and scheduler.next_run_at <= slot + late) or not scheduler.planned_after:
        if vitals.beat_is_ticking():
            return Finding("due", f"{subject} is due, and beat has not reached it yet.", "Ask again in a moment.")
        return Finding("no_beat", f"{subject} has not been fired, because no beat is ticking.", START_BEAT)
    if gap := _gap_over(scheduler, slot):
        return runs.skipped(gap, subject)
    if (pruned := retention.pruned_until()) and slot <= pruned:
        cause = f"{subject} is older than the history, which is pruned up to {spelled(pruned, scheduler)}."
        return Finding("pruned", cause, f"Raise {retention.HISTORY.name} to be able to look further back.")
    if scheduler.max_runs and not runs_left(scheduler):
        return definition.used_up(scheduler)
    cause = f"{subject} has no record, so it was not planned then: plain SQL has since changed or enabled it."
    return Finding("unrecorded", cause, BACKFILL)


def _gap_over(scheduler: Scheduler, slot: datetime) -> SchedulerExecution | None:
    """The record of a gap that covers `slot`.

    A gap is recorded at its first slot, and no other slot's record falls inside it. So it can only be the last record
    before `slot`.
    """
    timed = SchedulerExecution.objects.filter(Q(slot_count__gt=1) | Q(cause__in=["cron", "catch-up"]))
    wanted = search.Query(scheduler_id=scheduler.pk, since=min(scheduler.created_at, slot), until=slot)
    last = search.find(wanted, 1, timed.exclude(skip_kind="closed")).rows
    return next((run for run in last if run.slot_count > 1 and run.finished_at and run.finished_at >= slot), None)


def _untriggered(scheduler: Scheduler, at: datetime, until: datetime, now: datetime) -> list[Finding]:
    above = upstream.runs_for(scheduler, at, until)
    # A triggered scheduler gets a slot only when its upstream runs end, which in a backfill is long after the slot.
    reached = max((run.finished_at or now for run in above), default=at)
    if found := _hindrances(definition.as_of(scheduler, reached), reached, now):
        return found
    unmet = upstream.unsuccessful(above, now)
    return [joining, *unmet] if (joining := _unjoined(scheduler, at, now)) else unmet or [_untimed(scheduler, at)]


def _unjoined(scheduler: Scheduler, at: datetime, now: datetime) -> Finding | None:
    return next((lacking(slot, scheduler) for slot in state.waiting_slots(scheduler, now, near=at)), None)


def lacking(slot: state.WaitingSlot, scheduler: Scheduler) -> Finding:
    cause = f"Its run for {spelled(slot.slot, scheduler)} waits until {slot.lacks}."
    return Finding("awaiting", cause, "Ask the same of that job, and retry or backfill it for that slot.")


def _untimed(scheduler: Scheduler, at: datetime) -> Finding:
    if scheduler.stay_alive:
        return Finding("always_on", "It is always on, and so has no slots.", "Read its log for that time.")
    earlier = search.find(search.Query(scheduler_id=scheduler.pk, until=at), 1, seconds=LAST_RUN_SECONDS).rows
    last = earlier[0] if earlier else None
    since = f"; the last run before then was for {spelled(last.scheduled_for, scheduler)}" if last else ""
    if scheduler.triggers:
        cause = f"Its conditions did not fire it at {spelled(at, scheduler)}{since}."
        return Finding("awaiting", cause, "Ask the same of what it depends on.", last.pk if last else None)
    cause = f"It runs by hand only, and nobody asked for a run at {spelled(at, scheduler)}{since}."
    return Finding("manual", cause, "Run it by hand, or give it a schedule.", last.pk if last else None)
