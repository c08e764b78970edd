"""What became of an execution."""

from datetime import datetime

from schedulers.models import Scheduler, SchedulerExecution
from schedulers.text import wording
from schedulers.why import definition, waiting
from schedulers.why.findings import Finding, clause, spelled
from schedulers.why.waiting import Standing

NOTHING = "Nothing needs doing."
SKIP_REMEDIES = {
    "covered": NOTHING,
    "expired": "Add Celery workers, or give it longer to start.",
    "unmet": "Ask the same of what it was waiting for, or give it a longer valid_for.",
    "dropped": "Ask why its other conditions are not met.",
    "no_worker": "Start a Celery worker for that queue, or move the scheduler to one that is served.",
    "queue_paused": "Resume the queue.",
    "queued": "Add Celery workers, or raise its priority.",
    "limit": "Raise the limit, or space out the runs that share it.",
    "period": "Turn once_per_period off if every cause should start a run.",
    "depth": "Break the cycle among the triggers that lead to it.",
    "overlap": "Shorten the job, space its slots out, or set overlap to queue, allow or replace.",
    "missed": "Backfill the time if that run is still wanted, or set missed to all for next time.",
    "closed": "Set closed_day to next or previous to move such slots, or change the calendar.",
}


def of(run: SchedulerExecution, scheduler: Scheduler, now: datetime) -> Finding:
    subject = f"The run for {spelled(run.scheduled_for, scheduler)}"
    if run.state == "skipped":
        return skipped(run, subject)
    standing = _ended(run, scheduler) if run.finished else waiting.standing(run, scheduler, now)
    return Finding(standing.code, f"{subject} {standing.words}.", standing.remedy, run.pk)


def skipped(run: SchedulerExecution, subject: str) -> Finding:
    kind = run.skip_kind or "skipped"
    reason = (run.skip_reason or "").removeprefix(f"{kind}: ")
    if kind == "invalid":
        return definition.invalid(reason, run.pk)
    remedy = SKIP_REMEDIES.get(run.obstacle or kind) or SKIP_REMEDIES.get(
        kind, "Run it by hand if that run is still wanted."
    )
    code = run.obstacle or ("closed_day" if kind == "closed" else kind)
    return Finding(code, f"{subject} was skipped: {clause(reason)}.", remedy, run.pk)


def _ended(run: SchedulerExecution, scheduler: Scheduler) -> Standing:
    if run.state == "succeeded":
        return Standing(
            "succeeded", f"did run, and succeeded at {spelled(run.finished_at or run.due_at, scheduler)}", NOTHING
        )
    if run.state == "cancelled":
        return Standing(
            "cancelled", f"was cancelled: {clause(run.cancel_reason)}", "Run it by hand if it is still wanted."
        )
    fate = f"did run, and failed for good after {wording.counted(run.attempt, 'attempt')}: {clause(run.failed_reason)}"
    return Standing("failed", fate, f"Read `onbeat logs {run.pk}`, fix the cause, and retry it.")
