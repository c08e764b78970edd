"""What is summed, and the query that sums it."""

import operator
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.core.exceptions import EmptyResultSet
from django.db.models import QuerySet

from schedulers import db
from schedulers.db.expressions import EPOCH
from schedulers.models import SchedulerExecution, Stat
from schedulers.models.execution import ASKED_FOR, LOST_KINDS

Scope = Stat.Scope

# Every zone's midnight falls on a quarter of an hour.
PERIOD = timedelta(minutes=15)
#: The upper bounds of the histograms' buckets, in seconds. Stored keys are positions in this.
BOUNDS = (0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 14400)
MAXIMA = (
    *("worst_lateness_ms", "last_success_us", "last_failure_us"),
    *("newest_success_id", "newest_failure_id", "last_loss_us", "last_made_us"),
)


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
    newest_success_id: int = 0
    newest_failure_id: int = 0
    #: When a slot was last lost, and when the last run that started was made.
    last_loss_us: int = 0
    last_made_us: int = 0

    def plus(self, other: "Sums") -> "Sums":
        return Sums._make(map(operator.call, _COMBINERS, self, other))

    def negated(self) -> "Sums":
        return Sums(**{name: -value for name, value in self._asdict().items() if name not in MAXIMA})

    @property
    def failing(self) -> bool:
        """The success of an older run, as after a retry by hand, is no recovery."""
        return self.last_failure_us > self.last_success_us or self.newest_failure_id > self.newest_success_id

    @property
    def losing(self) -> bool:
        return self.last_loss_us >= max(self.last_made_us, 1)

    @property
    def average_duration(self) -> float | None:
        return self.duration_us / self.timed / 1e6 if self.timed else None

    @property
    def average_lateness(self) -> float | None:
        return self.lateness_ms / self.waited / 1e3 if self.waited else None


_COMBINERS: list[Callable[[int, int], int]] = [max if name in MAXIMA else operator.add for name in Sums._fields]


def total(parts: Iterable[Sums]) -> Sums:
    result = Sums()
    for part in parts:
        result = result.plus(part)
    return result


def period_of(moment: datetime) -> int:
    return (moment - EPOCH) // PERIOD


def time_of(count: int) -> datetime | None:
    return EPOCH + timedelta(microseconds=count) if count else None


def by_key(executions: QuerySet[SchedulerExecution], scope: str) -> dict[int, Sums]:
    """The sums of finished executions under each key of a scope."""
    return by_scope(executions, [scope])[scope]


def by_scope(executions: QuerySet[SchedulerExecution], scopes: Sequence[str]) -> dict[str, dict[int, Sums]]:
    """As `by_key`, for several scopes in one query. That is quicker only while the scopes have few keys.

    Written by hand, because the ORM takes longer to compose it than the database takes to answer.
    """
    found: dict[str, dict[int, Sums]] = {scope: {} for scope in scopes}
    times = {f"{name}_us": db.Microseconds(f"{name}_at") for name in ("executed", "due", "started", "finished")}
    # The LIMIT keeps the planner from inlining this subquery, which would repeat each time's conversion at every use.
    converted = executions.values("id", "scheduler_id", "state", "cause", "slot_count", "skip_kind", **times)[: 2**62]
    try:
        rows, params = converted.query.sql_with_params()
    except EmptyResultSet:
        return found
    duration, lateness = _since("started_us", "finished_us"), db.quotient(_since("due_us", "started_us"), 1000)
    keys = {
        Scope.SCHEDULER.value: "COALESCE(scheduler_id, 0)",
        Scope.PERIOD.value: db.quotient("finished_us", PERIOD // timedelta(microseconds=1)),
        Scope.DURATION.value: _bucket(duration, 10**6),
        Scope.LATENESS.value: _bucket(lateness, 10**3),
    }
    timed = "state IN ('succeeded', 'failed') AND started_us IS NOT NULL"
    # Backfills wait in line by design, so they do not count towards lateness.
    waited = f"{timed} AND cause <> 'backfill'"
    columns = {
        **{state: ("1", f"state = '{state}'") for state in ("succeeded", "failed", "cancelled")},
        "skipped": ("slot_count", "state = 'skipped'"),
        "timed": ("1", timed),
        "duration_us": (duration, timed),
        "waited": ("1", waited),
        "lateness_ms": (lateness, waited),
        "worst_lateness_ms": (lateness, waited),
        "last_success_us": ("finished_us", "state = 'succeeded'"),
        "last_failure_us": ("finished_us", "state = 'failed'"),
        "newest_success_id": ("id", "state = 'succeeded'"),
        "newest_failure_id": ("id", "state = 'failed'"),
        "last_loss_us": ("finished_us", f"skip_kind IN {LOST_KINDS} AND cause NOT IN {ASKED_FOR}"),
        "last_made_us": ("executed_us", "started_us IS NOT NULL"),
    }
    summed = ", ".join(
        f"{'MAX' if name in MAXIMA else 'SUM'}(CASE WHEN {columns[name][1]} THEN {columns[name][0]} ELSE 0 END)"
        for name in Sums._fields
    )
    chosen, positions = ", ".join(keys[scope] for scope in scopes), range(1, len(scopes) + 1)
    for row in db.query(f"SELECT {chosen}, {summed} FROM ({rows}) e GROUP BY {db.listed(positions)}", params):
        part = Sums(*map(int, row[len(scopes) :]))
        for key, under in zip(map(int, row), found.values(), strict=False):
            under[key] = under[key].plus(part) if key in under else part
    return found


def _since(earlier: str, later: str) -> str:
    return f"CASE WHEN {later} > {earlier} THEN {later} - {earlier} ELSE 0 END"


def _bucket(amount: str, per_second: int) -> str:
    steps = " ".join(f"WHEN {amount} <= {int(bound * per_second)} THEN {n}" for n, bound in enumerate(BOUNDS))
    return f"CASE {steps} ELSE {len(BOUNDS)} END"
