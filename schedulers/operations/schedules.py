"""Creating, changing and deleting schedulers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import TypeVar

from django.db.models import QuerySet

from schedulers import db
from schedulers.errors import NotFound
from schedulers.models import Scheduler
from schedulers.models.audit import PYTHON, Actor
from schedulers.operations.creating import Creation
from schedulers.operations.deleting import Deletion
from schedulers.operations.editing import PAUSE, Edits
from schedulers.operations.fields import SchedulerFields
from schedulers.operations.fields import values_of as values_of
from schedulers.operations.param_edits import Edit
from schedulers.operations.validation import Validator, storing
from schedulers.process import clock
from schedulers.text import parsing
from schedulers.triggers import validation

#: A scheduler, its id or its name.
Reference = Scheduler | int | str
RESUME = {"status": True, "paused_until": None}

T = TypeVar("T")


def get(reference: Reference, *, lock: bool = False) -> Scheduler:
    return _find(reference, Scheduler.objects.select_for_update() if lock else Scheduler.objects.all())


def id_of(reference: Reference) -> int:
    return _find(reference, Scheduler.objects.values_list("pk", flat=True))


def _find(reference: Reference, rows: "QuerySet[Scheduler, T]") -> T:
    key = str(reference.pk if isinstance(reference, Scheduler) else reference)
    rows = rows.filter(**{"pk" if key.isdecimal() else "name": key})
    if key != db.storable(key, 200) or (found := rows.first()) is None:
        raise NotFound(f"There is no scheduler {key!r}.")
    return found


def check(values: Mapping[str, object], existing: Scheduler | None = None) -> Scheduler:
    """What `create` or `update` would store, without storing it."""
    given = parsing.parse(SchedulerFields, values).given()
    scheduler = deepcopy(existing) if existing else Scheduler()
    Validator(clock.now(), [given]).apply(scheduler, given)
    validation.TriggerChecker([given]).apply(scheduler, given)
    return scheduler


def create(values: Mapping[str, object], *, by: Actor = PYTHON) -> Scheduler:
    with parsing.only_item():
        return create_many([values], by=by)[0]


def create_many(items: Sequence[Mapping[str, object]], *, by: Actor = PYTHON) -> list[Scheduler]:
    """All or nothing."""
    parsing.check_length(items)
    return Creation(items, by).store()


def update(
    reference: Reference,
    values: Mapping[str, object],
    *,
    by: Actor = PYTHON,
    version: int | None = None,
    may_restart: bool = False,
) -> Scheduler:
    """Change the given fields. With `version`, refuse if somebody else has changed the scheduler since.

    A one-time scheduler that has fired is switched on again by a new time, unless `status` is given too.

    With `may_restart`, one that has reached `max_runs` counts from zero if it is given that number again. That is for
    a caller that gives only what somebody asked to set, and not for a form or a file, which repeat every field.
    """
    with parsing.only_item():
        return Edits({id_of(reference): values}, by, version=version, may_restart=may_restart).store()[0]


def update_many(edits: Mapping[int, Mapping[str, object]], *, by: Actor = PYTHON) -> list[Scheduler]:
    """By id, all or nothing."""
    return Edits(edits, by).store()


def update_all(ids: Iterable[int], values: Mapping[str, object], *, by: Actor = PYTHON) -> list[Scheduler]:
    """Give each the same values, all or nothing."""
    with parsing.only_item():
        return update_many(dict.fromkeys(ids, values), by=by)


def check_params_edit(scheduler: Scheduler, edit: Edit, *, by: Actor = PYTHON) -> None:
    """Raises what `edit_params` would, and stores nothing."""
    with parsing.only_item():
        Edits({scheduler.pk: {"params": edit.onto(scheduler.params or {})}}, by)


def edit_params(reference: Reference, edit: Edit, *, by: Actor = PYTHON) -> Scheduler:
    """Make the same edit that a run's params were given."""
    with storing():
        scheduler = get(reference, lock=True)
        return update(scheduler, {"params": edit.onto(scheduler.params or {})}, by=by)


def pause(reference: Reference, *, by: Actor = PYTHON) -> Scheduler:
    return update(reference, PAUSE, by=by)


def resume(reference: Reference, *, by: Actor = PYTHON) -> Scheduler:
    return update(reference, RESUME, by=by)


def delete(reference: Reference, *, by: Actor = PYTHON) -> None:
    """Its waiting runs are cancelled, a running one may finish, and its history stays."""
    delete_many([id_of(reference)], by=by)


def delete_many(ids: Collection[int], *, by: Actor = PYTHON) -> None:
    """All or nothing."""
    Deletion(ids, by).store()
