"""Existing Celery tasks as workers. A task runs in the job's own process, with its hooks and signals."""

import inspect
import json
import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, partial

from celery import Task, current_app, states
from celery.app import trace
from celery.app.routes import Router
from celery.exceptions import Reject, Retry, SoftTimeLimitExceeded
from celery.utils import time as celery_time
from django.conf import settings
from kombu import Queue
from kombu.utils import json as kombu_json

from schedulers.errors import invalid
from schedulers.lifecycle.records import NO_EXECUTION
from schedulers.models import Worker
from schedulers.process.log import container_id
from schedulers.text.json_types import JsonObject
from schedulers.timing import rates
from workers.jobs import calls, celery_retries, celery_time_limits, interruption, results
from workers.jobs.errors import JobFailed, Snooze, reason_for
from workers.jobs.job import Job


@cache
def load() -> None:
    """Import the modules that the Celery app finds its tasks in."""
    # Celery sets Django up again for this. Configuring logging again would drop the handler of a job's log.
    configure, settings.LOGGING_CONFIG = settings.LOGGING_CONFIG, None
    try:
        current_app.loader.import_default_modules()
    finally:
        settings.LOGGING_CONFIG = configure


def defaults(name: str) -> JsonObject | None:
    """The task's own options, under a scheduler's names for them. Nothing, if this process lacks the task."""
    if (task := current_app.tasks.get(name)) is None:
        return None
    found = {"timeout": celery_time_limits.timeout(task), "rate": _rate(task), "expires": celery_retries.expires(task)}
    if celery_retries.has_own_rules(task):
        # `max_retries` then applies only to attempts that were lost or killed. Celery repeats those only under
        # `acks_late`.
        found |= {"decides_retries": True, "max_retries": None if task.acks_late else 0}
    return {option: value for option, value in found.items() if value is not None}


def _rate(task: Task) -> str | None:
    """The task's `rate_limit` as a rate.

    Celery spaces starts evenly, so this takes the shortest period whose rate is no faster, and at most a tenth slower.
    """
    try:
        per_second = celery_time.rate(task.rate_limit)
    except (KeyError, ValueError):
        raise invalid("task", f"Celery cannot read the rate_limit of {task.name}, {task.rate_limit!r}.") from None
    if task.app.conf.worker_disable_rate_limits or per_second <= 0:
        return None
    period = max(1, math.ceil(round(1 / per_second, 6)))
    while (starts := math.floor(round(per_second * period, 6))) < 0.9 * per_second * period:
        period += 1
    return str(rates.Rate(min(starts, rates.MOST_STARTS), min(period, rates.LONGEST_PERIOD)))


def queue_of(
    task: Task,
    given: str | Queue | None = None,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
) -> str:
    """The queue that the project routes a call to. Celery's default queue is onbeat's `default`."""
    app = task.app
    # Celery's own method, since the standalone service's router renames the queues.
    route = partial(Router.route, app.amqp.router, {}, task.name, args, kwargs, task)
    queue = given or getattr(task, "queue", None) or route().get("queue")
    name = getattr(queue, "name", queue)
    return "default" if name in (None, app.conf.task_default_queue) else str(name)


def check_params(worker: Worker, name: str, params: str, *, complete: bool) -> None:
    if task := current_app.tasks.get(name):
        call, signature = _call(worker, task, json.loads(params)), inspect.signature(task.run)
        try:
            (signature.bind if complete else signature.bind_partial)(*call.args, **call.kwargs)
        except TypeError as error:
            raise invalid("params", f"The task {name} cannot be called with these: {error}.") from None


def _call(worker: Worker, task: Task, params: JsonObject) -> calls.Call:
    """A worker's steps share its params, so a task among them gets only those that it takes."""
    call = calls.of(params)
    if not worker.steps:
        return call
    taken = inspect.signature(task.run).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
    return call._replace(kwargs={key: value for key, value in call.kwargs.items() if takes_any or key in taken})


def run(worker: Worker, name: str, job: Job[object]) -> object:
    if name not in current_app.tasks:
        load()
    if (task := current_app.tasks.get(name)) is None:
        raise JobFailed(f"This Celery worker has no task named {name!r}; is its module in ONBEAT_MODULES?")
    date = celery_time.maybe_iso8601(task.expires) if isinstance(task.expires, datetime | str) else None
    if date and celery_time.maybe_make_aware(date) < task.app.now():
        raise JobFailed(f"The task expired at {date.isoformat()}.", permanent=True)
    call, request = _call(worker, task, kombu_json.loads(job.claim.params)), _request(task, job)
    retries = celery_retries.Retries(task, job, call, is_step=bool(worker.steps))
    # Call `build_tracer` through its module, where Sentry and other tools patch it.
    tracer = trace.build_tracer(name, task, hostname=request["hostname"], app=task.app)
    # A scheduler's own timeout replaces both of the task's limits. A step and an always-on service have neither.
    limited = not (job.claim.timeout or worker.steps or job.id == NO_EXECUTION)
    with (
        retries.noting(),
        interruption.raising(SoftTimeLimitExceeded, job.cancelled),
        celery_time_limits.soft_limit(celery_time_limits.soft(task) if limited else None),
    ):
        traced = tracer(request["id"], call.args, call.kwargs, request)
    if retries.asked:
        # Celery sends a retry as soon as it is asked for, so it counts even if the task went on and returned.
        raise retries.failure(retries.asked)
    if traced.info is None:
        return results.leniently(traced.retval)
    if traced.info.state == states.IGNORED:
        # This is also how `self.replace` ends a task, once it has sent the replacement.
        job.log.info("The task ended with no result: %r", traced.info.retval)
        return None
    raise _failure(task, traced.info.retval)


def _request(task: Task, job: Job[object]) -> dict[str, object]:
    task_id, queue = f"onbeat-{job.id}", task.app.conf.task_default_queue
    return {
        "id": task_id,
        "root_id": task_id,
        "task": task.name,
        "retries": job.claim.retry_count,
        "hostname": container_id(),
        "timelimit": (task.time_limit, task.soft_time_limit),
        "delivery_info": {"exchange": "", "routing_key": queue, "priority": None, "redelivered": False},
        # The run holds the result. A result backend that is down must not fail a job that has done its work.
        "ignore_result": True,
    }


def _failure(task: Task, error: BaseException) -> BaseException:
    if isinstance(error, Reject):
        return JobFailed(f"The task rejected the run: {error.reason}", permanent=not error.requeue)
    if isinstance(error, Retry):
        return JobFailed("The task raised Retry without calling self.retry.", error=error.exc)
    if isinstance(error, Snooze | JobFailed):
        return error
    permanent, expected = celery_retries.has_own_rules(task), isinstance(error, tuple(task.throws))
    limit = celery_time_limits.soft(task) if isinstance(error, SoftTimeLimitExceeded) else None
    reason = f"Timed out after {limit:g} s." if limit else reason_for(error)
    return JobFailed(reason, permanent=permanent, error=error, expected=expected)
