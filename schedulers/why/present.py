"""What stands in a scheduler's way now, and how its latest runs stand."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from django.db.models import Min

from schedulers.models import Scheduler
from schedulers.models.execution import UNFINISHED
from schedulers.operations import selection, services
from schedulers.planning.planner import is_active
from schedulers.stats import vitals
from schedulers.timing.errors import TimingError
from schedulers.timing.series import INSTANT
from schedulers.triggers import state
from schedulers.triggers.state import Condition
from schedulers.why import definition, past, runs, waiting
from schedulers.why.findings import START_BEAT, Finding, clause, spelled

#: The order of an answer: what stops everything, what holds a run up, what went wrong, and what is as it should be.
ORDER = [
    *("invalid", "development", "paused", "finished", "not_started", "ended", "closed_day", "no_beat"),
    *("queue_paused", "no_worker", "limit", "rate", "concurrency", "overlap", "stuck", "queued", "key", "held"),
    *("retrying", "suspended", "snoozed", "running"),
    *("awaiting", "other", "succeeded", "later", "not_due", "manual"),
]


def findings(scheduler: Scheduler, conditions: Sequence[Condition], now: datetime) -> list[Finding]:
    found = list(definition.obstacles(scheduler, now))
    if scheduler.stay_alive:
        return found or [_service(scheduler)]
    first_of_each: dict[str, Finding] = {}
    for finding in (*found, *_runs(scheduler, now), *_surroundings(scheduler, now), *_next(scheduler, conditions, now)):
        first_of_each.setdefault(finding.code, finding)
    # Each slot of a join may lack something else.
    unjoined = [past.lacking(slot, scheduler) for slot in state.waiting_slots(scheduler, now)] if conditions else []
    found = sorted(
        [*unjoined, *first_of_each.values()], key=lambda f: ORDER.index(f.code if f.code in ORDER else "other")
    )
    return found or [Finding("ended", "Its schedule has no slot left.", "Give it a new schedule or date.")]


def _runs(scheduler: Scheduler, now: datetime) -> Iterator[Finding]:
    """Findings on the oldest run in each phase, the newest run that is due, and the latest slot if it made no run."""
    unfinished = scheduler.executions.filter(UNFINISHED).values("phase").annotate(first=Min("pk"))
    history = selection.executions(selection.ExecutionFilter(scheduler_id=scheduler.pk))
    last = selection.newest(history.exclude(phase="later")).first()
    for run in scheduler.executions.filter(pk__in=[row["first"] for row in unfinished]).order_by("pk"):
        yield runs.of(run, scheduler, now)
    if last:
        yield runs.of(last, scheduler, now)
    try:
        slot = past.written(scheduler).last_before(now + INSTANT)
    except TimingError as error:
        yield definition.invalid(f"{error.field}: {error}")
        return
    if slot and slot >= scheduler.created_at and not (last and last.executed_at >= slot) and is_active(scheduler):
        # A pause or a bound that is over says nothing of the present.
        yield from (
            f for f in past.of_slot(scheduler, slot, now) if f.code in ("closed_day", "no_beat", "due", "not_due")
        )


def _surroundings(scheduler: Scheduler, now: datetime) -> Iterator[Finding]:
    if not vitals.beat_is_ticking():
        yield Finding("no_beat", "No beat is ticking, so no slot or retry comes due.", START_BEAT)
    if obstacle := waiting.queue_obstacle(scheduler.queue):
        yield obstacle


def _next(scheduler: Scheduler, conditions: Sequence[Condition], now: datetime) -> Iterator[Finding]:
    if awaited := [condition for condition in conditions if not condition.met]:
        named = f" {scheduler.trigger_mode} ".join(condition.description for condition in awaited[:5])
        more = f", among {len(awaited)} conditions" if len(awaited) > 5 else ""
        obstacle = next((condition.obstacle for condition in awaited if condition.obstacle), None)
        remedy = f"See to this first: {clause(obstacle)}." if obstacle else "Wait for that, or run it by hand."
        yield Finding("awaiting", f"It waits until {named}{more}.", remedy)
    elif scheduler.next_run_at and scheduler.next_run_at > now:
        cause = f"It is not due until {spelled(scheduler.next_run_at, scheduler)}."
        yield Finding("not_due", cause, "Wait until then, or run it by hand.")
    elif scheduler.next_run_at or (scheduler.unplanned and (scheduler.schedule or scheduler.date_time)):
        yield Finding("due", "Beat has yet to look at it.", "Ask again once a beat has ticked.")
    elif scheduler.triggers and not conditions:
        yield Finding("due", "Beat has yet to put its triggers in force.", "Ask again once a beat has ticked.")
    elif not (scheduler.schedule or scheduler.date_time or scheduler.triggers):
        yield Finding("manual", "It has no schedule, date or trigger.", "Run it by hand, or give it a schedule.")


def _service(scheduler: Scheduler) -> Finding:
    status = services.get(scheduler)
    if status.state == "waiting":
        return Finding("no_supervisor", "It is always on, and no supervisor has it.", "Start `onbeat supervisor`.")
    read_log = "Read its log and fix the cause, and it recovers by itself."
    if status.crash_loop_since:
        since = spelled(status.crash_loop_since, scheduler)
        return Finding(
            "crash_loop", f"It has been in a crash loop since {since}: {clause(status.last_exit)}.", read_log
        )
    if status.state == "running":
        return Finding("running", f"It is running under {status.supervisor}.", runs.NOTHING)
    return Finding("restarting", f"It is about to start again, having ended: {clause(status.last_exit)}.", read_log)
