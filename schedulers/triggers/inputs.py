"""What has happened, and the causes that runs are told of."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter

from schedulers.models import Event, Scheduler, SchedulerExecution, Trigger
from schedulers.models.columns import json_text
from schedulers.text.json_types import JsonObject
from schedulers.triggers import matching
from schedulers.triggers.types import TYPES, Cause

SCHEDULED_CAUSES = ("cron", "catch-up", "backfill")

#: The causes, as JSON, of the run that this code is part of. The events that it sends count towards the depth limit.
running_inputs: ContextVar[str | None] = ContextVar("running_inputs", default=None)


class ChainStart(NamedTuple):
    """What began a chain of runs. It decides the period to which every run of the chain belongs."""

    at: datetime
    #: A slot, rather than a file or an event.
    scheduled: bool


class Slot(NamedTuple):
    """The slot of the run that began a chain. Every run of the chain has it too."""

    at: datetime
    #: The nearest zone that a scheduler of the chain names.
    zone: str | None = None
    #: It is a slot of a schedule, and not the time of a request, a file or an event.
    scheduled: bool = False


@dataclass(frozen=True)
class TriggerInput:
    #: The execution key of the runs that it starts, so that it starts each once.
    key: str
    topics: Sequence[str]
    causes: Sequence[Cause]
    at: datetime
    #: None for a chain that began with a manual or backfill run.
    origin: ChainStart | None
    #: How many runs led to it.
    depth: int = 0
    #: An execution's id. If set, the input counts only once for that execution, however often it is retried.
    once_for: int | None = None
    #: Only what comes from a run has one.
    slot: Slot | None = None

    @cached_property
    def texts(self) -> list[str]:
        """The causes as JSON, made once for all dependents."""
        return [json_text(cause) for cause in self.causes]

    def meets(self, trigger: Trigger) -> bool:
        if trigger.topic not in self.topics:
            return False
        return matching.matches(trigger.entry.get("match"), self.causes[0].get(TYPES[trigger.entry["type"]].matched))

    @classmethod
    def from_json(cls, stored: JsonObject) -> Self:
        return _adapter().validate_python(stored)

    def as_json(self) -> JsonObject:
        return _adapter().dump_python(self, mode="json")


@cache
def _adapter() -> TypeAdapter[Any]:
    return TypeAdapter(TriggerInput)


def of_run(
    execution: SchedulerExecution, scheduler: Scheduler, key: str, topics: list[str], details: Cause, now: datetime
) -> TriggerInput:
    origin, depth = _origin(execution), depth_after(execution.inputs)
    scheduled = execution.cause in SCHEDULED_CAUSES or any(c.get("on_schedule") for c in execution.inputs or ())
    slot = Slot(execution.scheduled_for, scheduler.timezone or execution.timezone, scheduled)
    cause = {
        **details,
        "at": now.isoformat(),
        "scheduler_id": scheduler.pk,
        "scheduler": str(scheduler),
        "execution_id": execution.pk,
        "scheduled_for": execution.scheduled_for.isoformat(),
        "on_schedule": scheduled,
        "depth": depth,
        "origin": origin and {"at": origin.at.isoformat(), "scheduled": origin.scheduled},
        **({"trace": execution.trace} if execution.trace else {}),
    }
    # A run that has succeeded is never retried, so only other endings can be reported twice.
    once_for = None if details.get("state") == "succeeded" else execution.pk
    return TriggerInput(key, topics, [cause], now, origin, depth, once_for, slot)


def cause_of(event: Event) -> Cause:
    at = event.received_at.isoformat()
    return {"type": "event", "at": at, "event_id": event.pk, "name": event.name, "payload": event.payload}


def depth_after(causes: Sequence[Cause] | None) -> int:
    """The depth of whatever a run with these causes sets off."""
    return 1 + max((cause.get("depth", 0) for cause in causes or ()), default=0)


def _origin(execution: SchedulerExecution) -> ChainStart | None:
    if execution.cause in ("manual", "backfill", "rerun"):
        return None
    if not execution.inputs:
        return ChainStart(execution.scheduled_for, scheduled=True)
    origins = [
        cause.get("origin", {"at": cause["at"], "scheduled": cause["type"] == "time"}) for cause in execution.inputs
    ]
    return max((ChainStart(datetime.fromisoformat(o["at"]), o["scheduled"]) for o in origins if o), default=None)
