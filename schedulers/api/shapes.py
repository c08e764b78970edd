"""The types of what `operations.records` returns, for the OpenAPI schema."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from schedulers import models
from schedulers.api import columns
from schedulers.operations import records
from schedulers.operations.fields import ATTRIBUTES, SchedulerFields


class Shape(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Attempt(Shape):
    number: int
    ending: str = Field(examples=["succeeded"])
    claimed_by: str | None
    started_at: datetime
    finished_at: datetime | None
    reason: str
    traceback: str


class Count(Shape):
    count: int


def _scheduler() -> Any:
    """The columns' own types, since plain SQL may store what the API would refuse."""
    stored = columns.shown(models.Scheduler).model_fields
    fields: dict[str, Any] = {"id": (int, ...)}
    for name, field in SchedulerFields.model_fields.items():
        kind = stored[ATTRIBUTES[name]].annotation if name in ATTRIBUTES else field.annotation
        fields[name] = (kind, Field(description=field.description, examples=field.examples))
    fields |= {name: (stored[name].annotation, ...) for name in records.SCHEDULER_READ_ONLY}
    return create_model("Scheduler", __base__=Shape, **fields)


Scheduler: Any = _scheduler()
Execution: Any = columns.shown(models.SchedulerExecution, "Execution", duration=float | None)
ExecutionInFull: Any = create_model("ExecutionInFull", __base__=Execution, attempts=(list[Attempt], ...))
DeadLetter: Any = create_model("DeadLetter", __base__=Execution, payload=(dict[str, Any], ...))
