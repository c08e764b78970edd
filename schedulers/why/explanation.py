"""Putting the answer together."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from schedulers.models import SchedulerExecution
from schedulers.operations import schedules
from schedulers.process import clock
from schedulers.stats.troubles import LATE_AFTER
from schedulers.text import parsing, wording
from schedulers.timing import zones
from schedulers.triggers import state
from schedulers.why import past, present
from schedulers.why.findings import Check, Finding

#: Each check, the codes that fail it, and what it says when none does.
CHECKS = {
    "active": ({"paused", "finished", "not_started", "ended"}, "Not held back by a pause, a start date or an end."),
    "valid": ({"invalid"}, "Its schedule, zone and params are valid."),
    "stage": ({"development"}, "Not held back by its stage."),
    "due": ({"not_due", "later", "no_slot", "manual", "not_created"}, "It does not wait for its time."),
    "calendar": ({"closed_day"}, "Not held back by a closed day."),
    "conditions": ({"awaiting", "unmet", "dropped"}, "It awaits no condition."),
    "beat": ({"no_beat"}, "It does not wait for a beat."),
    "recorded": ({"missed", "changed", "unrecorded", "pruned", "expired"}, "The slot was not passed over."),
    "overlap": ({"overlap", "concurrency", "key", "held"}, "Not held back by an earlier run."),
    "limit": ({"limit", "rate"}, "Not held back by a limit or a rate."),
    "worker": ({"no_worker", "queue_paused", "queued", "no_supervisor"}, "Not held back by its queue."),
    "outcome": (
        {"failed", "retrying", "cancelled", "stuck", "crash_loop", "restarting"},
        "The run has not gone wrong.",
    ),
}
#: These fail a check, since they say why nothing runs, but the scheduler is doing as it was told.
ORDINARY = {
    *("not_due", "later", "no_slot", "manual", "not_created", "closed_day", "awaiting"),
    *("finished", "not_started", "ended", "development"),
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
    #: Only those that could be made.
    checks: list[Check]
    #: Its triggers as they stand now, whatever time was asked about.
    conditions: list[state.Condition]
    next_run_at: datetime | None

    @property
    def faults(self) -> list[str]:
        """The causes that somebody may have to act on."""
        blocked = any(condition.obstacle and not condition.met for condition in self.conditions)
        codes = set[str]().union(*(codes for codes, _ in CHECKS.values())) - ORDINARY
        return [f.cause for f in self.findings if f.code in codes or (blocked and f.code == "awaiting")]


def explain(reference: schedules.Reference, at: datetime | str | None = None) -> Explanation:
    """A time without an offset is read in the scheduler's zone."""
    scheduler, now = schedules.get(reference), clock.now()
    asked = parsing.parse(WhyFields, {"at": at}).at
    moment = zones.moment(asked, wording.zone_of(scheduler.zone_name)) if asked else now
    conditions = state.of(scheduler, now)
    findings = past.findings(scheduler, moment, now) if asked else present.findings(scheduler, conditions, now)
    checks, made = [], _made_for_the_past(findings) if asked else CHECKS
    for name, (codes, fine) in CHECKS.items():
        cause = next((finding.cause for finding in findings if finding.code in codes), None)
        if cause or name in made:
            checks.append(Check(name, cause is None, cause or fine))
    return Explanation(
        scheduler_id=scheduler.pk,
        at=moment,
        code=findings[0].code,
        cause=findings[0].cause,
        remedy=findings[0].remedy,
        findings=findings,
        checks=checks,
        conditions=conditions,
        next_run_at=scheduler.next_run_at,
    )


def _made_for_the_past(findings: list[Finding]) -> Collection[str]:
    """The checks that can be made for a past time.

    Nothing records how queues and limits stood then, so those checks are made only if the run started promptly.
    """
    run = SchedulerExecution.objects.filter(pk=findings[0].execution_id or 0).first()
    if run is None or findings[0].code == "awaiting":
        return () if findings[0].code == "not_created" else ("active", "stage")
    if run.slot_count > 1 or not run.attempt:
        return "active", "stage"
    waited = (run.started_at - run.executed_at).total_seconds() if run.started_at and run.attempt == 1 else None
    return (
        CHECKS if waited is not None and waited < LATE_AFTER() else ("active", "valid", "stage", "recorded", "outcome")
    )
