"""A Celery task's own retries. Each becomes an attempt of the same run, in place of a new message."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from types import CodeType
from typing import Any, NamedTuple, cast

from celery import Task
from celery.exceptions import Retry
from celery.utils.time import maybe_iso8601, maybe_make_aware, maybe_timedelta
from django.core.exceptions import ValidationError
from kombu.utils import json as kombu_json

from schedulers.errors import error_message
from schedulers.lifecycle.options import RETRY_OPTIONS, RetryPolicy
from schedulers.lifecycle.records import NO_EXECUTION, Claim
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.planning import params
from schedulers.process import clock
from workers.jobs import calls
from workers.jobs.errors import JobFailed, reason_for
from workers.jobs.host import Host
from workers.jobs.job import Job

# A run keeps these for all its attempts, so a retry cannot change them.
FIXED_OPTIONS = (
    *("queue", "exchange", "routing_key", "priority", "headers"),
    *("expires", "time_limit", "soft_time_limit", "link", "link_error"),
)


@cache
def has_own_rules(task: Task) -> bool:
    """Whether it has `autoretry_for`, or its code names `retry`. That includes its decorators and nearby helpers."""
    if getattr(task, "autoretry_for", ()):
        return True
    unread, read = [task.run, task.__call__, task.on_failure], set()
    while unread:
        function = getattr(found := unread.pop(), "__func__", found)
        if not inspect.isfunction(function) or function in read:
            continue
        read.add(function)
        if "retry" in (names := set(_names(function.__code__))):
            return True
        named = [function.__globals__.get(name) or inspect.getattr_static(task, name, None) for name in names]
        unread += [helper for helper in named if inspect.isfunction(helper) and _is_near(helper, task)]
        # A decorator holds the function that it wraps in a cell.
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                unread.append(cell.cell_contents)
        unread.append(getattr(function, "__wrapped__", None))
    return False


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _is_near(helper: object, task: Task) -> bool:
    """A library's `retry` is its own business, so only the package of the task is read."""
    return str(helper.__module__).partition(".")[0] == task.__module__.partition(".")[0]


def expires(task: Task) -> float | None:
    """The task's own `expires` in seconds, unless it is a date."""
    life = maybe_timedelta(task.expires)
    return life.total_seconds() if life and isinstance(life, timedelta) else None


class Stored(NamedTuple):
    #: The scheduler's own retry options and `expires`, each None unless somebody has set it.
    options: dict[str, object]
    #: When the run was first due, in seconds since 1970.
    due: float


def read_stored(claim: Claim) -> Stored:
    options = Scheduler.objects.filter(pk=claim.scheduler_id).values(*RETRY_OPTIONS, "expires").first()
    made = SchedulerExecution.objects.values_list("executed_at", flat=True).get(pk=claim.id)
    return Stored(dict(options or {}), max(made.timestamp(), claim.slot))


class Retries:
    """Notes the retry that a task asks for during one attempt."""

    def __init__(self, task: Task, job: Job[object], call: calls.Call, *, is_step: bool) -> None:
        self.task, self.job, self.is_step = task, job, is_step
        self.asked: Retry | None = None
        self._params = kombu_json.dumps(calls.as_params(call.args, call.kwargs))
        self._stored = Stored({}, job.claim.slot)
        self._unusable: list[str] = []

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Celery has no hook for this. Its own `retry` still counts the retries and works out the arguments."""
        celerys = Task.retry

        def retry(task: Task, *args: Any, **options: Any) -> Retry:
            if task.request.is_eager or task.request.called_directly:
                return celerys(task, *args, **options)
            given = inspect.signature(celerys).bind(task, *args, **options)
            if self.job.id != NO_EXECUTION:
                # The Celery worker makes the query, since the task may be retrying for a broken connection.
                self._stored = cast(Host, self.job.output).call(read_stored)
            if (most := self._stored.options.get("max_retries")) is not None:
                given.arguments["max_retries"] = most
            throw, given.arguments["throw"] = given.arguments.get("throw", True), False
            # An eager request sends no message.
            task.request.is_eager = True
            try:
                self.asked = asked = celerys(*given.args, **given.kwargs)
            finally:
                task.request.is_eager = False
            self._unusable = [name for name in FIXED_OPTIONS if options.get(name) is not None]
            if throw:
                raise asked
            return asked

        Task.retry = retry
        try:
            yield
        finally:
            Task.retry = celerys
            # Celery leaves a retry's `max_retries` on the task, where it would bind the next run in this process.
            vars(self.task).pop("override_max_retries", None)

    def failure(self, asked: Retry) -> JobFailed:
        """The error that ends the attempt, and has the run retried as the task asked."""
        error = asked.exc if isinstance(asked.exc, BaseException) else None
        try:
            if self._unusable:
                raise ValidationError(f"A retry cannot set {' or '.join(self._unusable)}.")
            delay, new_params = self._delay(asked), self._new_params(asked)
        except ValidationError as refusal:
            reason = f"The task asked for a retry that cannot be made. {error_message(refusal)}"
            return JobFailed(reason, permanent=True, error=error)
        reason = reason_for(error) if error else "The task asked to be retried."
        return JobFailed(reason, retry_in=delay, retry_params=new_params, error=error, expected=error is None)

    def _delay(self, asked: Retry) -> float:
        app, (options, due) = self.task.app, self._stored
        if eta := asked.sig.options.get("eta"):
            seconds = (maybe_make_aware(maybe_iso8601(eta), app.timezone) - app.now()).total_seconds()
        else:
            seconds = float(asked.sig.options.get("countdown") or 0)
        policy = RetryPolicy.chosen(options, {"retry_delay": seconds, "retry_backoff": 1})
        delay = policy.delay(self.job.claim.retry_count + 1)
        if not options.get("expires") and (life := expires(self.task)) and clock.timestamp() + delay > due + life:
            raise ValidationError(f"The task expires {life:g} s after it was due, and the retry would start later.")
        return delay

    def _new_params(self, asked: Retry) -> str | None:
        """They are encoded as Celery's messages are, so a date, a UUID or a decimal keeps its type."""
        try:
            text = kombu_json.dumps(calls.as_params(asked.sig.args, asked.sig.kwargs))
        except (TypeError, ValueError) as error:
            raise ValidationError(f"Its arguments cannot be stored as JSON: {error}.") from None
        if text == self._params:
            return None
        if self.is_step:
            raise ValidationError("A step cannot change its arguments, since all steps share the run's params.")
        return params.check_shape(kombu_json.loads(text, object_hook=None))
