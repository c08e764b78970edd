"""The `worker` kind of target."""

import inspect
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from typing import Protocol, TypeVar

from django.core.exceptions import ValidationError
from django.core.management import get_commands

from schedulers import db
from schedulers.errors import error_message, invalid
from schedulers.models import Scheduler, Worker
from schedulers.models.columns import json_text
from schedulers.operations import declarations, deferred_checks
from schedulers.text import wording
from schedulers.text.json_types import JsonObject
from schedulers.triggers import graph
from workers.jobs import celery_tasks, commands, definition, environment, handlers, management_commands, processes
from workers.jobs.definition import Action, CommandAction, NamedAction
from workers.jobs.errors import JobFailed, reason_for
from workers.jobs.job import Job, Preparation

V_contra = TypeVar("V_contra", contravariant=True)


class ActionType(Protocol[V_contra]):
    """The module for one type of action. `value` is the action's own: a list of arguments, or a name."""

    def check_params(self, worker: Worker, value: V_contra, params: str, /, *, complete: bool) -> None: ...

    def run(self, worker: Worker, value: V_contra, job: Job[object], /) -> object: ...


class TaskType(ActionType[str], Protocol):
    def defaults(self, name: str, /) -> JsonObject | None: ...


COMMAND_TYPES: dict[str, ActionType[list[str]]] = {"command": commands, "management_command": management_commands}


class WorkerKind:
    def check_definition(self, target: Worker) -> None:
        """A handler or task that is not known here is allowed: in a deploy, Celery workers may get it first."""
        definition.check(target)
        for action in definition.actions(target):
            if action.type == "management_command" and action.command[0] not in get_commands():
                close = get_close_matches(action.command[0], get_commands(), n=1)
                hint = f" Did you mean {close[0]}?" if close else ""
                raise invalid(target.runs, f"There is no management command {action.command[0]!r}.{hint}")
        if target.params_schema:
            from workers.jobs import schemas

            schemas.check_schema(target.params_schema)
        stored = Worker.objects.filter(pk=target.pk).first() if target.pk else None
        if stored and (gone := [step for step in stored.step_names if step not in target.step_names]):
            deferred_checks.run(partial(_check_unused, target, gone))
        target.defaults = _defaults(target)

    def check_params(self, target: Worker, params: JsonObject, *, complete: bool) -> None:
        if not target.checked:
            _check_stored(target, "worker_id")
            target.checked = True
        try:
            _check_params(target, definition.actions(target, target.chosen_steps), params, complete)
        except (ValidationError, *db.TRANSIENT):
            raise
        except Exception as error:
            # A payload's validators and a command's parser are users' code, and beat checks rows too.
            raise invalid("params", f"Could not be checked for {target}: {reason_for(error)}") from error

    def check_references(self, params: JsonObject, scheduler: object, *, saving: bool = False) -> None:
        """A worker's params name no rows."""

    def prepare(self, target: Worker) -> Preparation:
        try:
            _check_stored(target, "worker")
            defaults = _defaults(target)
        except ValidationError as error:
            target.problem = error_message(error)
            return Preparation()
        if target.defaults != defaults:
            declarations.store_defaults(target, defaults)
        actions = definition.actions(target)
        if any(action.type == "command" for action in actions):
            target.withheld = environment.named_secrets()
        if processes.SEES_ORPHANS and all(action.type == "command" for action in actions):
            return Preparation(timeout=defaults.get("timeout"), only_programs=True)
        isolated = any(map(_needs_own_process, actions))
        known = handlers.registered.get(target.handler)
        per_process = known.defaults.get("per_process") if known else None
        return Preparation(
            timeout=defaults.get("timeout"),
            batchable=bool(known) and not (isolated or per_process) and defaults.get("max_retries") != 0,
            isolated=isolated,
            per_process=per_process,
            is_async=bool(known and inspect.iscoroutinefunction(known.function)),
        )

    def run(self, target: Worker, job: Job[object]) -> object:
        if target.problem:
            raise JobFailed(target.problem, permanent=True)
        if target.handler and not target.params_schema:
            return handlers.run(target, target.handler, job)
        chosen = None
        if target.steps:
            chosen = Scheduler.objects.filter(pk=job.scheduler_id).values_list("steps", flat=True).get()
        try:
            # The worker may have been edited since the run was made. No step starts unless all of them can.
            actions = definition.actions(target, chosen)
            _check_params(target, actions, job.params, complete=True)
        except ValidationError as error:
            raise JobFailed(error_message(error), permanent=True) from None
        return _run_steps(target, actions, job) if target.steps else _run(target, actions[0], job)


def _check_unused(worker: Worker, steps: list[str]) -> None:
    """A step cannot be renamed or removed while a scheduler chooses it, or follows it."""
    choosing = [each for each in worker.schedulers.filter(steps__isnull=False) if isinstance(each.steps, list)]
    users = [(step, scheduler) for scheduler in choosing for step in steps if step in (scheduler.steps or ())]
    # A handler names its steps only as it runs, so it may still have them.
    if worker.steps or worker.command:
        users += graph.followers_of_steps(worker, steps)
    for step in steps:
        if its := list(dict.fromkeys(scheduler for used, scheduler in users if used == step)):
            raise invalid("steps", f"In {worker}, the step {step!r} is still used by {wording.some_of(its)}.")


def _type_of(action: NamedAction) -> ActionType[str]:
    return _type_of_task(action.name) if action.type == "task" else handlers


def _type_of_task(name: str) -> TaskType:
    if not name.startswith(definition.DJANGO_TASK):
        return celery_tasks
    # Imported here, because the module needs Django 6.
    from workers.jobs import django_tasks

    return django_tasks


def _check_stored(worker: Worker, field: str) -> None:
    """Plain SQL can store any definition."""
    try:
        definition.check(worker)
    except ValidationError as error:
        raise invalid(field, f"{worker} is not valid. {error_message(error)}") from None


def _check_params(worker: Worker, actions: list[Action], params: JsonObject, complete: bool) -> None:
    if worker.params_schema:
        from workers.jobs import schemas

        schemas.check_params(worker.params_schema, params, complete=complete)
    for action in actions:
        if isinstance(action, CommandAction):
            COMMAND_TYPES[action.type].check_params(worker, action.command, json_text(params), complete=complete)
        # A bulk request comes here once for each run, and most handlers have nothing to check.
        elif action.type == "task" or handlers.is_typed(action.name):
            _type_of(action).check_params(worker, action.name, json_text(params), complete=complete)


def _defaults(worker: Worker) -> JsonObject:
    """The options that the handler or task declares, or the stored copy if this process lacks that code.

    Raises a ValidationError if a task's options are invalid.
    """
    stored = worker.defaults if isinstance(worker.defaults, dict) else {}
    if worker.handler:
        known = handlers.registered.get(worker.handler)
        return known.defaults if known else stored
    declared = _type_of_task(worker.task).defaults(worker.task) if worker.task else {}
    return stored if declared is None else declared


def store_defaults_of_tasks() -> None:
    for worker in Worker.objects.exclude(task=""):
        # A definition that is not valid says so when it runs.
        with suppress(ValidationError):
            definition.check(worker)
            declarations.store_defaults(worker, _defaults(worker))


def _needs_own_process(action: Action) -> bool:
    """A command needs one, so that what it leaves running ends with it.

    A management command assumes that it has one.
    """
    if action.type == "handler":
        return action.name in handlers.registered and handlers.registered[action.name].isolated
    return action.type != "task"


def _run(worker: Worker, action: Action, job: Job[object]) -> object:
    if isinstance(action, CommandAction):
        return COMMAND_TYPES[action.type].run(worker, action.command, job)
    return _type_of(action).run(worker, action.name, job)


def _run_steps(worker: Worker, actions: list[Action], job: Job[object]) -> JsonObject | None:
    results = {}
    for action in actions:
        job.payload = job.params
        results[action.step] = job.step(action.step, partial(_run_step, worker, action, job))
    return {step: result for step, result in results.items() if result is not None} or None


def _run_step(worker: Worker, action: Action, job: Job[object]) -> object:
    try:
        return _run(worker, action, job)
    except SystemExit as error:
        # A clean exit ends this step, and not the steps after it.
        if error.code:
            raise
        return None
