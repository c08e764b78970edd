"""A backend for Django's tasks framework. `@task` makes one as its module is imported, maybe before the models are."""

# Django's classes are generic only to a type checker.
from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, ParamSpec, TypeVar

from django.core.checks import CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.tasks import Task, TaskResult
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask
from django.tasks.signals import task_enqueued

from schedulers.errors import error_message
from schedulers.operations.fields import SchedulerFields
from schedulers.text import parsing

P = ParamSpec("P")
R = TypeVar("R")

OPTIONS = (
    *("max_retries", "retry_delay", "retry_backoff", "retry_cap", "retry_jitter"),
    *("timeout", "concurrency", "rate", "expires"),
)


class TaskBackend(BaseTaskBackend):
    """Each task function gets a worker and a scheduler, and each call of `enqueue` is one run of it."""

    supports_async_task = supports_defer = supports_get_result = supports_priority = True

    @cached_property
    def defaults(self) -> dict[str, object]:
        """The options of its tasks' workers. No retries by default, since a Django task may be unsafe to repeat."""
        where = f"TASKS[{self.alias!r}]['OPTIONS']"
        if unknown := [name for name in self.options if name not in OPTIONS]:
            raise ImproperlyConfigured(f"{where} has no option {unknown[0]}. There are {', '.join(OPTIONS)}.")
        try:
            return {"max_retries": 0} | parsing.parse(SchedulerFields, self.options).given()
        except ValidationError as error:
            raise ImproperlyConfigured(f"{where} has a bad option. {error_message(error)}") from None

    def check(self, **kwargs: Any) -> Iterator[CheckMessage]:  # type: ignore[override]
        try:
            self.defaults  # noqa: B018
        except ImproperlyConfigured as error:
            yield Error(str(error), id="onbeat.E013")

    def validate_task(self, task: Task[..., Any]) -> None:
        super().validate_task(task)
        if not re.fullmatch(parsing.QUEUE_NAME, task.queue_name) or len(task.queue_name) > 100:
            raise InvalidTask(f"A queue's name has up to 100 letters, digits, _, . and -, unlike {task.queue_name!r}.")

    def enqueue(self, task: Task[P, R], args: Iterable[Any], kwargs: dict[str, Any]) -> TaskResult[P, R]:
        from workers.jobs import django_results

        self.validate_task(task)
        result = django_results.enqueue(task, self.alias, args, kwargs)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        from workers.jobs import django_results

        return django_results.get(result_id)
