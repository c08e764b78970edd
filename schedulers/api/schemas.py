"""The types of what `operations.records` returns, for the OpenAPI schema."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from schedulers import models
from schedulers.operations import model_fields, records
from schedulers.operations.fields import ATTRIBUTES, SchedulerFields
from schedulers.planning import status
from schedulers.triggers.receptions import TriggerOutcome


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


# A schema takes its name from its class, and generated clients know this one as Outcome.
@dataclass(frozen=True)
class Outcome(TriggerOutcome):
    __doc__ = TriggerOutcome.__doc__


def _scheduler(example: models.Scheduler) -> Any:
    """The columns' own types, since plain SQL may store what the API would refuse."""
    stored = model_fields.shown(models.Scheduler).model_fields
    fields: dict[str, Any] = {"id": (int, ...)}
    for name, field in SchedulerFields.model_fields.items():
        fields[name] = (stored[ATTRIBUTES[name]].annotation, Field(description=field.description))
    fields |= {name: (stored[name].annotation, ...) for name in records.SCHEDULER_READ_ONLY if name in stored}
    fields["state"] = (status.Status, ...)
    return create_model(
        "Scheduler", __config__=model_fields.with_example(records.schedulers([example], _SLOT)[0]), **fields
    )


def _execution(name: str, **more: tuple[object, object]) -> type[BaseModel]:
    """`more` has the type and an example of each further field."""
    example = records.execution(_FAILURE) | {field: value for field, (_, value) in more.items()}
    types = {field: kind for field, (kind, _) in more.items()}
    return model_fields.shown(models.SchedulerExecution, name, example, duration=float | None, **types)


_SLOT = datetime(2030, 1, 7, 8, tzinfo=UTC)
_ENDING = {"started_at": _SLOT, "finished_at": _SLOT + timedelta(seconds=2), "claimed_by": "app2-5120"}
_FAILURE = models.SchedulerExecution(
    **dict.fromkeys(["id", "scheduler_id", "target_id", "attempt"], 1),
    **dict.fromkeys(["scheduled_for", "executed_at", "due_at"], _SLOT),
    **_ENDING,
    execution_key="cron-2030-1-7-8-0",
    cause="cron",
    kind="worker",
    queue="default",
    container_id="app1-4096",
    state="failed",
    failed_reason="The account is closed.",
)
_ATTEMPT = {"number": 1, "ending": "failed", **_ENDING, "reason": _FAILURE.failed_reason, "traceback": ""}

Step: Any = model_fields.shown(models.Step, duration=float | None, children=dict[str, int] | None)
Scheduler = _scheduler(
    # With a zone of its own, because finding the default zone needs the database, and this runs on import.
    models.Scheduler(
        id=1, worker=models.Worker(id=1), schedule="0 8 * * *", timezone="UTC", next_run_at=_SLOT, created_at=_SLOT
    )
)
Execution = _execution("Execution")
ExecutionInFull = _execution("ExecutionInFull", attempts=(list[Attempt], [_ATTEMPT]), steps=(list[Step], []))
DeadLetter = _execution("DeadLetter", payload=(dict[str, Any], _FAILURE.payload))
