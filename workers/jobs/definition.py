"""What makes a worker's definition valid, and the actions that it runs."""

from collections import Counter
from typing import Annotated, Any, Literal, NamedTuple, Self

import django
from django.core.exceptions import ValidationError
from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, model_validator

from schedulers.errors import invalid
from schedulers.models import Worker
from schedulers.models.worker import ACTIONS, APPLIES_TO
from schedulers.text import parsing
from schedulers.text.json_types import JsonObject
from workers.jobs import arguments

MOST_STEPS = 100
#: A `task` that starts with this names a function that has Django's `@task`, and no Celery task.
DJANGO_TASK = "django:"


def _passable(text: str) -> str:
    if arguments.UNPASSABLE.search(text):
        raise ValueError("May not hold a NUL or a lone surrogate")
    return text


def _a_list(value: object) -> object:
    if not (isinstance(value, list) and value and value[0] != ""):
        raise ValueError('Must be a list: a name, then each argument. For a shell, give ["sh", "-c", "..."]')
    return value


def _variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("Must be the name of a variable: letters, digits and _")
    return name


def _one_line(name: str) -> str:
    if not name.isprintable():
        raise ValueError("Must be one line")
    return name


Argument = Annotated[str, AfterValidator(_passable)]
Command = Annotated[list[Argument], BeforeValidator(_a_list)]
Variable = Annotated[str, AfterValidator(_variable)]


class ActionFields(parsing.Fields):
    command: Command | None = None
    handler: parsing.Name | None = None
    task: parsing.Name | None = None
    management_command: Command | None = None


class StepFields(ActionFields):
    name: Annotated[parsing.Name, AfterValidator(_one_line)]

    @model_validator(mode="after")
    def one_action(self) -> Self:
        if sum(bool(getattr(self, action)) for action in ACTIONS) != 1:
            raise ValueError("Give exactly one of command, handler, task and management_command")
        return self


class WorkerFields(ActionFields):
    steps: Annotated[list[StepFields], Field(max_length=MOST_STEPS)] | None = None
    params_schema: JsonObject | None = None
    cwd: Argument = ""
    env: dict[Variable, Argument] | None = None
    secrets: list[Variable] | None = None
    stdin: Argument = ""
    no_retry_exit_codes: list[Annotated[StrictInt, Field(ge=1, le=255)]] | None = None


class CommandAction(NamedTuple):
    type: Literal["command", "management_command"]
    #: A name, then each argument.
    command: list[str]
    step: str


class NamedAction(NamedTuple):
    type: Literal["handler", "task"]
    name: str
    step: str


Action = CommandAction | NamedAction


def check(worker: Worker) -> None:
    """Makes no query, and imports nothing."""
    given = {field: value for field in WorkerFields.model_fields if (value := getattr(worker, field))}
    named = [field for field in (*ACTIONS, "steps") if field in given]
    if len(named) != 1:
        cause = "Give exactly one of command, handler, task, management_command and steps."
        raise ValidationError({field: [cause] for field in named or ["command"]})
    parsing.parse(WorkerFields, given)
    if repeated := [name for name, count in Counter(map(str.casefold, worker.step_names)).items() if count > 1]:
        raise invalid("steps", f"Two steps are named {repeated[0]!r}.")
    if any(str(step.get("task")).startswith(DJANGO_TASK) for step in worker.steps or ()):
        raise invalid("steps", "A Django task has a result of its own, so it cannot be a step.")
    if worker.task.startswith(DJANGO_TASK) and django.VERSION < (6,):
        raise invalid("task", f"A Django task needs Django 6, and this is {django.__version__}.")
    if worker.cwd and not worker.cwd.startswith("/"):
        raise invalid("cwd", "Must be an absolute path.")
    # `pass_params` is on by default, so it is not among the given fields, and any worker may have it.
    for field in APPLIES_TO:
        if field in given and not worker.uses(field):
            hint = " A handler raises PermanentError instead." if field == "no_retry_exit_codes" else ""
            raise invalid(field, f"Applies only to commands, and this worker runs none.{hint}")


def actions(worker: Worker, chosen: object = None) -> list[Action]:
    """What a valid worker runs, in order, for a scheduler whose `steps` are `chosen`."""
    if chosen is None:
        return _all_actions(worker)
    names = worker.step_names
    if not names:
        raise invalid("steps", f"The worker {worker} has no steps to choose from.")
    if not (isinstance(chosen, list) and chosen):
        raise invalid("steps", "Must name at least one step. To run them all, give none.")
    if unknown := [name for name in chosen if name not in names]:
        raise invalid("steps", f"The worker {worker} has no step {unknown[0]!r}. It has {', '.join(names)}.")
    return [action for action in _all_actions(worker) if action.step in chosen]


def _all_actions(worker: Worker) -> list[Action]:
    if not worker.steps:
        return [_action(worker.runs, getattr(worker, worker.runs))]
    return [_action(field, step[field], step["name"]) for step in worker.steps for field in ACTIONS if step.get(field)]


def _action(field: str, value: Any, step: str = "") -> Action:
    """`check` has made sure that the value suits its field."""
    match field:
        case "command" | "management_command":
            return CommandAction(field, value, step)
        case "handler" | "task":
            return NamedAction(field, value, step)
    raise ValueError(f"{field!r} is no type of action.")
