"""Schedulers as code declares them: by name, with a handler and a payload, and any number of times."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from datetime import timedelta
from itertools import islice
from typing import Never, TypeVar

from django.core.exceptions import ValidationError
from pydantic import JsonValue
from pydantic_core import PydanticSerializationError, to_jsonable_python

from schedulers import conf, db
from schedulers.errors import Conflict, NotFound, invalid
from schedulers.lifecycle import rerouting
from schedulers.lifecycle.options import FLOW_OPTIONS
from schedulers.models import Scheduler, Worker
from schedulers.operations import declared, handlers, recent, schedules
from schedulers.operations.own_schedulers import Code
from schedulers.text import parsing
from schedulers.text.json_types import JsonObject

T = TypeVar("T")
#: A scheduler, its id, its name or the handler that it is named after.
Reference = schedules.Reference | handlers.Named[Never]

ALIASES = {"cron": "schedule", "enabled": "status", "payload": "params"}
NO_TARGET = {"report_id": None, "worker_id": None, "reminder_id": None}


def declare(name: str, fields: Mapping[str, object]) -> Scheduler:
    """Fields that are not given stay as they are, so running it again undoes no pause and moves no next run."""
    code, has_target = Code.handler(name), any(fields.get(field) for field in ("handler", *NO_TARGET))
    is_own = not has_target or getattr(fields.get("handler"), "name", fields.get("handler")) == name

    def store() -> Scheduler:
        if existing := Scheduler.objects.filter(name=name).first():
            return schedules.update(existing, _values(fields))
        renamed = code.renamed()
        values = _values(fields if has_target or renamed else {**fields, "handler": name})
        if renamed and (is_own or renamed.worker_id == values.get("worker_id")):
            return schedules.update(renamed, values)
        code.note_name(made := schedules.create({**values, "name": name}))
        return made

    return again_if_beaten(store)


@db.operation()
def change(reference: Reference, fields: Mapping[str, object]) -> Scheduler:
    return schedules.update(get(reference), _values(fields), may_restart=True)


def get(reference: Reference) -> Scheduler:
    """A handler, or its name, goes on meaning its own scheduler after that has been renamed."""
    name = _name_of(reference)
    return _by_name(name, schedules.get, _is_handler(reference)) if isinstance(name, str) else schedules.get(name)


def _by_name(name: str, read: Callable[[str], Scheduler], is_handler: bool) -> Scheduler:
    """The scheduler of this name, or else the renamed one. A handler prefers whichever of them runs it."""
    try:
        named = read(name)
    except NotFound:
        if renamed := Code.handler(name).renamed():
            return renamed
        raise
    return (Code.handler(name).own(named) or named) if is_handler else named


def listing(enabled: bool | None, app: str | None) -> list[Scheduler]:
    chosen = {field: value for field, value in {"status": enabled, "app": app}.items() if value is not None}
    return list(Scheduler.objects.filter(**chosen).order_by("pk"))


def to_run(reference: Reference) -> Scheduler:
    """As `get`, but a known handler that has no scheduler gets one, and a handler never runs anything else."""
    if isinstance(reference, Scheduler | declared.Declared):
        return get(reference)
    name, is_handler = _name_of(reference), _is_handler(reference)
    code = Code.handler(str(name))
    try:
        scheduler = _by_name(code.name, recent.get, is_handler)
    except NotFound:
        if name not in handlers.registered:
            raise
        scheduler = own_scheduler(code)
    if is_handler and not code.is_run_by(scheduler):
        scheduler = own_scheduler(code)
    worker = scheduler.worker
    if worker and (defaults := _new_defaults(worker)) is not None:
        # `recent` keeps the worker as it is stored, and this change may yet be rolled back.
        scheduler.worker = copy(worker)
        store_defaults(scheduler.worker, defaults)
    return scheduler


def own_scheduler(code: Code) -> Scheduler:
    """It is made if there is none."""
    return code.find() or again_if_beaten(code.find_or_make)


def _name_of(reference: Reference) -> schedules.Reference:
    return reference.name if isinstance(reference, handlers.Named) else reference


def _is_handler(reference: Reference) -> bool:
    return isinstance(reference, handlers.Named) and not isinstance(reference, declared.Declared)


def last_run(reference: Reference) -> recent.Known | None:
    """The scheduler that `to_run` last found for this reference, from the cache. It may have changed since."""
    name = _name_of(reference)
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


def as_params(payload: object) -> JsonValue:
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


def _values(fields: Mapping[str, object]) -> dict[str, object]:
    values: dict[str, object] = {}
    for field, value in fields.items():
        if ALIASES.get(field) in fields:
            raise invalid(field, f"Is another name for {ALIASES[field]}. Give only one.")
        values[ALIASES.get(field, field)] = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(triggers := values.get("triggers"), list):
        values["triggers"] = [_with_real_id(condition) for condition in triggers]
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
        return {**condition, "scheduler_id": get(upstream).pk}
    return condition


def _worker_of(handler: str) -> Worker:
    worker = Code.handler(handler).worker()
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
