"""The chore that deletes what has outlived its retention, one small batch at a time."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from django.db.models import Exists, Min, Model, OuterRef, Q, QuerySet, Subquery

from schedulers import db, models
from schedulers.conf import Setting
from schedulers.lifecycle import retention
from schedulers.lifecycle.uniqueness import IDEMPOTENT
from schedulers.models import LogChunk, Scheduler, SchedulerExecution
from schedulers.models.execution import DEAD_LETTER, UNFINISHED
from schedulers.pipelines import awaited
from schedulers.process import loops
from schedulers.process.loops import Loop
from schedulers.stats import rollup

BATCH = 500
RETRY_SECONDS = 20.0
#: A generator function. It is given the time, and deletes one batch each time that it is advanced.
Rule = Callable[[datetime], Iterator[None]]

executions = SchedulerExecution.objects


def in_batches(expired: QuerySet[Model], spare: Callable[[list[int]], set[int]] = lambda ids: set()) -> Iterator[None]:
    """Delete the rows. `spare` is given each batch's ids, and returns those that must stay."""
    ahead = expired
    while ids := list(ahead.order_by("pk").values_list("pk", flat=True)[:BATCH]):
        if spared := spare(ids):
            ahead = expired.filter(pk__gt=ids[-1])
        with db.short_transaction():
            expired.filter(pk__in=[pk for pk in ids if pk not in spared]).delete()
        yield


@dataclass(frozen=True)
class ByAge:
    """The rule that deletes a model's rows once the time in `column` is older than all of these settings."""

    model: type[Model]
    column: str
    kept_for: tuple[Setting[float], ...]

    def __call__(self, now: datetime) -> Iterator[None]:
        if cutoff := retention.cutoff(now, *self.kept_for):
            yield from in_batches(self.model._default_manager.filter(**{f"{self.column}__lt": cutoff}))


def history(now: datetime) -> Iterator[None]:
    if cutoff := retention.cutoff(now, retention.HISTORY):
        keys_cutoff = retention.cutoff(now, retention.KEYS)
        has_key = Q(execution_key__startswith=IDEMPOTENT) | Exists(
            models.MergedRequest.objects.filter(execution=OuterRef("pk"))
        )
        guarding = has_key & (Q(finished_at__gte=keys_cutoff) if keys_cutoff else Q())
        expired = executions.filter(rollup.counted(), finished_at__lt=cutoff, parent=None).exclude(guarding)
        yield from _walk("history", expired, _delete_executions)
        yield from orphans(now)


def logs(now: datetime) -> Iterator[None]:
    """Delete old logs. Each run is considered only once, so a log that is spared stays as long as its execution."""
    if cutoff := retention.cutoff(now, retention.LOGS):
        expired, done = executions.filter(finished_at__lt=cutoff), retention.pruned_until("logs")
        yield from _walk("logs", expired.filter(finished_at__gte=done) if done else expired, _delete_logs)


def events(now: datetime) -> Iterator[None]:
    """Events since the oldest unfinished run was made are kept, since that run may yet wait for them.

    A dead letter or a run in the phase `later` may stay for years, so it keeps only those that it is likely to want.
    """
    if cutoff := retention.cutoff(now, retention.EVENTS, retention.KEYS):
        oldest = executions.filter(UNFINISHED).exclude(phase="later").aggregate(made=Min("executed_at"))["made"]
        expired = models.Event.objects.filter(received_at__lt=min(cutoff, oldest or cutoff))
        yield from in_batches(expired, spare=partial(_wanted_events, awaited.wanted_later(cutoff)))


def _wanted_events(wanted_since: Mapping[str, datetime], ids: list[int]) -> set[int]:
    rows = models.Event.objects.filter(pk__in=ids).values_list("pk", "name", "received_at")
    return {pk for pk, name, at in rows if name in wanted_since and at >= wanted_since[name]}


def used_inputs(now: datetime) -> Iterator[None]:
    if cutoff := retention.cutoff(now, retention.HISTORY):
        yield from in_batches(models.HeldCause.objects.filter(used=True, arrived_at__lt=cutoff))


def orphans(now: datetime) -> Iterator[None]:
    """A child goes only once its parent has, so a tree is whole for as long as its root is kept."""
    if cutoff := retention.cutoff(now, retention.HISTORY):
        parent_exists = Exists(executions.filter(pk=OuterRef("parent_id")))
        yield from in_batches(
            executions.filter(rollup.counted(), ~parent_exists, parent__isnull=False, finished_at__lt=cutoff).only("pk")
        )


def _delete_executions(ids: Sequence[int]) -> None:
    executions.filter(pk__in=ids).only("pk").delete()


def _delete_logs(ids: Sequence[int]) -> None:
    LogChunk.objects.filter(execution_id__in=ids).delete()


def _walk(what: str, expired: QuerySet[SchedulerExecution], delete: Callable[[Sequence[int]], None]) -> Iterator[None]:
    """Oldest first, stepping over what must stay, so that no batch reads it again."""
    ahead = expired = expired.exclude(DEAD_LETTER).order_by("finished_at", "pk")
    while rows := list(ahead.values_list("pk", "scheduler_id", "finished_at")[:BATCH]):
        spared = _last_runs({scheduler_id for _, scheduler_id, _ in rows if scheduler_id})
        with db.short_transaction():
            # Checked again under the lock, since somebody may just have retried one.
            chosen = expired.filter(pk__in=[pk for pk, _, _ in rows if pk not in spared])
            if doomed := dict(chosen.select_for_update(skip_locked=True).values_list("pk", "finished_at")):
                delete(list(doomed))
                retention.record_pruned(what, max(filter(None, doomed.values())))
        pk, _, finished_at = rows[-1]
        ahead = expired.filter(finished_at__gte=finished_at).exclude(finished_at=finished_at, pk__lte=pk)
        yield


def _last_runs(scheduler_ids: set[int]) -> set[int]:
    """Each scheduler's last record, last run that started, and last success."""
    own = executions.filter(scheduler_id=OuterRef("pk"), finished_at__isnull=False).order_by("-pk").values("pk")
    newest = [Subquery(runs[:1]) for runs in (own, own.filter(attempt__gt=0), own.filter(state="succeeded"))]
    return {pk for row in Scheduler.objects.filter(pk__in=scheduler_ids).values_list(*newest) for pk in row}


rules: list[Rule] = []


def register(*added: Rule) -> None:
    rules.extend(rule for rule in added if rule not in rules)


class Pruner(Loop):
    interval = 3600.0

    def __init__(self) -> None:
        self._round: deque[tuple[Rule, Iterator[None]]] | None = None
        self._failed = False

    def tick(self, now: datetime) -> float | None:
        """One batch. A rule that fails sits out the rest of the round, so it holds up no other."""
        if self._round is None:
            self._round, self._failed = deque((rule, rule(now)) for rule in rules), False
        began = time.monotonic()
        while self._round:
            rule, steps = self._round.popleft()
            try:
                next(steps)
            except StopIteration:
                loops.note_success(_name(rule))
            except Exception as error:
                self._failed = True
                db.reconnect()
                loops.note_failure(_name(rule), error)
            else:
                self._round.append((rule, steps))
                # Others get the database for at least three quarters of the time.
                return max(0.02, 3 * (time.monotonic() - began))
        self._round = None
        return RETRY_SECONDS if self._failed else None


def _name(rule: Rule) -> str:
    if isinstance(rule, ByAge):
        return f"Pruning {rule.model._meta.verbose_name_plural}"
    return f"Pruning {rule.__name__.strip('_').replace('_', ' ')}"
