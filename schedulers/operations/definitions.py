"""Storing and deleting what schedulers refer to: reports, workers, reminders and the like."""

from typing import TypeVar

from django.db import DEFAULT_DB_ALIAS, IntegrityError, models
from django.db.models.deletion import Collector

from schedulers import db, resources
from schedulers.errors import Conflict
from schedulers.models import Target
from schedulers.models.audit import PYTHON, Actor
from schedulers.operations import audit, references
from schedulers.planning import replanning, targets
from schedulers.process import clock
from schedulers.text import wording

M = TypeVar("M", bound=models.Model)


def values_of(definition: models.Model) -> dict[str, object]:
    """The fields that people set, less those that the model lists in `secret_fields`."""
    hidden = getattr(definition, "secret_fields", ())
    fields = [f for f in definition._meta.concrete_fields if f.editable and not f.primary_key and f.name not in hidden]
    return {field.attname: getattr(definition, field.attname) for field in fields}


def check(definition: models.Model) -> None:
    definition.full_clean()
    if (resource := resources.table().get(type(definition))) and resource.check:
        resource.check(definition)
    if isinstance(definition, Target):
        targets.of(definition).check_definition(definition)


def saver(model: type[M], default: resources.Save[M] | None = None) -> resources.Save[M]:
    """The operation by which every interface saves this kind of definition."""
    resource = resources.table().get(model)
    return (resource and resource.save) or default or save


def save(definition: M, *, by: Actor = PYTHON) -> M:
    """Store it, and then check its schedulers again, since the edit may have fixed or broken them."""
    before = _stored(definition)
    store(definition, by=by)
    if before:
        recheck(definition, flagged_only=not _change(before, definition).after)
    return definition


def store(definition: M, *, by: Actor = PYTHON) -> M:
    """For a caller that has more to change, and calls `recheck` at the end."""
    check(definition)
    resource = resources.table().get(type(definition))
    try:
        with db.operation():
            before = _stored(definition, lock=True)
            definition.save()
            if before and resource and resource.on_rename and str(before) != str(definition):
                resource.on_rename(before, definition, by)
            change = _change(before, definition) if before else audit.Change(definition.pk, None, values_of(definition))
            audit.record(by, "update" if before else "create", str(definition._meta.verbose_name), [change])
    except IntegrityError as error:
        raise Conflict(f"The name {definition} is taken.") from error
    return definition


def recheck(definition: models.Model, *, flagged_only: bool = False) -> None:
    replanning.recheck(references.dependents(definition), clock.now(), flagged_only=flagged_only)


def _stored(definition: M, *, lock: bool = False) -> M | None:
    rows = type(definition)._default_manager.filter(pk=definition.pk)
    return (rows.select_for_update(no_key=db.has_no_key_locks()) if lock else rows).first() if definition.pk else None


def _change(stored: models.Model, definition: models.Model) -> audit.Change:
    """That a secret was replaced is recorded, though not what it is."""
    secrets = [name for name in getattr(stored, "secret_fields", ()) if stored._meta.get_field(name).editable]
    replaced = [name for name in secrets if getattr(stored, name) != getattr(definition, name)]
    before = values_of(stored) | dict.fromkeys(replaced, "(secret)")
    return audit.difference(definition.pk, before, values_of(definition) | dict.fromkeys(replaced, "(new secret)"))


@db.operation()
def delete(definition: models.Model, *, by: Actor = PYTHON) -> None:
    """Raises a Conflict that names whatever still uses it."""
    resource = resources.table().get(type(definition))
    audit.record(
        by, "delete", str(definition._meta.verbose_name), [audit.Change(definition.pk, before=values_of(definition))]
    )
    collector = Collector(DEFAULT_DB_ALIAS, origin=definition)
    try:
        collector.collect([definition])
        users = list(resource.used_by(definition)) if resource and resource.used_by else []
    except models.ProtectedError as error:
        users = list(error.protected_objects)
    if users:
        raise Conflict(f"{definition} is still used by {wording.some_of(users)}.")
    if resource and resource.on_delete:
        resource.on_delete(definition)
    collector.delete()
