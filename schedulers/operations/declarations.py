"""Schedulers as code declares them: by name, with a handler and a payload, and any number of times."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from datetime import timedelta
from itertools import islice
from typing import Any, TypeVar

from django.core.exceptions import ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from schedulers import conf, db
from schedulers.errors import Conflict, NotFound, invalid
from schedulers.lifecycle import rerouting
from schedulers.lifecycle.options import FLOW_OPTIONS
from schedulers.models import Scheduler, Worker
from schedulers.operations import declared, definitions, handlers, recent, schedules
from schedulers.text import parsing
from schedulers.text.json_types import JsonObject

T = TypeVar("T")

ALIASES = {"cron": "schedule", "enabled": "status", "payload": "params"}
NO_TARGET = {"report_id": None, "worker_id": None, "reminder_id": None}


def declare(name: str, fields: Mapping[str, object]) -> Scheduler:
    """Fields that are not given stay as they are, so running it again undoes no pause and moves no next run."""

    def store() -> Scheduler:
        if existing := Scheduler.objects.filter(name=name).first():
            return change(existing, fields)
        given = dict(fields)
        if not any(given.get(field) for field in ("handler", *NO_TARGET)):
            given["handler"] = name
        return schedules.create({**_values(given), "name": name})

    return again_if_beaten(store)


@db.operation()
def change(reference: schedules.Reference, fields: Mapping[str, object]) -> Scheduler:
    return schedules.update(reference, _values(fields))


def listing(enabled: bool | None, app: str | None) -> list[Scheduler]:
    chosen = {field: value for field, value in {"status": enabled, "app": app}.items() if value is not None}
    return list(Scheduler.objects.filter(**chosen).order_by("pk"))


def to_run(reference: schedules.Reference | handlers.Named[Any]) -> Scheduler:
    """The scheduler that is meant. A known handler that has none gets one."""
    if isinstance(reference, Scheduler | declared.Declared):
        return schedules.get(reference if isinstance(reference, Scheduler) else reference.name)
    name = reference.name if isinstance(reference, handlers.Named) else reference

    def find() -> Scheduler:
        if name not in handlers.registered or Scheduler.objects.filter(name=name).exists():
            return schedules.get(name)
        return schedules.create({"name": name, "worker_id": _worker_of(str(name)).pk, "overlap": "allow"})

    try:
        scheduler = recent.get(name)
    except NotFound:
        scheduler = again_if_beaten(find)
    if isinstance(reference, handlers.Named) and getattr(scheduler.worker, "handler", None) != name:
        raise Conflict(f"The scheduler {name!r} does not run the handler of that name.")
    worker = scheduler.worker
    if worker and (defaults := _new_defaults(worker)) is not None:
        # `recent` keeps the worker as it is stored, and this change may yet be rolled back.
        scheduler.worker = copy(worker)
        store_defaults(scheduler.worker, defaults)
    return scheduler


def last_run(reference: schedules.Reference | handlers.Named[Any]) -> recent.Known | None:
    """What `to_run` would give if no row has changed since it last did, with no query."""
    name = reference.name if isinstance(reference, handlers.Named) else reference
    if not isinstance(name, str) or not (known := recent.known.get(name)) or not (worker := known.scheduler.worker):
        return None
    is_meant = isinstance(reference, str) or worker.handler == name
    return known if is_meant and _new_defaults(worker) is None else None


def _new_defaults(worker: Worker) -> JsonObject | None:
    """Its handler's options, if they differ from the copy that it has stored."""
    known = handlers.registered.get(worker.handler)
    return known.defaults if known and known.defaults != worker.defaults else None


def store_defaults(worker: Worker, defaults: JsonObject) -> None:
    """Copy a handler's options to its worker, for the processes that cannot import it. Waiting runs follow them."""
    before, worker.defaults = worker.defaults if isinstance(worker.defaults, dict) else {}, defaults
    if before == defaults:
        return
    with db.short_transaction():
        stored = Worker.objects.filter(pk=worker.pk)
        if not stored.select_for_update(skip_locked=True, no_key=db.has_no_key_locks()).values_list("pk"):
            return
        stored.update(defaults=defaults)
    if any(before.get(name) != defaults.get(name) for name in FLOW_OPTIONS):
        for scheduler in worker.schedulers.all():
            rerouting.reroute(scheduler)


def store_all_defaults() -> None:
    """For a process that has just loaded the handlers."""
    for worker in Worker.objects.exclude(handler=""):
        if known := handlers.registered.get(worker.handler):
            store_defaults(worker, known.defaults)


def as_params(payload: object) -> Any:
    """A dataclass, a pydantic model or a dict, as JSON values."""
    try:
        return to_jsonable_python(payload, by_alias=True, round_trip=True)
    except (PydanticSerializationError, ValueError) as error:
        raise invalid("params", f"Cannot be stored as JSON: {error}.") from None


def bounded(items: Iterable[T]) -> list[T]:
    """An endless iterator is refused like any other that is too long."""
    taken = list(islice(items, conf.MAX_LIST_ITEMS + 1))
    parsing.check_length(taken)
    return taken


def _values(fields: Mapping[str, object]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for field, value in fields.items():
        if ALIASES.get(field) in fields:
            raise invalid(field, f"Is another name for {ALIASES[field]}. Give only one.")
        values[ALIASES.get(field, field)] = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(values.get("triggers"), list):
        values["triggers"] = [_with_real_id(condition) for condition in values["triggers"]]
    if "params" in values:
        values["params"] = as_params(values["params"])
    if (handler := values.pop("handler", None)) is not None:
        if not isinstance(handler, str | handlers.Named):
            raise invalid("handler", "Must be a function that has the @handler decorator, or its name.")
        if any(values.get(field) for field in NO_TARGET):
            raise invalid("handler", "Give a handler or the id of a target, not both.")
        values["worker_id"] = _worker_of(handler if isinstance(handler, str) else handler.name).pk
    return NO_TARGET | values if any(values.get(field) for field in NO_TARGET) else values


def _with_real_id(condition: object) -> object:
    if isinstance(condition, dict) and isinstance(upstream := condition.get("scheduler_id"), declared.Declared):
        return {**condition, "scheduler_id": schedules.get(upstream.name).pk}
    return condition


def _worker_of(handler: str) -> Worker:
    """One row for each handler, however many schedulers run it."""
    worker = Worker.objects.filter(handler=handler).order_by("pk").first()
    if worker is None:
        taken = Worker.objects.filter(name=handler).exists()
        return definitions.save(Worker(name=f"{handler} (handler)" if taken else handler, handler=handler))
    if handler in handlers.registered:
        store_defaults(worker, handlers.registered[handler].defaults)
    return worker


def again_if_beaten(store: Callable[[], Scheduler]) -> Scheduler:
    """Try again if the name is taken. Processes that start together all find it free, and only one can store it."""
    for _ in range(2):
        try:
            with db.operation():
                return store()
        except Conflict:
            pass
        except ValidationError as error:
            if "name" not in error.message_dict:
                raise
    with db.operation():
        return store()
