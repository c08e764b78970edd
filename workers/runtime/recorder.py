"""What a Celery worker writes about its runs. Each function is called on one of its database threads."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from django.db.models import F, Max
from django.db.models.functions import Length

from schedulers import db
from schedulers.db import bulk
from schedulers.lifecycle import claims, finishing, steps
from schedulers.lifecycle.finishing import Finish
from schedulers.lifecycle.records import Claim, ClaimRequest, Exchange, Lines, Outcome
from schedulers.models import LogChunk
from schedulers.models.columns import json_text
from schedulers.pipelines import suspending
from schedulers.process import clock
from schedulers.process.log import log
from workers.runtime.orphaned_claims import OrphanedClaims
from workers.runtime.watch import Run

# How long to wait before trying again to write to a row that somebody else had locked.
LOCKED_SECONDS = 0.05


def store_output(runs: Collection[Run]) -> None:
    """Store their logs, progress and traces, and the starts of their steps. Safe to repeat, even side by side."""
    pending = [(run, run.log, run.log.unstored()) for run in runs if run.log]
    rows: list[bulk.Row] = [
        {
            "execution_id": run.claim.id,
            "attempt": run.claim.attempt,
            "position": _offset(run) + chunk.position,
            "step": chunk.step,
            "data": chunk.data,
        }
        for run, _, chunks in pending
        for chunk in chunks
    ]
    for some in db.batches_by_size(rows, lambda row: len(row["data"])):
        bulk.insert_rows(LogChunk, some, skip_duplicates=True)
    for run, buffer, chunks in pending:
        if buffer.tail_start > buffer.head_bytes:
            middle = _offset(run) + buffer.head_bytes, _offset(run) + buffer.tail_start - 1
            LogChunk.objects.filter(
                execution_id=run.claim.id, attempt=run.claim.attempt, position__range=middle
            ).delete()
        buffer.stored(chunks)
    for column in ("progress", "trace"):
        noted = {run: value for run in runs if (value := getattr(run, column))}
        steps.note(column, {run.claim: value for run, value in noted.items()})
        for run, value in noted.items():
            if getattr(run, column) is value:
                setattr(run, column, None)
    for run in runs:
        if begun := run.begun:
            steps.note_begun(run.claim, list(begun.values()))
            run.begun = None if run.begun is begun else run.begun


def store_trace(run: Run) -> None:
    """Call it before a step makes a child or sets off other runs, since those go on from the stored span."""
    if run.trace:
        store_output([run])


def _offset(run: Run) -> int:
    """A resumed run's log goes on from the end of its earlier passes."""
    if not run.claim.resumed:
        return 0
    if run.log_offset is None:
        stored = LogChunk.objects.filter(execution_id=run.claim.id, attempt=run.claim.attempt)
        run.log_offset = stored.aggregate(end=Max(F("position") + Length("data")))["end"] or 0
    return run.log_offset


@dataclass
class Round:
    """What to write in one round trip, and what to ask for."""

    ended: list[Run] = field(default_factory=list)
    unstarted: list[Claim] = field(default_factory=list)
    lines: Lines = field(default_factory=Lines)
    request: ClaimRequest | None = None
    #: The time that its claims were made under, in seconds since 1970.
    asked_at: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.ended or self.unstarted or self.lines or self.request)


class Recorder:
    def __init__(self, give_up: Callable[[], object]) -> None:
        self.orphans = OrphanedClaims()
        self.persist = partial(db.retry_until_written, give_up=give_up)

    def record(self, work: Round) -> tuple[Finish, Round]:
        """Returns what was done, and what must be offered again because somebody else has its rows locked."""
        locked = set()
        for token, given in groupby(work.unstarted, lambda claim: claim.token):
            locked |= self.persist(partial(_hand_back, token, [claim.id for claim in given]))
        for run in work.ended:
            if run.trace and run.outcome and not run.outcome.ending:
                run.outcome, run.trace = run.outcome._replace(trace=json_text(run.trace)), None
        self._store_output([run for run in work.ended if run.has_unstored])
        done = self._exchange([run.outcome for run in work.ended if run.outcome], work)
        again = [run for run in work.ended if run.claim.id in done.exchange.locked]
        return done, Round(again, [claim for claim in work.unstarted if claim.id in locked])

    def _store_output(self, runs: Sequence[Run]) -> None:
        try:
            self.persist(partial(store_output, runs)) if runs else None
        except Exception:
            log.exception(
                "The output of %s could not be stored", ", ".join(f"execution {run.claim.id}" for run in runs)
            )

    def _exchange(self, outcomes: Sequence[Outcome], work: Round) -> Finish:
        try:
            work.asked_at = (now := clock.now()).timestamp()
            return finishing.finish_and_claim(outcomes, work.lines, work.request, now)
        except Exception as error:
            # The finishes or the claims may have been committed although the call raised.
            db.reconnect()
            if work.request:
                self.orphans.add(work.request.token)
            if not db.is_transient(error) and not outcomes:
                raise
        done = Finish(Exchange(lines=work.lines), [], [])
        self._record_or_split(outcomes, done)
        return done

    def _record_or_split(self, outcomes: Sequence[Outcome], done: Finish) -> None:
        """An outcome that the database refuses is found by halving, so that it costs no other its record."""
        try:
            done.add(self.persist(lambda: finishing.finish_and_claim(outcomes, Lines(), None, clock.now())))
        except Exception as error:
            if len(outcomes) > 1 and not db.is_transient(error):
                self._record_or_split(outcomes[: len(outcomes) // 2], done)
                self._record_or_split(outcomes[len(outcomes) // 2 :], done)
                return
            log.exception("The end of a job could not be recorded")
            self._abandon([outcome.claim for outcome in outcomes], error)

    def _abandon(self, started: Sequence[Claim], error: Exception) -> None:
        # Only a Celery worker that is about to exit gives up in an outage, and its runs are reaped with its lease.
        if not db.is_transient(error):
            for claim in started:
                self.orphans.add(claim.token, started=claim.id)

    def suspend(self, run: Run) -> bool:
        """Returns False if somebody else has the run locked, and this must be called again."""
        assert run.outcome
        self._store_output([run] if run.has_unstored else [])
        try:
            return self.persist(partial(suspending.suspend, run.outcome._replace(waited=run.waited)))
        except Exception as error:
            log.exception("The suspension of execution %s could not be recorded", run.claim.id)
            self._abandon([run.claim], error)
            return True


def _hand_back(token: int, ids: list[int]) -> set[int]:
    return claims.hand_back(token, clock.now(), ids)
