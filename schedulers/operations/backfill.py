"""Running the slots of a past range that never ran, or running them again."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import count
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from django.db.models import Q
from pydantic import Field

from schedulers import conf, db
from schedulers.errors import Conflict, invalid
from schedulers.lifecycle import control, creation, retention
from schedulers.lifecycle.creation import Cause, NewRun
from schedulers.models import AuditEntry, Scheduler, SchedulerExecution
from schedulers.models.audit import PYTHON, Actor
from schedulers.models.columns import json_text
from schedulers.models.execution import FINAL_STATES
from schedulers.operations import audit, schedules, selection
from schedulers.planning import params
from schedulers.planning.planner import plan_of
from schedulers.process import clock
from schedulers.text import parsing, wording
from schedulers.text.parsing import Fields, Time
from schedulers.timing import plans, slots, zones
from schedulers.timing.plans import Plan
from schedulers.timing.series import INSTANT

BATCH = 250
EDITS_READ = 100
FOR_A_SLOT = (*creation.SLOT_CAUSES, Cause.RERUN)
OF_A_SCHEDULE = (Cause.CRON, Cause.CATCH_UP, Cause.BACKFILL)


class BackfillFields(Fields):
    start: Time = Field(description="The earliest slot to consider.")
    end: Time = Field(description="The latest. A date alone means the end of that day.")
    rerun: Literal["failed", "all"] | None = Field(
        None, description="Also run slots that already ran: those whose last run did not succeed, or all."
    )
    dry_run: bool = Field(False, description="Say what would run, and run nothing.")
    confirm: bool = Field(False, description="Also run slots whose history has been pruned, and which may have run.")


@dataclass(frozen=True)
class Backfill:
    dry_run: bool
    #: The slots that were queued, or would be, oldest first.
    slots: list[datetime]
    #: How many were left alone, because they have run or are waiting to.
    already_run: int
    #: How many of `slots` may have run after all, since their history has been pruned.
    unknown: int
    #: How many slots of the range count as run because of a run at another time, under an earlier schedule.
    moved: int

    @property
    def digest(self) -> str:
        return str(db.digest([slot.timestamp() for slot in self.slots]))


def backfill(
    reference: schedules.Reference, request: object, *, by: Actor = PYTHON, previewed: str | None = None
) -> Backfill:
    """`request` has the fields of `BackfillFields`. Like a manual run, it works on a paused scheduler.

    `previewed` is the digest of a dry run. If the slots are no longer the same, this is a dry run too.
    """
    asked = parsing.parse(BackfillFields, request)
    scheduler, now = schedules.get(reference), clock.now()
    if not scheduler.schedule or scheduler.stay_alive:
        raise Conflict(f"{scheduler} has no schedule, and so no slots to backfill.")
    with parsing.timing_errors():
        params.check(scheduler, complete=True)
        # Paused time is what people most often want filled in.
        scheduler.paused_until = scheduler.date_time = None
        plan = plan_of(scheduler)
        start, end = zones.moment(asked.start, plan.zone), zones.moment(asked.end, plan.zone)
        if isinstance(request, Mapping) and re.fullmatch("[0-9]{4}-[0-9]{2}-[0-9]{2}", str(request["end"]).strip()):
            end = zones.moment(asked.end + timedelta(days=1), plan.zone) - INSTANT
        every_slot = _slots(scheduler, plan, start, end, now)

    earlier = _earlier_runs(scheduler, every_slot)
    moved = {
        slot: runs
        for slot, runs in _moved_runs(scheduler, plan, every_slot).items()
        if _is_wanted(earlier[slot], None) and not _is_wanted(runs, None)
    }
    for slot, runs in moved.items():
        earlier[slot] += runs
    keys = {slot: _free_key(slot, earlier[slot]) for slot in every_slot if _is_wanted(earlier[slot], asked.rerun)}
    pruned = retention.pruned_until()
    unknown = 0
    if pruned and scheduler.created_at <= pruned and asked.rerun != "all":
        unknown = sum(slot <= pruned and _is_wanted(earlier[slot], None) for slot in keys)
    result = Backfill(asked.dry_run, sorted(keys), len(every_slot) - len(keys), unknown, len(moved))
    if asked.dry_run or previewed not in (None, result.digest):
        return replace(result, dry_run=True)
    if pruned and unknown and not asked.confirm:
        raise Conflict(
            f"History up to {wording.full_time(pruned, 'UTC')} has been pruned, so {unknown:,} of these slots "
            "may already have run. Use confirm to run them all the same."
        )
    with db.operation():
        for batch in db.batches(result.slots, BATCH):
            creation.create([_run(scheduler, plan, slot, keys[slot], now) for slot in batch], now)
        # As with a single rerun, the new runs take the place of these slots' dead letters.
        failed = [run.id for slot in keys for run in earlier[slot] if run.state == "failed"]
        control.dismiss(SchedulerExecution.objects.filter(pk__in=db.numbers(failed)), now)
        audit.record(
            by,
            "backfill",
            "scheduler",
            [audit.Change(scheduler.pk, after={"start": start, "end": end, "count": len(keys)})],
        )
    return result


def _slots(scheduler: Scheduler, plan: Plan, start: datetime, end: datetime, now: datetime) -> list[datetime]:
    if end < start:
        raise invalid("end", "Must not be before start.")
    if start > now:
        raise invalid("start", "Must be in the past.")
    # Stop short of the slots that beat has not reached, since it will fire those itself.
    end = min(end, now if scheduler.planned_after else scheduler.created_at)
    if scheduler.next_run_at:
        end = min(end, scheduler.next_run_at - plans.offset(scheduler.pk, scheduler.jitter) - INSTANT)
    if (size := plan.count(start - INSTANT, end)) > conf.MAX_BACKFILL_SLOTS:
        raise invalid("end", f"The range holds {size:,} slots, more than the limit of {conf.MAX_BACKFILL_SLOTS:,}.")
    return list(plan.slots(start - INSTANT, end))


class EarlierRun(NamedTuple):
    id: int
    scheduled_for: datetime
    execution_key: str
    state: str
    attempt: int
    executed_at: datetime


def _earlier_runs(scheduler: Scheduler, every_slot: list[datetime]) -> dict[datetime, list[EarlierRun]]:
    """For each slot, oldest first."""
    found = defaultdict(list)
    for batch in db.batches(every_slot, BATCH):
        # Unfinished ones first, so that a run which ends meanwhile is seen at least once.
        for rows in reversed(selection.for_slots(scheduler.pk, Q(scheduled_for__in=batch))):
            for run in map(EarlierRun._make, rows.filter(cause__in=FOR_A_SLOT).values_list(*EarlierRun._fields)):
                found[run.scheduled_for].append(run)
    return defaultdict(list, {slot: sorted(runs) for slot, runs in found.items()})


def _moved_runs(scheduler: Scheduler, plan: Plan, every_slot: list[datetime]) -> dict[datetime, list[EarlierRun]]:
    """Runs for the slots of an earlier schedule or zone, oldest first, by the present slot that each stands for."""
    if not every_slot:
        return {}
    first, last, day = every_slot[0], every_slot[-1], timedelta(days=1)
    present = [plan.last_before(first) or first - day, *every_slot, plan.next_after(last) or last + day]
    between = Q(scheduled_for__gt=present[0], scheduled_for__lt=present[-1], cause__in=OF_A_SCHEDULE)
    found, earlier_zones = defaultdict(list), _earlier_zones(scheduler)
    for rows in reversed(selection.for_slots(scheduler.pk, between)):
        for run in map(EarlierRun._make, rows.values_list(*EarlierRun._fields)):
            after = bisect_left(present, run.scheduled_for)
            if present[after] != run.scheduled_for:
                zone = next((zone for until, zone in earlier_zones if run.executed_at <= until), plan.zone)
                found[_nearest(present[after - 1 : after + 1], run.scheduled_for.astimezone(zone), plan)].append(run)
    return {slot: sorted(found[slot]) for slot in every_slot if slot in found}


def _nearest(neighbours: list[datetime], at: datetime, plan: Plan) -> datetime:
    """Prefer a slot on the same day, so that a run at 01:00 stands for that day's slot at 23:00."""
    return min(neighbours, key=lambda slot: (slot.astimezone(plan.zone).date() != at.date(), abs(slot - at)))


def _earlier_zones(scheduler: Scheduler) -> list[tuple[datetime, ZoneInfo]]:
    """The scheduler's former zones, oldest first, each with the time at which it was replaced."""
    edits = AuditEntry.objects.filter(subject_type="scheduler", subject_id=str(scheduler.pk), action="update")
    latest: list[Any] = list(edits.order_by("-pk").values_list("at", "before")[:EDITS_READ])
    return [(at, wording.zone_of(before["timezone"])) for at, before in reversed(latest) if "timezone" in before]


def _is_wanted(earlier: list[EarlierRun], rerun: str | None) -> bool:
    if any(run.state not in FINAL_STATES for run in earlier):
        return False
    started = [run for run in earlier if run.attempt or run.state not in ("skipped", "cancelled")]
    return not started or rerun == "all" or (rerun == "failed" and started[-1].state != "succeeded")


def _free_key(slot: datetime, earlier: list[EarlierRun]) -> str:
    """Two requests at once choose the same key, and so make one run."""
    keys = (slots.key(f"backfill{number}" if number > 1 else "backfill", slot) for number in count(1))
    return next(key for key in keys if key not in {run.execution_key for run in earlier})


def _run(scheduler: Scheduler, plan: Plan, slot: datetime, key: str, now: datetime) -> NewRun:
    text = params.render(json_text(scheduler.params), scheduler, slot, plan)
    # Due now, so that old slots do not go ahead of everything else in the queue.
    return NewRun(scheduler, key, Cause.BACKFILL, slot, text, due_at=now)
