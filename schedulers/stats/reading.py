"""Reading the stats: the stored sums, plus the tail of finished runs that the rollup has not added yet."""

from collections.abc import Collection
from typing import Any

from django.db.models import Q, QuerySet

from schedulers import db
from schedulers.models import RollupMark, SchedulerExecution, Stat
from schedulers.models.execution import LOST_SLOT
from schedulers.stats import sums
from schedulers.stats.sums import Scope, Sums

executions = SchedulerExecution.objects


def mark() -> RollupMark:
    return RollupMark.objects.filter(pk=1).first() or RollupMark()


def read(scope: str, keys: Q | None = None, of_executions: Q | None = None) -> dict[int, Sums]:
    """The sums under a scope's keys. `of_executions` picks the executions that belong under those keys."""
    stored = Stat.objects.filter(keys or Q(), scope=scope).values_list("key", *Sums._fields)
    at, rows = _with_mark(stored)
    found = {key: Sums(*values) for key, *values in rows}
    for key, part in sums.by_key(executions.filter(at.tail, of_executions or Q()), scope).items():
        found[key] = found.get(key, Sums()).plus(part)
    return found


def histograms() -> tuple[dict[int, Sums], dict[int, Sums]]:
    """Of duration and of lateness. No number in them is ever lower than in an earlier answer."""
    while True:
        revivals = mark().revivals
        found = read(Scope.DURATION), read(Scope.LATENESS)
        if mark().revivals == revivals:
            return found


def of_schedulers(ids: Collection[int]) -> dict[int, Sums]:
    """Here `failed` also counts the failures that were retried by hand, so it is never lower than before."""
    keys = Q(key__in=db.numbers(ids))
    while True:
        revivals = mark().revivals
        # The whole tail is summed: given the ids, the database may read each scheduler's history instead.
        found = read(Scope.SCHEDULER, keys)
        for key, failed in Stat.objects.filter(keys, scope=Scope.RETRIED).values_list("key", "failed"):
            found[key] = found.get(key, Sums()).plus(Sums(failed=failed))
        if mark().revivals == revivals:
            return {key: found.get(key, Sums()) for key in ids}


def failing() -> set[int]:
    """The schedulers whose latest failure has been followed by no success."""
    return set(_flagged("failing", Q(state="failed")))


def losing() -> dict[int, Sums]:
    """The schedulers that have lost a slot, and have since made no run that started and ended."""
    return _flagged("losing", LOST_SLOT)


def _flagged(flag: str, raising: Q) -> dict[int, Sums]:
    """Sums by scheduler id. Use only their maxima, not their counts, since an execution may be counted twice."""
    stored = Stat.objects.filter(scope=Scope.SCHEDULER).values_list("key", *Sums._fields)
    at, rolled = _with_mark(stored.filter(**{flag: True}))
    tail = executions.filter(at.tail)
    fresh = set(tail.filter(raising).values_list("scheduler_id", flat=True).distinct()) - {row[0] for row in rolled}
    found = dict.fromkeys(filter(None, fresh), Sums())
    found |= {key: Sums(*values) for key, *values in [*rolled, *stored.filter(key__in=db.numbers(found))]}
    for key, part in sums.by_key(tail.filter(scheduler_id__in=db.numbers(found)), Scope.SCHEDULER).items():
        found[key] = found[key].plus(part)
    return {key: part for key, part in found.items() if getattr(part, flag)}


def _with_mark(stored: QuerySet[Stat, Any]) -> tuple[RollupMark, list[Any]]:
    before = mark()
    while True:
        rows, after = list(stored.all()), mark()
        if after.version == before.version:
            return after, rows
        before = after
