"""Choosing schedulers and executions to list."""

from typing import Literal

from django.db.models import Q, QuerySet
from pydantic import Field

from schedulers.conf import TIMEZONE
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.models.execution import DEAD_LETTER
from schedulers.operations.parsing import Fields, Id, Text, Time
from schedulers.timing import zones

State = Literal["pending", "running", "retrying", "succeeded", "failed", "cancelled", "skipped"]

# The phases of the states that have no index of their own.
PHASES = {"running": ["running"], "pending": ["later", "turn", "limit", "ready"]}


class SchedulerFilter(Fields):
    name: Text | None = None
    app: Text | None = None
    queue: Text | None = None
    stage: Literal["production", "development"] | None = None
    status: bool | None = None
    stay_alive: bool | None = None
    report_id: Id | None = None
    worker_id: Id | None = None
    reminder_id: Id | None = None
    invalid: bool | None = Field(None, description="Whether it has a `problem`.")
    search: Text | None = Field(None, description="A part of the name or the description.")


class DeadLetterFilter(Fields):
    scheduler_id: Id | None = None


class ExecutionFilter(DeadLetterFilter):
    state: State | None = None
    finished_after: Time | None = None
    finished_before: Time | None = None


def schedulers(wanted: SchedulerFilter) -> QuerySet[Scheduler]:
    exact = SchedulerFilter.model_fields.keys() - {"invalid", "search"}
    rows = Scheduler.objects.filter(**wanted.model_dump(include=exact, exclude_none=True))
    if wanted.invalid is not None:
        rows = rows.exclude(problem="") if wanted.invalid else rows.filter(problem="")
    if wanted.search:
        rows = rows.filter(Q(name__icontains=wanted.search) | Q(description__icontains=wanted.search))
    return rows


def executions(wanted: ExecutionFilter) -> QuerySet[SchedulerExecution]:
    rows = SchedulerExecution.objects.filter(**wanted.model_dump(include={"state"}, exclude_none=True))
    if scheduler_id := wanted.scheduler_id:
        # Given an equality, PostgreSQL may walk the whole table backwards in search of the scheduler's newest runs.
        rows = rows.filter(scheduler__id__range=(scheduler_id, scheduler_id)).order_by("-scheduler_id")
    if wanted.state in PHASES:
        rows = rows.filter(phase__in=PHASES[wanted.state])
    for lookup, moment in (("finished_at__gte", wanted.finished_after), ("finished_at__lt", wanted.finished_before)):
        if moment:
            rows = rows.filter(**{lookup: zones.moment(moment, zones.zone(TIMEZONE()))})
    return rows


def newest(rows: QuerySet[SchedulerExecution]) -> QuerySet[SchedulerExecution]:
    return rows.order_by(*rows.query.order_by, "-pk")


def dead_letters(wanted: DeadLetterFilter) -> QuerySet[SchedulerExecution]:
    chosen = wanted.model_dump(include={"scheduler_id"}, exclude_none=True)
    return SchedulerExecution.objects.filter(DEAD_LETTER, **chosen)
