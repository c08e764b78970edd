"""The fields of a scheduler, as every interface names them."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field, StrictBool

from schedulers.text.json_types import JsonObject
from schedulers.text.parsing import QUEUE_NAME, Count, Duration, Fields, Id, Name, Seconds, Text, Time
from schedulers.timing import rates

# `@handler` checks its options with these fields, perhaps before Django's models are ready.
if TYPE_CHECKING:
    from schedulers.models import Scheduler

QueueName = Annotated[str, Field(pattern=QUEUE_NAME, max_length=100)]
Priority = Annotated[int, Field(ge=-1_000_000, le=1_000_000)]
Rate = Annotated[Text, AfterValidator(lambda text: str(rates.parse(text)))]


class SchedulerFields(Fields):
    name: Name | None = Field(None, description="Optional and unique. Commands accept it in place of the id.")
    description: Annotated[Text, Field(max_length=10_000)] = ""
    app: Annotated[Text, Field(max_length=100)] = ""
    stage: Literal["production", "development"] = "production"
    status: bool = Field(True, description="False pauses it. Runs already made go on.")

    report_id: Id | None = None
    worker_id: Id | None = None
    reminder_id: Id | None = None
    params: JsonObject | None = Field(None, description="Given to each run. An update replaces it whole.")
    steps: list[Name] | None = Field(None, description="Run only these of the worker's steps.")

    schedule: Text | None = Field(None, description="A cron expression.", examples=["0 8 * * *"])
    every: JsonObject | None = Field(None, description="A simple form, in place of `schedule`.")
    date_time: Time | None = Field(None, description="Run once at this time.")
    timezone: Annotated[Text, Field(max_length=64)] | None = Field(None, description="An IANA name.")
    stay_alive: bool = Field(False, description="Keep one copy of the worker running at all times.")
    start_at: Time | None = None
    end_at: Time | None = None
    paused_until: Time | None = None
    max_runs: Annotated[Count, Field(ge=1)] | None = None
    jitter: Seconds = Field(0, description="Each slot starts a stable offset within this many seconds late.")
    calendar_id: Id | None = None
    closed_day: Literal["skip", "next", "previous"] = "skip"
    missed: Literal["latest", "all", "skip"] = "latest"

    triggers: list[JsonObject] | None = None
    trigger_mode: Literal["and", "or"] = "and"
    valid_for: Duration | None = Field(None, description="Seconds for which a met condition stays met.")
    once_per_period: bool = False

    overlap: Literal["skip", "queue", "allow", "replace"] = "skip"
    queue: QueueName = "default"
    priority: Priority = Field(0, description="Higher runs first.")
    concurrency_limit_id: Id | None = None
    key: Name | None = Field(None, description="The param whose value groups runs. Groups take turns.")
    concurrency: Annotated[Count, Field(ge=1)] | None = Field(
        None, description="At most this many runs at once, for each key."
    )
    rate: Rate | None = Field(
        None, description="At most this many starts, for each key. Units: s, m, h or d.", examples=["10/s"]
    )
    unique: StrictBool | Annotated[list[Name], Field(min_length=1, max_length=100)] | None = Field(
        None, description="A request returns the unstarted run that has the same params, or the same of these."
    )
    debounce: Duration | None = Field(
        None, description="As `unique`, and each request puts the start off by this long."
    )
    expires: Duration | None = Field(
        None, description="A run that has not started this long after it was due is skipped."
    )
    max_retries: Count | None = Field(None, description="The handler's, or 3.")
    retry_delay: Seconds | None = Field(None, description="Seconds before the first retry: the handler's, or 30.")
    retry_backoff: Annotated[float, Field(ge=1, le=1000)] | None = Field(None, description="The handler's, or 2.")
    retry_cap: Seconds | None = Field(None, description="The longest delay.")
    retry_jitter: Annotated[float, Field(ge=0, le=1)] | None = None
    timeout: Duration | None = None
    stuck_after: Duration | None = None

    user_id_created: int | Text | None = None


class HandlerFields(SchedulerFields):
    limit: Annotated[Name, Field(max_length=100)] | None = None
    per_process: Annotated[Count, Field(ge=1, le=100_000)] | None = None


class RunFields(Fields):
    params: JsonObject | None = Field(None, description="Its top-level keys replace the scheduler's.")
    replace_params: bool = Field(False, description="Run with `params` alone, and none of the scheduler's.")
    at: Time | None = Field(None, description="When to start. The default is now.")
    idempotency_key: Name | None = Field(None, description="A second request with the same key makes no second run.")
    queue: QueueName | None = Field(None, description="In place of the scheduler's.")
    priority: Priority | None = Field(None, description="In place of the scheduler's.")
    expires: Duration | None = Field(None, description="In place of the scheduler's.")


#: The model's attribute for each field that it stores.
ATTRIBUTES = {name: "created_by_id" if name == "user_id_created" else name for name in SchedulerFields.model_fields}


def values_of(scheduler: "Scheduler") -> dict[str, object]:
    """The stored fields, under the names that `schedules.create` takes."""
    return {field: getattr(scheduler, attribute) for field, attribute in ATTRIBUTES.items()}
