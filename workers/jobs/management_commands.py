"""Django management commands as workers. Params are options: `{"days": 30}` is `--days=30`."""

import json
from argparse import Action, BooleanOptionalAction

from django.core.management import CommandError, call_command, get_commands, load_command_class

from schedulers.errors import invalid
from schedulers.models import Worker
from schedulers.text.json_types import JsonObject
from workers.jobs import arguments, interruption
from workers.jobs.errors import JobFailed
from workers.jobs.job import Job

# They decide what code a process loads, and mean nothing to one that has started.
NOT_OPTIONS = {"help", "version", "settings", "pythonpath"}


def check_params(worker: Worker, command: list[str], params: str, *, complete: bool) -> None:
    if command[0] in get_commands():
        options(worker, command[0], json.loads(params))


def options(worker: Worker, name: str, params: JsonObject) -> list[str]:
    """The params as command-line options, so that the command's own parser converts and checks each value."""
    if not params or not worker.pass_params:
        return []
    known: dict[str, tuple[str, Action]] = {}
    for action in load_command_class(get_commands()[name], name).create_parser("", name)._actions:
        for spelling in action.option_strings if action.dest not in NOT_OPTIONS else ():
            known[spelling.lstrip("-").replace("-", "_")] = spelling, action
    typed = []
    for key, value in params.items():
        if found := known.get(key.replace("-", "_")):
            typed += _typed(key, *found, value)
        elif not worker.steps:
            raise invalid("params", f"{key}: The management command {name} has no such option.")
    return typed


def _typed(key: str, spelling: str, action: Action, value: object) -> list[str]:
    if value is None:
        return []
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise invalid("params", f"{key}: Must be true or false.")
        negatable = isinstance(action, BooleanOptionalAction) and spelling != action.option_strings[-1]
        return [spelling] if value else [action.option_strings[-1]] if negatable else []
    values = [arguments.text(item) for item in (value if isinstance(value, list) else [value])]
    if action.nargs in (None, "?"):
        return [f"{spelling}={item}" for item in values]
    if any(item.startswith("-") and not item[1:2].isdigit() for item in values):
        raise invalid("params", f"{key}: A value that starts with - would be read as an option.")
    return [spelling, *values]


def run(worker: Worker, command: list[str], job: Job[object]) -> None:
    name = command[0]
    if name not in get_commands():
        raise JobFailed(f"This Celery worker has no management command named {name!r}.")
    # Options come before a `--`, after which everything is a positional argument.
    end = command.index("--") if "--" in command else len(command)
    typed = [*command[:end], *options(worker, name, job.params), *command[end:]]
    final = worker.no_retry_exit_codes or ()
    try:
        with interruption.raising(KeyboardInterrupt, job.cancelled):
            call_command(*typed)
    except CommandError as error:
        raise JobFailed(f"CommandError: {error}", permanent=error.returncode in final) from None
    except SystemExit as error:
        if error.code:
            cause = f" with code {error.code}." if isinstance(error.code, int) else f": {error.code}"
            raise JobFailed(f"The management command exited{cause}", permanent=error.code in final) from None
