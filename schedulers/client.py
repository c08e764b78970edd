"""Schedulers and runs from Python. A scheduler is given as itself, its id, its name or the handler it is named after.

Bad input raises Django's `ValidationError`, keyed by field. Every call is part of the caller's transaction, if any.
"""

from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Never, TypedDict, TypeVar, Unpack, cast, overload

from django.utils.functional import SimpleLazyObject

from schedulers import db
from schedulers.errors import Conflict, invalid
from schedulers.operations import declared
from schedulers.operations.handlers import Named
from schedulers.process import clock
from schedulers.text import parsing

if TYPE_CHECKING:
    from schedulers import stats as statistics
    from schedulers.lifecycle import waiting
    from schedulers.models import Event, Scheduler, SchedulerExecution, audit
    from schedulers.operations import asking, declarations, reruns, runs, schedules
    from schedulers.operations.schedules import Reference
    from schedulers.pipelines import approvals
    from schedulers.triggers import events
else:

    def _later(module):
        """Import a module on first use, so that the client can be imported before Django is set up."""
        return SimpleLazyObject(partial(import_module, f"schedulers.{module}"))

    declarations, runs, schedules = (_later(f"operations.{name}") for name in ("declarations", "runs", "schedules"))
    asking, reruns, audit = _later("operations.asking"), _later("operations.reruns"), _later("models.audit")
    approvals = _later("pipelines.approvals")
    events, statistics, waiting = _later("triggers.events"), _later("stats"), _later("lifecycle.waiting")

P = TypeVar("P")
When = datetime | timedelta | str


class Overrides(TypedDict, total=False):
    """What a request may give in place of its scheduler's."""

    queue: str | None
    priority: int | None
    expires: float | timedelta | None


class RunFailed(Exception):
    """The run that was waited for failed for good, was cancelled or was skipped."""

    def __init__(self, execution: "SchedulerExecution") -> None:
        reasons = {"cancelled": execution.cancel_reason, "skipped": execution.skip_reason}
        super().__init__(f"{execution} {execution.state}: {reasons.get(execution.state, execution.failed_reason)}")
        self.execution = execution


@overload
def create_schedule(name: str, *, handler: Named[P], payload: P | None = None, **fields: object) -> "Scheduler": ...
@overload
def create_schedule(
    name: str, *, handler: str | None = None, payload: object = None, **fields: object
) -> "Scheduler": ...
def create_schedule(name: str, **fields: object) -> "Scheduler":
    """Create the scheduler, or set the given fields on the one that has this name, so it is safe to repeat.

    It takes a scheduler's fields, and `handler`, `cron`, `enabled` and `payload`. With no target given, it runs the
    handler of the same name. While Django is still loading, this returns a placeholder, and beat stores it later.
    """
    if declared.too_early():
        return cast("Scheduler", declared.add(name, fields))
    return declarations.declare(name, fields)


def update_schedule(schedule: "Reference | Named[Never]", **fields: object) -> "Scheduler":
    """Change the given fields, which are those of `create_schedule`."""
    return declarations.change(schedule, fields)


def delete_schedule(schedule: "Reference | Named[Never]") -> None:
    """Its waiting runs are cancelled, and its history stays."""
    schedules.delete(get_schedule(schedule))


def get_schedule(schedule: "Reference | Named[Never]") -> "Scheduler":
    return declarations.get(schedule)


def list_schedules(*, enabled: bool | None = None, app: str | None = None) -> list["Scheduler"]:
    return declarations.listing(enabled, app)


@overload
def trigger(
    schedule: Named[P],
    payload: P | None = None,
    *,
    at: When | None = None,
    idempotency_key: str | None = None,
    **overrides: Unpack[Overrides],
) -> "SchedulerExecution": ...
@overload
def trigger(
    schedule: "Reference",
    payload: object = None,
    *,
    at: When | None = None,
    idempotency_key: str | None = None,
    **overrides: Unpack[Overrides],
) -> "SchedulerExecution": ...
def trigger(
    schedule: "Reference | Named[Never]",
    payload: object = None,
    *,
    at: When | None = None,
    idempotency_key: str | None = None,
    **overrides: Unpack[Overrides],
) -> "SchedulerExecution":
    """Ask for one run, now or at a time. The payload's top-level keys replace those of the scheduler's params.

    A handler that has no scheduler gets one under its own name, whose runs may overlap.
    """
    request = {**_shared(at, overrides), "params": declarations.as_params(payload), "idempotency_key": idempotency_key}
    if (known := declarations.last_run(schedule)) and (made := asking.ask_again(known, request)):
        return made
    with parsing.only_item():
        return asking.ask(declarations.to_run(schedule), [request], by=audit.PYTHON, literal=True)[0]


@overload
def schedule_job(
    schedule: Named[P],
    at: When,
    payload: P | None = None,
    *,
    idempotency_key: str | None = None,
    **overrides: Unpack[Overrides],
) -> "SchedulerExecution": ...
@overload
def schedule_job(
    schedule: "Reference",
    at: When,
    payload: object = None,
    *,
    idempotency_key: str | None = None,
    **overrides: Unpack[Overrides],
) -> "SchedulerExecution": ...
def schedule_job(
    schedule: "Reference | Named[P]",
    at: When,
    payload: P | None = None,
    *,
    idempotency_key: str | None = None,
    **overrides: Unpack[Overrides],
) -> "SchedulerExecution":
    """Ask for one run at a time, or after a `timedelta`."""
    return trigger(schedule, payload, at=at, idempotency_key=idempotency_key, **overrides)


@overload
def trigger_many(
    schedule: Named[P],
    payloads: Iterable[P],
    *,
    at: When | None = None,
    idempotency_keys: Iterable[str] | None = None,
    **overrides: Unpack[Overrides],
) -> list["SchedulerExecution"]: ...
@overload
def trigger_many(
    schedule: "Reference",
    payloads: Iterable[object],
    *,
    at: When | None = None,
    idempotency_keys: Iterable[str] | None = None,
    **overrides: Unpack[Overrides],
) -> list["SchedulerExecution"]: ...
def trigger_many(
    schedule: "Reference | Named[Never]",
    payloads: Iterable[object],
    *,
    at: When | None = None,
    idempotency_keys: Iterable[str] | None = None,
    **overrides: Unpack[Overrides],
) -> list["SchedulerExecution"]:
    """One run for each payload, all or nothing, in one transaction."""
    shared = _shared(at, overrides)
    requests = [{**shared, "params": declarations.as_params(payload)} for payload in declarations.bounded(payloads)]
    if idempotency_keys is not None:
        keys = declarations.bounded(idempotency_keys)
        if len(keys) != len(requests):
            raise invalid("idempotency_keys", "Give one key for each payload.")
        requests = [{**request, "idempotency_key": key} for request, key in zip(requests, keys, strict=True)]
    return asking.ask(declarations.to_run(schedule), requests, by=audit.PYTHON, literal=True)


def send_event(name: str, payload: object = None, *, idempotency_key: str | None = None) -> "Event":
    """Meet the `event` conditions of this name. A repeated key counts once, and gives the first event."""
    return events.send({"name": name, "payload": payload, "idempotency_key": idempotency_key})


def wait(execution: "SchedulerExecution | int", timeout: float | None = None) -> Any:
    """The run's result, once it has ended. Raises `RunFailed`, or `TimeoutError` after `timeout` seconds."""
    if db.in_transaction():
        raise Conflict(waiting.IN_TRANSACTION)
    [found] = deque(waiting.until_finished(_id(execution), timeout), maxlen=1)
    if found.state != "succeeded":
        raise RunFailed(found)
    return found.result


def get_execution(execution: "SchedulerExecution | int") -> "SchedulerExecution":
    """As it stands now."""
    return runs.get(_id(execution))


def cancel(execution: "SchedulerExecution | int") -> "SchedulerExecution":
    return runs.cancel(_id(execution))


def retry(execution: "SchedulerExecution | int") -> "SchedulerExecution":
    """Give a failed run a new round of attempts."""
    return runs.retry(_id(execution))


def rerun(execution: "SchedulerExecution | int", *, from_step: str | None = None) -> "SchedulerExecution":
    """A new run of a finished one, for the same slot. With `from_step`, the steps before that keep their results."""
    return reruns.rerun(_id(execution), from_step)


def approve(execution: "SchedulerExecution | int", comment: str = "", *, step: str | None = None) -> None:
    """Give the approval that a run waits for. `step` says which, if it waits for several."""
    approvals.decide(_id(execution), True, {"comment": comment, "step": step})


def reject(execution: "SchedulerExecution | int", comment: str = "", *, step: str | None = None) -> None:
    approvals.decide(_id(execution), False, {"comment": comment, "step": step})


def stats(schedule: "Reference | Named[Never]") -> "statistics.SchedulerStats":
    return statistics.scheduler_stats(get_schedule(schedule))


def metrics() -> "statistics.Overall":
    return statistics.overall()


def _id(execution: "SchedulerExecution | int") -> int:
    return execution if isinstance(execution, int) else execution.pk


def _shared(at: When | None, overrides: Overrides) -> dict[str, object]:
    if isinstance(at, timedelta):
        # Past a thousand years, the sum could overflow a datetime.
        at = clock.now() + at if abs(at.days) < 365_000 else datetime.max.replace(tzinfo=UTC)
    seconds = {
        name: value.total_seconds() if isinstance(value, timedelta) else value for name, value in overrides.items()
    }
    return {"at": at, **seconds}
