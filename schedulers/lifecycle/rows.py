"""An execution's columns as the lifecycle reads and writes them. Model instances would cost ten times as much."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import TypedDict, TypeVar, cast

from django.db.models import QuerySet

from schedulers import db
from schedulers.models import SchedulerExecution

Row = TypeVar("Row", bound=Mapping[str, object])


class Overrides(TypedDict, total=False):
    """What a request gave in place of its scheduler's options."""

    queue: str
    priority: int
    expires: float


class Bounds(TypedDict):
    """Where a run waits, and what it waits for room in."""

    queue: str
    exclusive: bool
    key_value: str | None
    key_hash: int
    concurrency: int | None
    rate_count: int | None
    limit_id: int | None


class Routing(Bounds):
    """All that a run takes from its scheduler's target and options."""

    kind: str
    target_id: int | None
    precedence: int
    rate_period: float | None


class InLine(Bounds):
    """What admission needs to know of a run, even of one that has no id yet."""

    scheduler_id: int
    phase: str | None


class New(Routing):
    """A run that is about to be inserted. JSON is text."""

    scheduler_id: int
    execution_key: str
    cause: str
    params: str
    inputs: str | None
    scheduled_for: datetime
    timezone: str | None
    due_at: datetime
    place: int
    expires_at: datetime | None
    overrides: str | None
    unique_hash: int | None
    parent_id: int | None
    parent_step_id: int | None
    executed_at: datetime
    container_id: str
    state: str
    phase: str | None
    finished_at: datetime | None
    skip_kind: str | None
    skip_reason: str | None
    slot_count: int
    trace: str | None


class Run(InLine):
    id: int


class Locked(Run):
    """A locked run that is about to be cancelled, skipped or retried."""

    attempt: int
    place: int
    parent_id: int | None


class Waking(Run):
    executed_at: datetime


class Claimed(TypedDict):
    id: int
    claim: int | None


class Held(Run):
    """A run whose attempt is ending."""

    claim: int | None
    claimed_by: str | None
    cancel_reason: str | None
    failed_reason: str | None
    retry_count: int
    parent_id: int | None
    due_at: datetime
    place: int
    started_at: datetime
    resumed_at: datetime | None


class Running(TypedDict):
    """A run whose attempt may be lost."""

    id: int
    scheduler_id: int
    kind: str
    target_id: int
    attempt: int
    claim: int
    lease_id: int
    claimed_by: str
    started_at: datetime
    resumed_at: datetime | None


class Related(TypedDict):
    id: int
    state: str
    scheduler_id: int | None
    parent_id: int | None
    parent_step_id: int | None


def read(shape: type[Row], chosen: QuerySet[SchedulerExecution]) -> list[Row]:
    return cast(list[Row], list(chosen.values(*shape.__annotations__)))


def by_id(shape: type[Row], ids: Collection[int], *, lock: bool = False) -> dict[int, Row]:
    """Without the ORM. With `lock`, rows that others hold are left out."""
    return cast(dict[int, Row], db.rows_by_id(SchedulerExecution, ids, list(shape.__annotations__), lock=lock))
