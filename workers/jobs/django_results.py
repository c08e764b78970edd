"""A run of a Django task, and the `TaskResult` that the framework sees of it."""

# Django's classes are generic only to a type checker.
from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from django.tasks import (
    DEFAULT_TASK_BACKEND_ALIAS,
    DEFAULT_TASK_QUEUE_NAME,
    Task,
    TaskResult,
    TaskResultStatus,
    task_backends,
)
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

from schedulers.errors import NotFound
from schedulers.lifecycle.records import Claim
from schedulers.models import Attempt, Scheduler, SchedulerExecution, Worker
from schedulers.models.audit import PYTHON
from schedulers.operations import asking, declarations, runs
from schedulers.operations.own_schedulers import Code
from schedulers.text import parsing
from schedulers.text.json_types import JsonObject
from workers.jobs import calls
from workers.jobs.definition import DJANGO_TASK

P = ParamSpec("P")
R = TypeVar("R")

STATUSES = {
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
    **dict.fromkeys(["failed", "cancelled", "skipped"], TaskResultStatus.FAILED),
}
#: The class of an error that the task did not raise, such as the loss of its process.
NOT_RAISED = "workers.jobs.errors.JobFailed"


class TaskName(NamedTuple):
    """A worker's `task`: "django:shop.tasks.send", and then "@alias" for a backend other than the default."""

    path: str
    alias: str

    @classmethod
    def parse(cls, text: str) -> Self:
        path, _, alias = text.removeprefix(DJANGO_TASK).partition("@")
        return cls(path, alias or DEFAULT_TASK_BACKEND_ALIAS)

    def __str__(self) -> str:
        """The name of its worker and its scheduler."""
        return self.path if self.alias == DEFAULT_TASK_BACKEND_ALIAS else f"{self.path}@{self.alias}"

    def defaults(self) -> JsonObject | None:
        """The options of its backend.

        None if the alias names a backend that is not onbeat's, as in a project's tests.
        """
        return getattr(task_backends[self.alias], "defaults", None)

    def find(self) -> Task[..., object]:
        try:
            found = import_string(self.path)
        except ImportError as error:
            raise InvalidTask(f"The task {self.path} cannot be imported: {error}") from error
        if not isinstance(found, Task) or self.path.startswith("__main__."):
            raise InvalidTask(f"{self.path} is no task that a worker can import. Put @task on it, in a module.")
        return found


def enqueue(task: Task[P, R], alias: str, args: Iterable[object], kwargs: JsonObject) -> TaskResult[P, R]:
    name = TaskName(task.module_path, alias)
    name.find()  # Raises if a Celery worker could not import the task.
    at = task.run_after
    request = {
        "params": normalize_json(calls.as_params(list(args), kwargs)),
        "at": timezone.make_aware(at) if at and timezone.is_naive(at) else at,
        # What the task leaves at Django's default is left to its scheduler.
        "queue": None if task.queue_name == DEFAULT_TASK_QUEUE_NAME else task.queue_name,
        "priority": int(task.priority) or None,
    }
    scheduler = _scheduler(name)
    # The scheduler's params are for its own slots. A call has the arguments that it was given, and no others.
    scheduler.params = None
    with parsing.only_item():
        [execution] = asking.ask(scheduler, [request], by=PYTHON, literal=True)
    return Stored(execution, []).result_of(task, alias)


def _scheduler(name: TaskName) -> Scheduler:
    scheduler = declarations.own_scheduler(Code(str(name), "task", f"{DJANGO_TASK}{name}"))
    assert scheduler.worker
    declarations.store_defaults(scheduler.worker, name.defaults() or {})
    return scheduler


def get(result_id: str) -> TaskResult[..., Any]:
    try:
        execution = runs.get(result_id)
    except NotFound:
        raise TaskResultDoesNotExist(result_id) from None
    workers = Worker.objects.filter(pk=execution.target_id or 0, task__startswith=DJANGO_TASK)
    if execution.kind != Worker.kind or (worker := workers.first()) is None:
        raise TaskResultDoesNotExist(result_id)
    name = TaskName.parse(worker.task)
    return Stored.of(execution).as_result(name.find(), name.alias)


def read_claimed(claim: Claim) -> Stored:
    return Stored.of(runs.get(claim.id))


class Stored(NamedTuple):
    execution: SchedulerExecution
    #: Those that did not succeed.
    attempts: list[Attempt]

    @classmethod
    def of(cls, execution: SchedulerExecution) -> Self:
        """An attempt that has ended since the execution was read is left out, so that the two agree."""
        ended = execution.attempt - (execution.state in ("running", "succeeded"))
        return cls(
            execution, list(execution.past_attempts.filter(number__lte=ended).order_by("number")) if ended else []
        )

    def as_result(self, declared: Task[P, R], alias: str) -> TaskResult[P, R]:
        """With the task as it was enqueued."""
        run, task = self.execution, declared
        asked = run.overrides or {}
        # A run that was asked for in another way may have a queue or a priority that Django refuses.
        with suppress(InvalidTask):
            task = declared.using(
                backend=alias,
                queue_name=asked.get("queue", DEFAULT_TASK_QUEUE_NAME),
                priority=asked.get("priority", 0),
                run_after=None if run.scheduled_for == run.executed_at else run.scheduled_for,
            )
        return self.result_of(task, alias)

    def result_of(self, task: Task[P, R], alias: str) -> TaskResult[P, R]:
        run, call = self.execution, calls.of(self.execution.params)
        errors = [_error(attempt) for attempt in self.attempts if attempt.ending != Attempt.Ending.SNOOZED]
        if run.state in ("cancelled", "skipped") and not (errors and self.attempts[-1].ending == run.state):
            errors.append(
                TaskError(exception_class_path=NOT_RAISED, traceback=run.cancel_reason or run.skip_reason or "")
            )
        last = [run] if run.state in ("running", "succeeded") else []
        tries: list[Attempt | SchedulerExecution] = [*self.attempts, *last]
        result: TaskResult[P, R] = TaskResult(
            task=task,
            id=str(run.pk),
            status=STATUSES.get(run.state, TaskResultStatus.READY),
            enqueued_at=run.executed_at,
            started_at=tries[0].started_at if tries else None,
            last_attempted_at=tries[-1].started_at if tries else None,
            finished_at=run.finished_at,
            args=call.args,
            kwargs=call.kwargs,
            backend=alias,
            errors=errors,
            worker_ids=[attempt.claimed_by or "" for attempt in tries],
        )
        return with_value(result, run.result)


def with_value(result: TaskResult[P, R], value: object) -> TaskResult[P, R]:
    """A result is frozen, and Django's own backends set its value in this way too."""
    object.__setattr__(result, "_return_value", value)
    return result


def _error(attempt: Attempt) -> TaskError:
    if not attempt.traceback:
        path = "builtins.TimeoutError" if attempt.ending == Attempt.Ending.TIMED_OUT else NOT_RAISED
        return TaskError(exception_class_path=path, traceback=attempt.reason)
    name = attempt.reason.partition(":")[0]
    return TaskError(exception_class_path=name if "." in name else f"builtins.{name}", traceback=attempt.traceback)
