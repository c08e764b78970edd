"""Taking runs, watching over those that are held, and giving back those that never started."""

import secrets
from collections import Counter
from collections.abc import Collection, Mapping
from datetime import datetime

from django.db.models import Case, F, Value, When

from schedulers import db
from schedulers.lifecycle import admission, control, exchange
from schedulers.lifecycle.exchange.statements import AWAITED
from schedulers.lifecycle.records import Claim, ClaimRequest, Lines
from schedulers.models import RateCharge, SchedulerExecution
from schedulers.models.execution import WAITING_PHASES

executions = SchedulerExecution.objects


def new_token() -> int:
    return secrets.randbits(62)


def claim(request: ClaimRequest, now: datetime) -> list[Claim]:
    """The next runs of a queue, by priority and then by their place in line."""
    done = exchange.run((), Lines(), request, now)
    admission.admit(done.lines)
    return done.claims


def hand_back(token: int, now: datetime, ids: Collection[int] | None = None) -> set[int]:
    """Undo a claim, or part of it, as if it had not been made. The caller is sure that those runs never started.

    Returns the ids of those that somebody else has locked, and that must be handed back again.
    """
    held = executions.filter(phase="running", claim=token)
    chosen = held if ids is None else held.filter(pk__in=db.numbers(ids))
    with db.short_transaction():
        rows = list(admission.locked_in_order(chosen, skip_locked=True).values("id", "queue", "cancel_reason"))
        new = When(resumed_at__isnull=True, then=F("attempt") - 1)
        executions.filter(pk__in=db.numbers(row["id"] for row in rows)).update(
            state=Case(When(retry_count=0, then=Value("pending")), default=Value("retrying")),
            phase="ready",
            attempt=Case(new, default=F("attempt")),
            started_at=Case(When(resumed_at__isnull=False, then=F("started_at"))),
            claim=None,
            lease_id=None,
            claimed_by=None,
        )
        for row in rows:
            if row["cancel_reason"]:
                control.cancel(executions.filter(pk=row["id"]), row["cancel_reason"], now)
        admission.ring(Counter(row["queue"] for row in rows))
        return set(chosen.values_list("pk", flat=True))


def reasons_to_stop(held: Collection[Claim]) -> dict[int, str]:
    """By execution id: why a running attempt should stop, for those that should."""
    reasons: dict[int, str] = {}
    for some in db.batches(held, 5000):
        these = f"SELECT id, claim, cancel_reason FROM {db.table(SchedulerExecution)} WHERE id IN ({{}})"
        stored = {(pk, token): reason for pk, token, reason in db.query(these.format(db.listed([c.id for c in some])))}
        reasons |= {c.id: why for c in some if (why := stored.get((c.id, c.token), "Its claim was taken away."))}
    return reasons


def started_late(delays: Mapping[int, float], now: datetime) -> None:
    """Make rates count these runs from when they really started.

    `delays` has, by execution id, the seconds between the claim and the start.
    """
    for execution_id, seconds in delays.items():
        charges = RateCharge.objects.filter(ends__gt=now.timestamp(), execution_id=execution_id)
        charges.update(ends=F("ends") + seconds)


def put_first(execution_id: int) -> None:
    """Move a run that a job is waiting for to the front, which frees that job soonest."""
    with db.short_transaction():
        waiting = executions.filter(pk=execution_id, phase__in=WAITING_PHASES)
        if waiting.select_for_update(skip_locked=True).values_list("pk"):
            waiting.update(precedence=AWAITED)
