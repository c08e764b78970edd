"""Column and index types that behave alike on every database."""

import json
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from django.core.exceptions import ValidationError
from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.backends.ddl_references import Statement

from schedulers.db.json_lookups import AsJSON, Key, SameText

#: The lookups that look inside the JSON. The others, such as `exact` and `icontains`, compare its text.
STRUCTURAL_LOOKUPS = {"has_key", "has_keys", "has_any_keys", "contains", "contained_by"}


_encoder = DjangoJSONEncoder(allow_nan=False)


def json_text(value: object) -> str:
    return _encoder.encode(value)


def _finite(text: str) -> float:
    """Python reads NaN, and 1e400 as infinity, but neither could be written as JSON again."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number.")
    return number


_decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _on_json(make: Any) -> Any:
    """Django's own lookup or key transform, applied to the parsed column."""
    return lambda column, *args: make(AsJSON(column), *args)


class JSONText(models.JSONField):
    """JSON in a text column. Native JSON types reorder keys, and the order of a command's arguments matters.

    Text that is not JSON, which only plain SQL can store, is read back as a string. In a lookup it has no keys.
    """

    def get_internal_type(self) -> str:
        return "TextField"

    def get_db_prep_value(self, value: object, connection: BaseDatabaseWrapper, prepared: bool = False) -> str:
        return json_text(value)

    def validate(self, value: object, model_instance: models.Model | None) -> None:
        super().validate(value, model_instance)
        try:
            json_text(value)
        except ValueError as error:
            raise ValidationError(f"Cannot be stored as JSON: {error}.") from None

    def get_transform(self, name: str) -> Any:
        return _on_json(partial(Key, name))

    def get_lookup(self, name: str) -> Any:
        lookup = SameText if name == "exact" else super().get_lookup(name)
        return _on_json(lookup) if name in STRUCTURAL_LOOKUPS else lookup

    def from_db_value(self, value: str | None, expression: object, connection: BaseDatabaseWrapper) -> Any:
        try:
            return None if value is None else _decoder.decode(value)
        except (ValueError, RecursionError):
            return value


class PartialIndex(models.Index):
    """Covers only the rows that match `where`. MySQL, which cannot do that, covers them all without a warning."""

    def __init__(self, *, fields: list[str], name: str, where: models.Q) -> None:
        super().__init__(fields=fields, name=name)
        self.where = where

    def create_sql(
        self, model: type[models.Model], schema_editor: BaseDatabaseSchemaEditor, using: str = "", **kwargs: Any
    ) -> Statement:
        condition = self.where if schema_editor.connection.features.supports_partial_indexes else None
        index = models.Index(fields=self.fields, name=self.name, condition=condition)
        return index.create_sql(model, schema_editor, using, **kwargs)

    def deconstruct(self) -> tuple[str, Sequence[object], dict[str, object]]:
        path, args, kwargs = super().deconstruct()
        return path, args, {**kwargs, "where": self.where}


class PartialUniqueIndex(PartialIndex):
    """For a column that is nearly always NULL. Django's conditional `UniqueConstraint` does nothing on MySQL."""

    def create_sql(
        self, model: type[models.Model], schema_editor: BaseDatabaseSchemaEditor, using: str = "", **kwargs: Any
    ) -> Statement:
        statement = super().create_sql(model, schema_editor, using, **kwargs)
        statement.template = statement.template.replace("CREATE INDEX", "CREATE UNIQUE INDEX")
        return statement


def one_of(name: str, field: str, choices: list[str]) -> models.CheckConstraint:
    return models.CheckConstraint(name=name, condition=models.Q(**{f"{field}__in": choices}))
