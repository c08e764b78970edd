"""What an unfinished run is waiting for."""

from datetime import UTC, datetime
from typing import NamedTuple

from django.db.models import QuerySet

from schedulers.lifecycle import admission, stuck
from schedulers.models import (
    ConcurrencyLimit,
    PausedQueue,
    Process,
    RateCharge,
    Scheduler,
    SchedulerExecution,
    Step,
    UnservedQueue,
)
from schedulers.models.execution import UNFINISHED
from schedulers.stats import processes, vitals
from schedulers.text import wording
from schedulers.why.findings import START_BEAT, Finding, clause, spelled

WAIT = "Wait until then, or run it by hand."

unfinished = SchedulerExecution.objects.filter(UNFINISHED)


class Standing(NamedTuple):
    code: str
    #: The rest of a sentence that starts with "The run".
    words: str
    remedy: str


def standing(run: SchedulerExecution, scheduler: Scheduler, now: datetime) -> Standing:
    if run.phase == "running":
        words = f"has been running on {run.claimed_by} since {spelled(run.started_at or now, scheduler)}"
        if stuck.running_longer(None, now).filter(pk=run.pk).exists():
            return Standing("stuck", f"{words}, and may be deadlocked", "Cancel it if it hangs, or raise stuck_after.")
        return Standing("running", words, f"Follow it with `onbeat logs {run.pk} --follow`.")
    timed = run.wake_at if run.phase == "suspended" else run.due_at if run.phase in ("later", "backoff") else None
    if timed and timed <= now and not vitals.beat_is_ticking():
        return Standing("no_beat", "is due, and waits because no beat is ticking", START_BEAT)
    match run.phase:
        case "later":
            return Standing("later", f"is to start at {spelled(run.due_at, scheduler)}", WAIT)
        case "backoff" if run.state == "pending":
            return Standing("snoozed", f"has snoozed until {spelled(run.due_at, scheduler)}", "Wait until then.")
        case "backoff":
            words = f"is to be retried at {spelled(run.due_at, scheduler)}, having failed: {clause(run.failed_reason)}"
            remedy = f"Read `onbeat logs {run.pk}`, and fix the cause before the retries run out."
            return Standing("retrying", words, remedy)
        case "suspended":
            return _suspended(run)
        case "held":
            words = f"waits for earlier children of execution {run.parent_id} to end"
            return Standing("held", words, "Wait for those, or give the map a higher concurrency.")
    obstacle = queue_obstacle(run.queue)
    bound = _group(run, scheduler, now) if run.phase == "turn" else None
    # The runs of a paused or unserved queue stay in line for their limit even when it has room.
    is_set_aside = obstacle and (obstacle.code == "queue_paused" or UnservedQueue.objects.filter(name=run.queue))
    if run.phase == "limit" and not is_set_aside:
        bound = _limit(run, scheduler, now)
    if bound:
        return bound
    if obstacle:
        words = f"is waiting, because {obstacle.cause[0].lower()}{clause(obstacle.cause[1:])}"
        return Standing(obstacle.code, words, obstacle.remedy)
    remedy = "If this lasts, add Celery workers, raise its priority, or check that the broker is up."
    if run.phase == "turn" and run.key_value is not None:
        return Standing("key", f"waits behind earlier runs of the key {run.key_value}", remedy)
    return Standing("queued", f"waits in the queue {run.queue} for a Celery worker to come free", remedy)


def queue_obstacle(queue: str) -> Finding | None:
    if PausedQueue.objects.filter(name=queue).exists():
        return Finding("queue_paused", f"The queue {queue} is paused.", f"Resume the queue {queue}.")
    if not processes.serving(queue, list(processes.live_processes().filter(role=Process.Role.WORKER))):
        remedy = f"Start one with `onbeat worker --queues {queue}`, or move the scheduler to a queue that is served."
        return Finding("no_worker", f"No Celery worker serves the queue {queue}.", remedy)
    return None


def _suspended(run: SchedulerExecution) -> Standing:
    kinds = set(run.steps.filter(state=Step.State.WAITING).values_list("kind", flat=True))
    remedies = {
        Step.Kind.APPROVAL: f"Decide it in the admin, or with `onbeat approvals approve {run.pk}`.",
        Step.Kind.EVENT: "Send that event, or cancel the run.",
        Step.Kind.SLEEP: "Wait until then, or cancel the run.",
    }
    children = f"See how its children stand with `onbeat executions --id {run.pk}`."
    remedy = next((text for kind, text in remedies.items() if kind in kinds), children)
    return Standing("suspended", f"is suspended, waiting for {clause(run.waiting_for)}", remedy)


def _group(run: SchedulerExecution, scheduler: Scheduler, now: datetime) -> Standing | None:
    """What holds the run back in its group: the turn, the concurrency or the rate. None if all have room."""
    whose = "the same scheduler" if run.key_value is None else f"the key {run.key_value}"
    if run.exclusive:
        remedy = "Wait for the earlier run or cancel it, or set overlap to allow."
        return Standing("overlap", f"waits for an earlier run of {whose} to end", remedy)
    group = {"scheduler_id": run.scheduler_id, "key_hash": run.key_hash}
    running = unfinished.filter(phase="running", **group).count()
    if run.concurrency and running >= run.concurrency:
        words = f"waits because {whose} has {wording.counted(running, 'run')} going, and may have {run.concurrency}"
        return Standing("concurrency", words, "Wait for one of those to end, or raise concurrency.")
    if run.rate_count and (free := _rate_frees(RateCharge.objects.filter(**group), run.rate_count, now)):
        words = f"waits because {whose} has used its rate of {run.rate} until {spelled(free, scheduler)}"
        return Standing("rate", words, "Wait until then, or raise rate.")
    return None


def _limit(run: SchedulerExecution, scheduler: Scheduler, now: datetime) -> Standing | None:
    if (limit := ConcurrencyLimit.objects.filter(pk=run.limit_id or 0).first()) is None:
        return None
    taken = SchedulerExecution.objects.filter(limit_id=limit.pk, phase__in=admission.HOLDING_ROOM).count()
    if limit.size is not None and (taken >= limit.size or not limit.rate_count):
        words = f"waits for room under the limit {limit}, of which {taken} of {limit.size} are taken"
        return Standing("limit", words, "Wait for a run under that limit to end, or raise its size.")
    if free := _rate_frees(RateCharge.objects.filter(limit_id=limit.pk), limit.rate_count or 1, now):
        words = f"waits because the limit {limit} has used its rate of {limit.rate} until {spelled(free, scheduler)}"
        return Standing("rate", words, "Wait until then, or raise the limit's rate.")
    return None


def _rate_frees(charges: QuerySet[RateCharge], allowed: int, now: datetime) -> datetime | None:
    """When the rate next has room, if it has none now."""
    ends = charges.filter(ends__gt=now.timestamp()).order_by("-ends").values_list("ends", flat=True)
    return next((datetime.fromtimestamp(end, UTC) for end in ends[allowed - 1 : allowed]), None)
