from collections.abc import Collection
from copy import copy
from typing import Self

from django.db import models

from schedulers.models.columns import JSONText

#: What a worker, or one of its steps, can run.
ACTIONS = ("command", "handler", "task", "management_command")
#: The fields that mean something only to some of those actions.
APPLIES_TO: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["cwd", "env", "secrets", "stdin"], ("command",)),
    **dict.fromkeys(["pass_params", "no_retry_exit_codes"], ("command", "management_command")),
}


def _text(help_text: str, max_length: int = 200) -> "models.CharField[str, str]":
    return models.CharField(max_length=max_length, blank=True, default="", db_default="", help_text=help_text)


def _json(help_text: str) -> JSONText:
    return JSONText(null=True, blank=True, help_text=help_text)


class Worker(models.Model):
    """A job definition: exactly one of a command, a handler, a Celery task, a management command or a list of steps."""

    kind = "worker"

    # The next four attributes are not stored.
    # `limited_to` sets this one on its copy: the only steps to run. Plain SQL may have stored any JSON value.
    chosen_steps: object = None
    #: Whether the stored definition has been found valid.
    checked = False
    #: What is wrong with the stored definition, as the Celery worker found it.
    problem = ""
    #: The variables that any worker names as secrets, which this one's commands do not inherit.
    withheld: Collection[str] = ()

    name = models.CharField(max_length=200, unique=True)
    command = _json('The program and its arguments, such as ["python", "sync.py"]. No shell runs.')
    handler = _text("The name given to @handler.")
    task = _text("The name of an existing Celery task.")
    management_command = _json('A Django management command and its arguments, such as ["clearsessions"].')
    steps = _json('Run in order, such as [{"name": "load", "command": ["./load"]}, {"name": "tell", "handler": "x"}].')
    params_schema = _json("A JSON Schema that the params of its schedulers and runs must match.")

    # For commands, alone or as steps.
    cwd = _text("The command's working folder, as an absolute path.", 1000)
    env = _json('Variables for the command, such as {"REGION": "eu"}. They are shown, so put no secret here.')
    secrets = _json("Names of variables to pass on from the Celery worker's environment, masked in logs.")
    stdin = models.TextField("standard input", blank=True, default="", db_default="")
    pass_params = models.BooleanField(
        default=True, db_default=True, help_text="Add the params and scheduler_id as key=value arguments."
    )
    no_retry_exit_codes = _json("Exit codes that make a dead letter at once, such as [2, 64].")

    # The retry and timeout options that the handler declares, copied here for processes that cannot import it.
    defaults = JSONText(default=dict, db_default={}, blank=True, editable=False)

    class Meta:
        db_table = "Worker"

    def __str__(self) -> str:
        return self.name

    @property
    def runs(self) -> str:
        """The field that says what it runs, such as "command" or "steps"."""
        return next((field for field in (*ACTIONS, "steps") if getattr(self, field)), "")

    @property
    def decides_retries(self) -> bool:
        """Whether it runs a Celery task that has retry rules of its own."""
        return isinstance(self.defaults, dict) and bool(self.defaults.get("decides_retries"))

    @property
    def step_names(self) -> list[str]:
        steps = self.steps if isinstance(self.steps, list) else []
        return [step["name"] for step in steps if isinstance(step, dict) and "name" in step]

    def uses(self, field: str) -> bool:
        """Whether this field of `APPLIES_TO` applies to what it runs, or to one of its steps."""
        steps = [step for step in self.steps if isinstance(step, dict)] if isinstance(self.steps, list) else []
        return any(getattr(self, action) or any(step.get(action) for step in steps) for action in APPLIES_TO[field])

    def limited_to(self, steps: object) -> Self:
        """This worker, as a scheduler with the given `steps` runs it."""
        limited = copy(self)
        limited.chosen_steps = steps
        return limited
