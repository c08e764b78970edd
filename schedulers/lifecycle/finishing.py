"""Recording how attempts ended. A finish is written only under the claim that the attempt ran under."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from schedulers import db, signals
from schedulers.db import bulk
from schedulers.lifecycle import admission, exchange, fencing, follow_ups, rows, steps
from schedulers.lifecycle.follow_ups import Kind
from schedulers.lifecycle.options import LONGEST_DELAY, RETRY_OPTIONS, RetryPolicy
from schedulers.lifecycle.records import ClaimRequest, Exchange, Lines, Outcome
from schedulers.models import Attempt, Scheduler, SchedulerExecution, Step
from schedulers.process.log import ABOUT_A_FAILURE, log_lines, one_line

REASON_LENGTH = 2000
TRACEBACK_LENGTH = 50_000

#: Each is called with the outcome of a failed attempt, after its commit and before it is logged.
after_failure: set[Callable[[Outcome], None]] = set()


@dataclass(frozen=True)
class Verdict:
    """What an attempt that did not succeed leads to."""

    outcome: Outcome
    #: The execution's next state.
    state: str
    reason: str
    retry_count: int
    #: Seconds until it runs again, if it does.
    delay: float | None = None
    max_retries: int = 0


@dataclass
class Finish:
    exchange: Exchange
    #: The attempts that were recorded, for `send_signals`.
    successes: list[Outcome]
    verdicts: list[Verdict]

    def add(self, other: "Finish") -> None:
        self.exchange.add(other.exchange)
        self.successes += other.successes
        self.verdicts += other.verdicts


def finish(outcomes: Sequence[Outcome], now: datetime) -> Finish:
    """Record the outcomes, and do what follows from them. Their follow-ups are stored, but not done."""
    done = finish_and_claim(outcomes, Lines(), None, now)
    admission.ring(done.exchange.ready)
    admission.admit(done.exchange.lines)
    db.after_commit(partial(send_signals, done))
    return done


def finish_and_claim(outcomes: Sequence[Outcome], lines: Lines, request: ClaimRequest | None, now: datetime) -> Finish:
    """Record the outcomes, admit from the lines and from those that they make room in, and claim.

    Safe to repeat. If it raises, the request may have been granted all the same, so hand its token back.
    """
    verdicts: list[Verdict] = []
    failed = Exchange()
    if endings := [outcome for outcome in outcomes if outcome.ending]:
        verdicts = _record_endings(endings, failed, now)
        failed.lines.add(lines)
        lines = failed.lines
    successes = [outcome for outcome in outcomes if not outcome.ending] if endings else outcomes
    done = exchange.run(successes, lines, request, now) if successes or lines or request else Exchange()
    successes = [outcome for outcome in successes if outcome.claim.id in done.recorded]
    log_lines(logging.INFO, map(_completed, successes))
    failed.lines = Lines()
    done.add(failed)
    return Finish(done, successes, verdicts)


def _record_endings(outcomes: Sequence[Outcome], done: Exchange, now: datetime) -> list[Verdict]:
    policies = _policies({outcome.claim.scheduler_id for outcome in outcomes})
    with db.short_transaction():
        held, done.locked = fencing.lock_held([outcome.claim for outcome in outcomes])
        verdicts = [
            _judge(outcome, held[outcome.claim.id], policies.get(outcome.claim.scheduler_id))
            for outcome in outcomes
            if outcome.claim.id in held
        ]
        changes = [_changes(verdict, held[verdict.outcome.claim.id], now) for verdict in verdicts]
        bulk.update_rows(SchedulerExecution, changes)
        paged = [{"id": v.outcome.claim.id, "params": text} for v in verdicts if (text := v.outcome.retry_params)]
        bulk.update_rows(SchedulerExecution, paged)
        bulk.insert_rows(Attempt, [_attempt(verdict, held[verdict.outcome.claim.id]) for verdict in verdicts])
        had_steps = _end_steps(verdicts, now)
        owed = [new for verdict in verdicts for new in _owed(verdict, held[verdict.outcome.claim.id], now)]
        heard = exchange.followed({new.subject_id for new in owed if new.kind == Kind.TRIGGERS})
        owed = [new for new in owed if new.kind != Kind.TRIGGERS or new.subject_id in heard]
        follow_ups.add(owed)
        admission.enter([held[v.outcome.claim.id] for v in verdicts if v.delay == 0], has_turn=True)
        db.after_commit(partial(_tell_of_failures, verdicts))
        db.after_commit(partial(_log, verdicts))
    done.recorded, done.followed, done.lines = set(held), bool(owed) or had_steps, admission.lines_of(held.values())
    return verdicts


def _policies(scheduler_ids: set[int]) -> dict[int, RetryPolicy]:
    options = (*RETRY_OPTIONS, "worker__defaults")
    found = Scheduler.objects.filter(pk__in=db.numbers(scheduler_ids)).values("id", *options)
    return {row["id"]: RetryPolicy.chosen(row, row["worker__defaults"]) for row in found}


def _judge(outcome: Outcome, run: rows.Held, policy: RetryPolicy | None) -> Verdict:
    """Decide between a retry, a dead letter and a cancellation. A run whose scheduler is gone has no `policy`."""
    reason, retries = db.storable(outcome.reason, REASON_LENGTH), run["retry_count"]
    if run["cancel_reason"] or outcome.ending == Attempt.Ending.CANCELLED:
        return Verdict(outcome, "cancelled", reason, retries)
    chosen = None if outcome.retry_in is None else min(max(outcome.retry_in, 0.0), LONGEST_DELAY)
    if outcome.ending == Attempt.Ending.SNOOZED:
        return Verdict(outcome, "pending", reason, retries, chosen or 0.0)
    if outcome.permanent or policy is None or (chosen is None and retries >= policy.max_retries):
        return Verdict(outcome, "failed", reason, retries)
    delay = policy.delay(retries + 1) if chosen is None else chosen
    return Verdict(outcome, "retrying", reason, retries + 1, delay, policy.max_retries)


def _changes(verdict: Verdict, run: rows.Held, now: datetime) -> dict[str, object]:
    again, ended = verdict.delay is not None, _time(verdict.outcome.finished)
    due_at = run["due_at"] if verdict.delay is None else now + timedelta(seconds=verdict.delay)
    return {
        "id": run["id"],
        "state": verdict.state,
        "phase": "backoff" if again else None,
        "due_at": due_at,
        "place": db.microseconds(due_at),
        "started_at": _started_at(verdict, run),
        "finished_at": None if again else ended,
        # A child's failure is for its parent to handle or report, so the child is not a dead letter.
        "dismissed_at": ended if verdict.state == "failed" and run["parent_id"] else None,
        "retry_count": verdict.retry_count,
        "failed_reason": verdict.reason if verdict.state in ("failed", "retrying") else run["failed_reason"],
        "cancel_reason": (run["cancel_reason"] or verdict.reason) if verdict.state == "cancelled" else None,
        **dict.fromkeys(["claim", "lease_id", "expires_at", "resumed_at", "ran_for"]),
    }


def _attempt(verdict: Verdict, run: rows.Held) -> dict[str, object]:
    outcome = verdict.outcome
    return {
        "execution_id": run["id"],
        "number": outcome.claim.attempt,
        "ending": str(outcome.ending),
        "claimed_by": run["claimed_by"] or "",
        "started_at": _started_at(verdict, run),
        "finished_at": _time(outcome.finished),
        "reason": verdict.reason,
        "traceback": db.storable(outcome.traceback[-TRACEBACK_LENGTH:], TRACEBACK_LENGTH),
    }


def _started_at(verdict: Verdict, run: rows.Held) -> datetime:
    return run["started_at"] if run["resumed_at"] else _time(verdict.outcome.started)


def _end_steps(verdicts: Sequence[Verdict], now: datetime) -> bool:
    """Returns whether any of the runs had steps that had not succeeded."""
    by_id = {verdict.outcome.claim.id: verdict for verdict in verdicts}
    these = f"SELECT DISTINCT execution_id FROM {db.table(Step)} WHERE execution_id IN ({db.listed([0, *by_id])})"
    unsettled = db.query(f"{these} AND state <> 'succeeded'")
    for (pk,) in unsettled:
        verdict = by_id[pk]
        state = Step.State.CANCELLED if verdict.state == "cancelled" else Step.State.FAILED
        for_good = verdict.delay is None
        steps.end_with_attempt(pk, state, verdict.reason, verdict.outcome.failed_step, now, for_good=for_good)
        if for_good:
            steps.end_waits([pk], now)
    return bool(unsettled)


def _owed(verdict: Verdict, run: rows.Held, now: datetime) -> list[follow_ups.New]:
    if verdict.delay is None and run["parent_id"]:
        return [follow_ups.New(Kind.WAKE, run["parent_id"], now)]
    at = min(now, _time(verdict.outcome.finished))
    return follow_ups.of_dead_letter(run["id"], verdict.reason, at) if verdict.state == "failed" else []


def _time(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def _completed(outcome: Outcome) -> str:
    took = f"duration={(outcome.finished - outcome.started) * 1000:.0f}ms"
    return f"[scheduler_id={outcome.claim.scheduler_id}, {took}] Task completed [execution_id={outcome.claim.id}]"


def _tell_of_failures(verdicts: Sequence[Verdict]) -> None:
    for verdict in verdicts:
        for tell in after_failure if verdict.state in ("failed", "retrying") else ():
            tell(verdict.outcome)


def _log(verdicts: Sequence[Verdict]) -> None:
    lines: dict[int, list[str]] = defaultdict(list)
    for verdict in verdicts:
        claim, reason = verdict.outcome.claim, one_line(verdict.reason)
        tag = f"[type={claim.kind}, id={claim.target_id}, scheduler_id={claim.scheduler_id}] [execution_id={claim.id}]"
        if verdict.state in ("cancelled", "pending"):
            lines[logging.INFO].append(f"{tag} {'Cancelled: ' if verdict.state == 'cancelled' else ''}{reason}")
            continue
        lines[logging.ERROR].append(f"{tag} Task execution failed: {reason}")
        if trace := verdict.outcome.traceback.splitlines()[-40:]:
            lines[logging.ERROR] += [f"{tag} Stack trace:", *(f"{tag}   {one_line(line)}" for line in trace)]
        if verdict.delay is None:
            lines[logging.ERROR].append(f"{tag} PERMANENTLY FAILED after {verdict.retry_count} retries: {reason}")
        else:
            count = f"{verdict.retry_count}/{max(verdict.max_retries, verdict.retry_count)}"
            lines[logging.WARNING].append(f"{tag} Scheduling retry {count} in {verdict.delay * 1000:.0f}ms")
    for level, text in lines.items():
        log_lines(level, text, ABOUT_A_FAILURE if level == logging.ERROR else None)


def has_receivers(done: Finish) -> bool:
    return bool(
        (done.successes and signals.job_completed.receivers) or (done.verdicts and signals.job_failed.receivers)
    )


def send_signals(*finishes: Finish) -> None:
    completed = [o.claim.id for done in finishes for o in done.successes] if signals.job_completed.receivers else []
    failed = [v for done in finishes for v in done.verdicts if v.state in ("failed", "retrying")]
    failed = failed if signals.job_failed.receivers else []
    if not completed and not failed:
        return
    ids = db.listed([*completed, *(verdict.outcome.claim.id for verdict in failed)])
    stored = {execution.pk: execution for execution in db.instances(SchedulerExecution, f"id IN ({ids})")}
    for verdict in failed:
        if execution := stored.get(verdict.outcome.claim.id):
            will_retry = verdict.delay is not None
            signals.send(signals.job_failed, execution=execution, reason=verdict.reason, will_retry=will_retry)
    for execution in filter(None, map(stored.get, completed)):
        signals.send(signals.job_completed, execution=execution, result=execution.result)
