"""The users and groups that definitions name. One that is missing is added; none is ever changed or pruned."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.db.models import Model
from pydantic import BaseModel, Field

from schedulers.definition_files.entries import Entry
from schedulers.definition_files.names import Index, Key, Names
from schedulers.definition_files.sections import Context, Section
from schedulers.errors import invalid
from schedulers.operations import audit, definitions
from schedulers.text import parsing
from schedulers.text.json_types import JsonObject


class Named(parsing.Fields):
    name: parsing.Name


class UserFields(Named):
    """Added with no password, unless it exists."""

    email: parsing.Text = ""
    active: bool = True
    groups: list[parsing.Name] = Field([], description="The groups that it gets mail through.")


class UserIndex(Index):
    """A host project may have millions, so each is looked up when it is first asked for."""

    def id_of(self, name: str) -> Key | None:
        if name not in self.ids:
            self._find(**{get_user_model().USERNAME_FIELD: name})
        return self.ids.get(name)

    def name_of(self, pk: object) -> str | None:
        if str(pk) not in self.names:
            self._find(pk=pk)
        return self.names.get(str(pk))

    def add(self, pk: object, name: str) -> None:
        self.names[str(pk)], self.ids[name] = name, pk if isinstance(pk, int) else str(pk)

    def _find(self, **lookup: object) -> None:
        with suppress(ValidationError, ValueError, TypeError):
            if user := get_user_model()._default_manager.filter(**lookup).first():
                self.add(user.pk, str(user.get_username()))


class Additions(Section):
    """A row that is missing is added, and that is all."""

    owned = False
    fields: type[Named] = Named

    def written_fields(self) -> type[BaseModel]:
        return self.fields

    def exported(self, names: Names) -> Iterable[Model]:
        return self.rows.in_bulk(names.mentioned[self.key]).values()

    def render(self, row: Model, names: Names) -> JsonObject:
        return {"name": row.serializable_value("name")}

    def store(self, entries: Sequence[Entry], context: Context) -> None:
        for entry in entries:
            with entry.blamed():
                given = parsing.parse(self.fields, entry.written)
                if context.names[self.key].id_of(entry.label) is not None:
                    context.summary.unchanged += 1
                    continue
                row = context.writes.make(partial(self.add, given, context), self.model)
            context.names[self.key].add(row.pk, entry.label)
            self.note(None, row, context)

    def add(self, given: Named, context: Context) -> Model:
        return definitions.save(self.model(name=given.name), by=context.by)


class Users(Additions):
    fields = UserFields

    def index(self) -> Index:
        return UserIndex({})

    def exported(self, names: Names) -> Iterable[Model]:
        groups = names.mentioned["groups"]
        members = self.rows.filter(groups__in=groups) if groups else ()
        return {*super().exported(names), *members}

    def render(self, row: Any, names: Names) -> JsonObject:
        values = {"name": str(row.get_username()), "email": getattr(row, row.get_email_field_name(), "")}
        if groups := names.mentioned["groups"]:
            values["groups"] = sorted(row.groups.filter(pk__in=groups).values_list("name", flat=True))
        return {name: value for name, value in values.items() if value} | ({} if row.is_active else {"active": False})

    def add(self, given: Named, context: Context) -> Model:
        assert isinstance(given, UserFields)
        user: Any = self.model()
        setattr(user, user.get_email_field_name(), given.email)
        setattr(user, user.USERNAME_FIELD, given.name)
        user.is_active = given.active
        user.set_unusable_password()
        user.full_clean()
        try:
            user.save()
        except IntegrityError as error:
            raise invalid("name", f"This project's users need more than a name, so add it there: {error}") from None
        for group in given.groups:
            user.groups.add(pk := context.names.id_of("groups", group, "groups"))
            context.names.mentioned["groups"].add(pk)
        audit.record(context.by, "create", "user", [audit.Change(user.pk, after=given.given())])
        return user
