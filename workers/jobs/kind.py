"""The `worker` kind of target."""

from typing import Any

from schedulers.errors import invalid
from schedulers.models import Worker
from workers.jobs import commands, handlers
from workers.jobs.job import Job, JobFailed, Preparation


class WorkerKind:
    def check_definition(self, target: Worker) -> None:
        if bool(target.command) == bool(target.handler):
            raise invalid("command", "Give exactly one of command and handler.")
        if target.command and not (
            isinstance(target.command, list) and all(isinstance(a, str) for a in target.command)
        ):
            raise invalid("command", "Must be a list of strings: the program, then its arguments.")
        if known := handlers.registered.get(target.handler):
            target.defaults = known.defaults

    def check_params(self, target: Worker, params: dict[str, Any], *, complete: bool) -> None:
        for key in params if target.command else ():
            if key.startswith("-") or key == "scheduler_id":
                raise invalid("params", f"The key {key!r} cannot be passed to a command.")

    def prepare(self, target: Worker) -> Preparation:
        known = handlers.registered.get(target.handler)
        if known is None:
            return Preparation()
        if target.defaults != known.defaults:
            Worker.objects.filter(pk=target.pk).update(defaults=known.defaults)
        return Preparation(
            timeout=known.defaults.get("timeout"),
            batchable=not known.isolated and known.defaults.get("max_retries") != 0,
            isolated=known.isolated,
        )

    def run(self, target: Worker, job: Job[Any]) -> Any:
        if target.command:
            return commands.run(target, job)
        if known := handlers.registered.get(target.handler):
            return known(job)
        raise JobFailed(f"This Celery worker has no handler named {target.handler!r}; is its module in ONBEAT_MODULES?")
