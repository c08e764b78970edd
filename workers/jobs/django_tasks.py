"""Functions with Django's `@task` as workers. It needs Django 6, so it is imported only for such a worker."""

# Django's classes are generic only to a type checker.
from __future__ import annotations

import inspect
from dataclasses import replace
from traceback import format_exception
from typing import cast

from django.core.exceptions import ImproperlyConfigured
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus, signals
from django.tasks.base import TaskError
from django.utils.json import normalize_json

from schedulers.errors import invalid
from schedulers.lifecycle.records import NO_EXECUTION
from schedulers.models import Worker
from schedulers.process import clock
from schedulers.text.json_types import JsonObject
from workers.jobs import coroutines, django_results, interruption, results
from workers.jobs.errors import JobFailed, PermanentError, Snooze, class_and_message
from workers.jobs.host import Host
from workers.jobs.job import Job


def defaults(name: str) -> JsonObject | None:
    try:
        return django_results.TaskName.parse(name).defaults()
    except ImproperlyConfigured as error:
        raise invalid("task", str(error)) from None


def check_params(worker: Worker, name: str, params: str, *, complete: bool) -> None:
    """As with Django's own backends, arguments that do not fit the function fail its run."""


def run(worker: Worker, name: str, job: Job[object]) -> object:
    if job.id == NO_EXECUTION:
        raise JobFailed("A Django task needs a run for its result, so it cannot be always on.")
    named = django_results.TaskName.parse(name)
    result = cast(Host, job.output).call(django_results.read_claimed).as_result(named.find(), named.alias)
    sender = type(result.task.get_backend())
    signals.task_started.send_robust(sender, task_result=result)
    try:
        value = normalize_json(_call(result.task, result, job))
        # What cannot be stored is a failure, and the signal must say so.
        results.encode(value)
    except Snooze:
        raise
    except BaseException as error:
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        errors = [*result.errors, TaskError(exception_class_path=path, traceback="".join(format_exception(error)))]
        failed = replace(result, status=TaskResultStatus.FAILED, finished_at=clock.now(), errors=errors)
        # Sent while the error is being handled, where Django's own receiver looks for it.
        signals.task_finished.send_robust(sender, task_result=failed)
        # The reason starts with the error's class, from where a result reads it back.
        raise JobFailed(class_and_message(error), permanent=isinstance(error, PermanentError), error=error) from None
    done = replace(result, status=TaskResultStatus.SUCCESSFUL, finished_at=clock.now())
    signals.task_finished.send_robust(sender, task_result=django_results.with_value(done, value))
    return value


class Stopped(JobFailed):
    def __init__(self) -> None:
        super().__init__("The job was told to stop.")


def _call(task: Task[..., object], result: TaskResult[..., object], job: Job[object]) -> object:
    args = [TaskContext(task_result=result), *result.args] if task.takes_context else result.args
    if inspect.iscoroutinefunction(task.func):
        return coroutines.complete(task.acall(*args, **result.kwargs), job.cancelled)
    with interruption.raising(Stopped, job.cancelled):
        return task.call(*args, **result.kwargs)
