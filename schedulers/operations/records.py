"""Rows as plain data, the same from the API and from a command's `--json`."""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import cache

from django.db import models
from pydantic_core import to_jsonable_python

from schedulers.lifecycle.options import RETRY_OPTIONS, RetryPolicy
from schedulers.models import ApiToken, Event, Scheduler, SchedulerExecution, WatchedFile
from schedulers.operations import history, schedules, tokens, trees
from schedulers.planning import status
from schedulers.process import clock
from schedulers.triggers import receptions

Record = dict[str, object]

SCHEDULER_READ_ONLY = ("id", "state", "next_run_at", "problem", "run_count", "created_at", "version")
# These serve the lifecycle alone.
EXECUTION_INTERNALS = (
    *("precedence", "place", "overrides", "exclusive", "key_hash", "concurrency", "rate_count", "rate_period"),
    *("limit_id", "unique_hash", "lease_id", "claim", "resumed_at", "ran_for", "trace"),
)


def as_json(data: object, indent: int | None = None) -> str:
    """Times, dataclasses and pydantic models too."""
    text = json.dumps(data, default=to_jsonable_python, indent=indent)
    if "NaN" in text or "Infinity" in text:
        # Plain SQL can store these, and JSON has no way to write them.
        return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=indent)
    return text


@cache
def shown_fields(model: type[models.Model]) -> list[models.Field]:
    hidden = EXECUTION_INTERNALS if model is SchedulerExecution else getattr(model, "secret_fields", ())
    return [field for field in model._meta.concrete_fields if field.name not in hidden]


def row(instance: models.Model) -> Record:
    """Every column but those that the model lists in `secret_fields`."""
    return {field.attname: getattr(instance, field.attname) for field in shown_fields(type(instance))}


def schedulers(found: Sequence[Scheduler], now: datetime | None = None) -> list[Record]:
    """With the zone and the retry options that are in effect, whether or not the scheduler sets them."""
    models.prefetch_related_objects(found, "worker")
    records, now = [], now or clock.now()
    for scheduler in found:
        # A Celery task with rules of its own chooses anew at each retry, so it has no values to show.
        task_decides = scheduler.worker and scheduler.worker.decides_retries
        policy = RetryPolicy.of(scheduler)
        records.append(
            {"id": scheduler.pk}
            | schedules.values_of(scheduler)
            | {name: getattr(policy, name) for name in (["timeout"] if task_decides else RETRY_OPTIONS)}
            | {"timezone": scheduler.zone_name, "state": status.of(scheduler, now)}
            | {name: getattr(scheduler, name) for name in SCHEDULER_READ_ONLY if name != "state"}
        )
    return records


def execution(found: SchedulerExecution) -> Record:
    """As a list shows it."""
    return row(found) | {"duration": found.duration}


def execution_in_full(found: SchedulerExecution) -> Record:
    children = trees.child_counts(stored := list(found.steps.all()))
    steps = [row(step) | {"duration": step.duration, "children": children.get(step.pk)} for step in stored]
    return execution(found) | {"attempts": history.attempts(found), "steps": steps}


def dead_letter(found: SchedulerExecution) -> Record:
    return execution(found) | {"payload": found.payload}


def events(found: Sequence[Event]) -> list[Record]:
    return [row(event) | {"outcomes": its} for event, its in zip(found, receptions.of_events(found), strict=True)]


def files(found: Sequence[WatchedFile]) -> list[Record]:
    return [row(file) | {"outcomes": its} for file, its in zip(found, receptions.of_files(found), strict=True)]


def token(found: ApiToken) -> Record:
    return row(found) | {"user": found.user.get_username(), "state": tokens.state(found)}
