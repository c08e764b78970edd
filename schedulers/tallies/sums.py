"""What is summed, and the query that sums it."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import BigIntegerField, Case, Count, F, Max, Q, QuerySet, Sum, Value, When
from django.db.models.functions import Coalesce, Floor, Greatest
from django.db.models.lookups import LessThanOrEqual

from schedulers.database import Microseconds
from schedulers.models import SchedulerExecution, Tally

Scope = Tally.Scope

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Every zone's midnight falls on a quarter of an hour.
PERIOD = timedelta(minutes=15)
#: The upper bounds of the histograms' buckets, in seconds. Stored keys are positions in this.
BOUNDS = (0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 14400)
MAXIMA = ("worst_lateness_ms", "last_success_us", "last_failure_us")


class Sums(NamedTuple):
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    #: Slots, of which one execution may stand for many.
    skipped: int = 0
    timed: int = 0
    duration_us: int = 0
    waited: int = 0
    lateness_ms: int = 0
    worst_lateness_ms: int = 0
    last_success_us: int = 0
    last_failure_us: int = 0

    def plus(self, other: "Sums") -> "Sums":
        split = -len(MAXIMA)
        return Sums(*map(int.__add__, self[:split], other), *map(max, self[split:], other[split:]))

    def negated(self) -> "Sums":
        return Sums(*(-value for value in self[: -len(MAXIMA)]))

    @property
    def failing(self) -> bool:
        return self.last_failure_us > self.last_success_us

    @property
    def average_duration(self) -> float | None:
        return self.duration_us / self.timed / 1e6 if self.timed else None

    @property
    def average_lateness(self) -> float | None:
        return self.lateness_ms / self.waited / 1e3 if self.waited else None


def total(parts: Iterable[Sums]) -> Sums:
    result = Sums()
    for part in parts:
        result = result.plus(part)
    return result


def period_of(moment: datetime) -> int:
    return (moment - EPOCH) // PERIOD


def microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def time_of(count: int) -> datetime | None:
    return EPOCH + timedelta(microseconds=count) if count else None


def by_key(executions: QuerySet[SchedulerExecution], scope: str) -> dict[int, Sums]:
    """The sums of finished executions under each key of a scope, in one query."""
    finished, started = Microseconds("finished_at"), Microseconds("started_at")
    duration = Greatest(finished - started, 0)
    lateness = Floor(Greatest(started - Microseconds("due_at"), 0) / 1000)
    timed = Q(state__in=["succeeded", "failed"], started_at__isnull=False)
    waited = timed & ~Q(cause=SchedulerExecution.Cause.BACKFILL)
    keys = {
        Scope.SCHEDULER.value: Coalesce(F("scheduler_id"), 0, output_field=BigIntegerField()),
        Scope.PERIOD.value: Floor(finished / (PERIOD // timedelta(microseconds=1))),
        Scope.DURATION.value: _bucket(duration, 10**6),
        Scope.LATENESS.value: _bucket(lateness, 10**3),
    }
    columns = {
        **{state: Count("pk", filter=Q(state=state)) for state in ("succeeded", "failed", "cancelled")},
        "skipped": Sum("slot_count", filter=Q(state="skipped")),
        "timed": Count("pk", filter=timed),
        "duration_us": Sum(duration, filter=timed),
        "waited": Count("pk", filter=waited),
        "lateness_ms": Sum(lateness, filter=waited),
        "worst_lateness_ms": Max(lateness, filter=waited),
        "last_success_us": Max(finished, filter=Q(state="succeeded")),
        "last_failure_us": Max(finished, filter=Q(state="failed")),
    }
    rows = executions.values(key=keys[scope]).annotate(**columns).values_list("key", *Sums._fields)
    return {int(key): Sums(*(int(value or 0) for value in values)) for key, *values in rows}


def _bucket(amount: Any, per_second: int) -> Case:
    steps = [When(LessThanOrEqual(amount, int(bound * per_second)), then=Value(n)) for n, bound in enumerate(BOUNDS)]
    return Case(*steps, default=Value(len(BOUNDS)))
