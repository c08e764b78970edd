"""Putting the answer together."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from schedulers import clock
from schedulers.models import Scheduler
from schedulers.operations import parsing, schedules
from schedulers.operations.figures import processes
from schedulers.operations.why import definition, fates
from schedulers.operations.why.findings import Check, Finding, spelled, zone_of
from schedulers.timing import zones

NO_BEAT = Finding(
    "no_beat", "No beat is ticking, so no slot is fired.", "Start `onbeat beat`, or restart the one that hangs."
)
#: Each check, the codes that fail it, and what it says when it passes.
CHECKS = {
    "active": ({"paused", "finished", "not_started", "ended"}, "It is enabled."),
    "valid": ({"invalid"}, "Its schedule, zone and params can be used."),
    "stage": ({"development"}, "It is in production."),
    "due": ({"not_due", "no_slot", "manual", "not_created"}, "It has been due."),
    "calendar": ({"closed_day"}, "No closed day is in the way."),
    "conditions": ({"awaiting"}, "No condition is awaited."),
    "beat": ({"no_beat"}, "A beat is ticking."),
    "recorded": ({"missed", "unrecorded", "pruned"}, "No slot was missed."),
    "overlap": ({"overlap"}, "No earlier run is in the way."),
    "limit": ({"limit"}, "No concurrency limit is in the way."),
    "worker": ({"no_worker", "queue_paused", "no_supervisor"}, "A live process serves it."),
    "outcome": ({"failed", "retrying", "cancelled", "stuck", "crash_loop"}, "The run has not failed."),
}


class WhyFields(parsing.Fields):
    at: parsing.Time | None = Field(None, description="When it should have run. The default is now.")


@dataclass(frozen=True)
class Explanation:
    scheduler_id: int
    at: datetime
    #: The code, cause and remedy of the first finding: the answer in short.
    code: str
    cause: str
    remedy: str
    #: Never empty. What stands in the way comes first.
    findings: list[Finding]
    checks: list[Check]
    next_run_at: datetime | None


def explain(reference: schedules.Reference, at: datetime | str | None = None) -> Explanation:
    """A time without an offset is read in the scheduler's zone."""
    scheduler, now = schedules.get(reference), clock.now()
    asked = parsing.parse(WhyFields, {"at": at}).at
    moment = zones.moment(asked, zone_of(scheduler)) if asked else now
    findings = _at_present(scheduler, now)
    checks = [
        Check(name, not causes, causes[0] if causes else fine)
        for name, (codes, fine) in CHECKS.items()
        for causes in [[finding.cause for finding in findings if finding.code in codes]]
    ]
    first = findings[0]
    return Explanation(
        scheduler.pk, moment, first.code, first.cause, first.remedy, findings, checks, scheduler.next_run_at
    )


def _at_present(scheduler: Scheduler, now: datetime) -> list[Finding]:
    found = list(definition.obstacles(scheduler, now))
    if not processes.health().ok:
        found.append(NO_BEAT)
    if last := scheduler.executions.order_by("-pk").first():
        found.append(fates.of(last, scheduler, now))
    if scheduler.next_run_at:
        cause = f"Its next slot is {spelled(scheduler.next_run_at, scheduler)}."
        found.append(Finding("not_due", cause, "Wait until then, or run it by hand."))
    return found or [Finding("manual", "It has no schedule, date or trigger.", "Run it by hand, or give it one.")]
