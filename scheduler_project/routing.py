"""Where the standalone service sends Celery tasks.

A task that onbeat has loaded goes to one of onbeat's own queues. So onbeat never reads the queues of other code that
shares the broker, whose messages it would discard as unknown. Any other task goes where Celery would send it.
"""

from typing import Any

from celery import Celery, Task
from celery.app import amqp, routes
from django.conf import settings

from scheduler_project import broker_connection
from scheduler_project.celery import modules_at_start
from schedulers.process import doorbell
from schedulers.process.log import log
from workers import PermanentError
from workers.jobs import celery_tasks


def broker_queue(queue: str) -> str:
    return f"{doorbell.PREFIX()}-tasks.{queue}"


def declared_queues(app: Celery) -> set[str]:
    """The queues that the user's tasks name, and `default`. None at all if there is no such task."""
    own = [task for name, task in app.tasks.items() if not name.startswith("celery.")]
    return {"default", *map(celery_tasks.queue_of, own)} if own else set()


class Router(routes.Router):
    def route(
        self,
        options: dict[str, Any],
        name: str,
        args: object = (),
        kwargs: object = None,
        task_type: Task | None = None,
    ) -> dict[str, Any]:
        route = super().route(options, name, args, kwargs, task_type)
        task = self.app.tasks.get(name)
        # A retry already has its queue, and a call that names an exchange has chosen its own way.
        if task is None or route.get("exchange") or route["queue"].name.startswith(broker_queue("")):
            return route
        if modules_at_start and task.__module__ not in modules_at_start:
            _note_late_import(task)
            return route
        queue = celery_tasks.queue_of(task, route["queue"])
        if queue not in ("default", celery_tasks.queue_of(task)) and queue not in declared_queues(self.app):
            log.warning("No task declares the queue %r, so %s goes to the default queue", queue, name)
            queue = "default"
        return route | {"queue": self.queues[broker_queue(queue)], "routing_key": None}


def _note_late_import(task: Task) -> None:
    """A job has imported the task only now, so this installation's pool does not have it."""
    cause = f"onbeat has not loaded the task {task.name}, since {task.__module__} is not in ONBEAT_MODULES."
    if settings.EMBEDDED_BROKER:
        raise PermanentError(cause)
    log.warning("%s It is left to other Celery workers on the broker.", cause)


class AMQP(amqp.AMQP):
    Connection = broker_connection.Connection

    def Router(self, queues: amqp.Queues | None = None, create_missing: bool | None = None) -> routes.Router:
        return Router(self.routes, queues or self.queues, app=self.app)
