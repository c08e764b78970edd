"""A section of a file holds the definitions of one model."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, cast

from django.db import models
from pydantic import BaseModel, Field, create_model

from schedulers import resources
from schedulers.definition_files.entries import Entry
from schedulers.definition_files.names import Index, Key, Names, Reference, References
from schedulers.definition_files.rehearsals import Writes
from schedulers.errors import invalid
from schedulers.models import Calendar, DataSource, Origin
from schedulers.models.audit import Actor
from schedulers.operations import deferred_checks, definitions, model_fields
from schedulers.resources import M
from schedulers.text import parsing
from schedulers.text.json_types import JsonObject

#: Operators set these fields, so a file that does not mention them leaves them alone.
PAUSES = ("status", "paused_until")


@dataclass
class Change:
    #: "create", "update" or "delete".
    action: str
    section: str
    name: str
    before: dict[str, object]
    after: dict[str, object]


@dataclass
class Summary:
    changes: list[Change] = field(default_factory=list)
    unchanged: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass
class Context:
    """What the sections share during one `apply`."""

    names: Names
    by: Actor
    #: By section and id.
    origins: dict[str, dict[int, Origin]]
    #: Whether a source is among those being applied.
    covers: Callable[[str], bool]
    #: Whatever changes the database goes through this.
    writes: Writes
    summary: Summary = field(default_factory=Summary)
    #: The definitions whose schedulers are to be checked again, once those too are as the files want them.
    edited: list[models.Model] = field(default_factory=list)


class Secret(parsing.Fields):
    env: parsing.Name = Field(description="The environment variable that `apply` reads it from.")


class Section(Generic[M]):
    #: Whether `--prune` may delete its rows.
    owned = True

    def __init__(self, key: str, model: type[M], order: int) -> None:
        """A lower `order` is stored first, and pruned last."""
        self.key, self.model, self.order = key, model, order
        self.rows = model._default_manager
        self.noun = str(model._meta.verbose_name)

    @cached_property
    def references(self) -> References:
        """A file gives each foreign key as a name."""
        keys = [field for field in model_fields.editable(self.model) if isinstance(field, models.ForeignKey)]
        return {key.name: Reference(key.attname, resources.key_of(key.related_model)) for key in keys}

    @cached_property
    def defaults(self) -> dict[str, object]:
        return definitions.values_of(self.model())

    @cached_property
    def secrets(self) -> list[str]:
        return [f.name for f in model_fields.editable(self.model) if f.name in getattr(self.model, "secret_fields", ())]

    def stored_fields(self) -> type[parsing.Fields]:
        return model_fields.taken(cast(type[models.Model], self.model))

    def written_fields(self) -> type[BaseModel]:
        """For the JSON Schema."""
        added: dict[str, Any] = dict.fromkeys(self.secrets, (Secret | str | None, None))
        for name, (_, section) in self.references.items():
            added[name] = (str | None, Field(None, description=f"The name of one of the {section.replace('_', ' ')}."))
        return create_model(self.model.__name__, __base__=self.stored_fields(), **added)

    def index(self) -> Index:
        return Index(dict(self.rows.values_list("pk", "name")))

    def values_of(self, row: M) -> dict[str, object]:
        return definitions.values_of(row)

    def exported(self, names: Names) -> Iterable[M]:
        return self.rows.order_by("pk").iterator()

    def label(self, row: M, names: Names) -> str:
        return str(row)

    def render(self, row: M, names: Names) -> JsonObject:
        """As a file has it: without defaults, ids or secrets."""
        values = {name: value for name, value in self.values_of(row).items() if value != self.defaults[name]}
        secrets = {name: {"env": self._variable(row, name)} for name in self.secrets}
        return names.to_names(values, self.references) | secrets

    def _variable(self, row: M, secret: str) -> str:
        # Commands inherit no ONBEAT_ variable. A name that is all in another script needs the id to be distinct.
        name = str(row) if str(row).isascii() else f"{row} {row.pk}"
        return re.sub(r"[^A-Z0-9]+", "_", f"onbeat {self.noun} {name} {secret}".upper())

    def store(self, entries: Sequence[Entry], context: Context) -> None:
        stored = self.match(entries, context)
        for entry in entries:
            with deferred_checks.within(entry.blamed):
                self._store(entry, stored.get(entry.pk), context)

    def match(self, entries: Sequence[Entry], context: Context) -> dict[Key, M]:
        """Set the id of each entry that is stored already, and return those rows."""
        index = context.names[self.key]
        for entry in entries:
            entry.pk = int(index.id_of(entry.label) or 0)
        # One that was renamed outside the files is still the row that they made, and gets its name back.
        matched = {entry.pk for entry in entries}
        renamed = {
            origin.key: pk
            for pk, origin in context.origins[self.key].items()
            if pk not in matched and index.name_of(pk) and context.covers(origin.source)
        }
        for entry in entries:
            if not entry.pk and entry.label in renamed:
                entry.pk = renamed[entry.label]
                index.add(entry.pk, entry.label)
        return self.rows.in_bulk([entry.pk for entry in entries if entry.pk])

    def given(self, entry: Entry, names: Names) -> JsonObject:
        """What the entry says, under the names of the stored fields. A null counts as not said."""
        values = names.to_ids(entry.written, self.references)
        return {name: value for name, value in values.items() if value is not None or name in PAUSES}

    def wanted(self, entry: Entry, row: M | None, context: Context) -> dict[str, object]:
        """Every field that the entry decides."""
        values = self.given(entry, context.names)
        for name in self.secrets:
            if isinstance(values.get(name), dict):
                variable = parsing.parse(Secret, values.pop(name)).env
                if os.environ.get(variable):
                    values[name] = os.environ[variable]
                elif row is None:
                    raise invalid(name, f"Set the environment variable {variable} to it, and apply again.")
        given = parsing.parse(self.stored_fields(), values).given()
        entry.pauses = [name for name in PAUSES if name in given and given[name] != self.defaults[name]]
        origin = context.origins[self.key].get(entry.pk)
        operators = set(PAUSES).difference(origin.pauses if origin else ())
        return {name: value for name, value in self.defaults.items() if name not in operators} | given

    def _store(self, entry: Entry, row: M | None, context: Context) -> None:
        wanted = self.wanted(entry, row, context)
        changed = _with(deepcopy(row), wanted) if row else None
        if row and changed and _differ(row, changed, wanted):
            # Checking also normalises values, which may leave nothing to change.
            definitions.check(changed)
        if row and changed and not _differ(row, changed, wanted):
            context.summary.unchanged += 1
            return
        changed = context.writes.make(partial(self._save, row.pk if row else None, wanted, context.by), self.model)
        entry.pk = changed.pk
        if row:
            context.edited.append(changed)
        if entry.label:
            context.names[self.key].add(entry.pk, entry.label)
        self.note(row, changed, context)

    def _save(self, pk: Key | None, wanted: dict[str, object], by: Actor) -> M:
        """The row is read anew, so that what the file leaves to operators stays as they have it by now."""
        row = _with(self.rows.get(pk=pk) if pk else self.model(), deepcopy(wanted))
        # An edited calendar's schedulers are planned again after the commit.
        save = definitions.store if pk and self.model is Calendar else definitions.saver(self.model, definitions.store)
        return save(row, by=by)

    def note(self, old: M | None, new: M | None, context: Context) -> None:
        before, after = (self.render(row, context.names) if row else {} for row in (old, new))
        for name in self.secrets:
            before.pop(name, None)
            if after.pop(name, None) and getattr(old, name, None) != getattr(new, name):
                after[name] = "(secret)"
        same = [name for name in after if before.get(name) == after[name]]
        before, after = ({name: value for name, value in side.items() if name not in same} for side in (before, after))
        subject = new or old
        assert subject is not None
        action = "update" if old and new else "create" if new else "delete"
        context.summary.changes.append(Change(action, self.key, self.label(subject, context.names), before, after))

    def prune(self, rows: Sequence[M], context: Context) -> None:
        for row in rows:
            self.note(row, None, context)
            context.writes.make(partial(self._delete, row.pk, context.by), self.model)

    def _delete(self, pk: Key, by: Actor) -> None:
        definitions.delete(self.rows.get(pk=pk), by=by)


class DataSources(Section[DataSource]):
    def render(self, row: DataSource, names: Names) -> JsonObject:
        """A SQLite URL is only a path, and so is exported as it is."""
        return super().render(row, names) | ({"url": row.url} if re.fullmatch("sqlite:///[^?]*", row.url) else {})


def _with(row: M, values: dict[str, object]) -> M:
    for name, value in values.items():
        setattr(row, name, value)
    return row


def _differ(old: models.Model, new: models.Model, fields: Iterable[str]) -> bool:
    return any(getattr(old, name) != getattr(new, name) for name in fields)
