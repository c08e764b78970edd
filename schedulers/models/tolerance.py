"""Reading rows whatever plain SQL has put in them.

A value that cannot be used, such as the time 'infinity' or text in a number's column on SQLite, is read as the column's
default. So no query fails for one row, and that row can still be shown, corrected and deleted. Beat flags it.
"""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import connection, models

from schedulers import db

#: For a number, the least and the most that it may be. For text, a regular expression, and what to say if it fails.
Rule = tuple[float, float] | tuple[str, str]

ANY_NUMBER = (-(2**63) + 1, 2**63 - 1)
#: Far more than may be saved. Python can read JSON that is too deep for it to copy or to write again.
DEEPEST_JSON = 100
SQLITE_TIME = r"^\d{4}-\d\d-\d\d([ T]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)?)?\Z"

#: Django reads a sum or a calculation by the field of its column, though it need not be within that column's range.
CALCULATED = re.compile(r"SUM\(|\((?!SELECT)")
#: What is read for a time that cannot be used, in a column that may not be NULL.
STAND_IN_TIME = datetime(2000, 1, 1, tzinfo=UTC)

_rules: dict[models.Field, Rule] = {}


def tolerate(model: type[models.Model], rules: Mapping[str, Rule]) -> None:
    """Patch the model's fields to read unusable values as defaults. Migrations do not see the patch.

    A float that has no rule must be within its validators, and is never below zero.
    """
    for field in model._meta.concrete_fields:
        if field.name in rules:
            _rules[field] = rules[field.name]
        elif isinstance(field, models.FloatField):
            limits = {type(validator): getattr(validator, "limit_value", None) for validator in field.validators}
            _rules[field] = limits.get(MinValueValidator) or 0, limits.get(MaxValueValidator) or ANY_NUMBER[1]
        if not field.primary_key and not field.generated:
            field.select_format = partial(_select, field)  # type: ignore[method-assign]
        if field.is_relation:
            field.get_col = partial(_key_column, field, field.get_col)  # type: ignore[method-assign]
        if isinstance(field, models.JSONField):
            field.from_db_value = partial(_json, field.from_db_value)  # type: ignore[method-assign]
        if _is_text(field):
            field.get_db_converters = partial(_converters, field.get_db_converters)  # type: ignore[method-assign]


def unusable(model: type[models.Model], where: str) -> dict[int, list[models.Field]]:
    """By id, for the rows that have any: the fields whose values cannot be used."""
    checked = [field for field in model._meta.concrete_fields if not field.primary_key and not field.generated]
    columns = {field: db.quoted(str(field.column)) for field in checked}
    tests = {field: _usable(field, column, connection.vendor) for field, column in columns.items()}
    faults = {field: f"({columns[field]} IS NOT NULL AND NOT {test})" for field, test in tests.items() if test}
    if not faults:
        return {}
    chosen = f"FROM {db.table(model)} WHERE {where} AND ({' OR '.join(faults.values())})"
    # SQLite stops at the first false part of a condition, but works out all of a value. REGEXP needs those before it.
    flagged = ", ".join(f"CASE WHEN {fault} THEN 1 ELSE 0 END" for fault in faults.values())
    rows = db.query(f"SELECT id, {flagged} {chosen}", [])
    return {pk: [field for field, is_bad in zip(faults, flags, strict=True) if is_bad] for pk, *flags in rows}


def as_stored(name: str) -> models.Func:
    """To order by a column's index. Given its name, Django would order by the expression that reads it, and sort."""
    return models.Func(name, template="%(expressions)s")


def expected(field: models.Field) -> str:
    if isinstance(field, models.DateTimeField):
        return "Write a time such as 2030-12-15 15:00:00, in UTC."
    match _rules.get(field):
        case (str(), str() as advice):
            return advice
        case (least, most):
            return f"Write a number from {least:,} to {most:,}."
    return "Write 0 or 1." if isinstance(field, models.BooleanField) else "Write a value of the column's type."


def _usable(field: models.Field, column: str, vendor: str) -> str:
    """As SQL, or nothing where the database itself allows no other value."""
    rule, is_sqlite = _rules.get(field), vendor == "sqlite"
    if isinstance(field, models.DateTimeField):
        in_range = f"{column} BETWEEN '1000-01-02' AND '9000-01-01'"
        day = f"substr({column}, 1, 10)"
        is_time = f"""typeof({column}) = 'text' AND date({day}, '+0 days') IS {day}
            AND datetime({column}) IS NOT NULL AND {column} REGEXP '{SQLITE_TIME}'"""
        if vendor == "mysql":
            return f"({in_range} AND MONTH({column}) > 0 AND DAY({column}) > 0)"
        return f"({in_range} AND {is_time})" if is_sqlite else f"({in_range})"
    if _is_text(field):
        if rule and is_sqlite:
            # The pattern is run by Python, which could not read anything but ASCII safely.
            return f"(typeof({column}) = 'text' AND {column} NOT GLOB '*[^ -~]*' AND {column} REGEXP '{rule[0]}')"
        return f"({column} {'~' if vendor == 'postgresql' else 'REGEXP'} '{rule[0]}')" if rule else ""
    if isinstance(field, models.BooleanField):
        return f"({column} IN (0, 1))" if vendor != "postgresql" else ""
    least, most = rule or ANY_NUMBER
    if isinstance(field, models.FloatField):
        return f"({column} BETWEEN {least} AND {most})"
    is_whole = isinstance(field.target_field if isinstance(field, models.ForeignKey) else field, models.IntegerField)
    tests = [f"typeof({column}) = 'integer'"] * (is_whole and is_sqlite) + [
        f"{column} BETWEEN {least} AND {most}"
    ] * bool(rule)
    return f"({' AND '.join(tests)})" if tests else ""


def _select(field: models.Field, compiler: Any, sql: str, params: Any) -> tuple[str, Any]:
    if compiler.query.subquery:
        # The database compares these values itself, and Python never reads them.
        return sql, params
    if isinstance(field, models.FloatField | models.IntegerField) and CALCULATED.match(sql):
        return sql, params
    vendor, value = compiler.connection.vendor, sql
    if test := _usable(field, sql, vendor):
        value = f"CASE WHEN {sql} IS NULL OR {test} THEN {sql} ELSE {_stand_in(field, vendor)} END"
    if test and vendor == "mysql" and isinstance(field, models.IntegerField):
        # With an unsigned column, the CASE would be a decimal.
        value = f"CAST({value} AS SIGNED)"
    if vendor == "sqlite" and _is_text(field):
        # Python's driver fails the whole query for one value that is not UTF-8.
        value = f"CAST({value} AS BLOB)"
    return value, [*params] * (value.count(sql) if params else 1)


def _key_column(field: models.Field, own: Any, alias: str, output_field: models.Field | None = None) -> Any:
    """Left to itself, Django would read a foreign key by the format of the field that it refers to."""
    return own(alias, output_field or field)


def _stand_in(field: models.Field, vendor: str) -> str:
    if field.is_relation and field.name != "created_by":
        return "-1"
    if field.null:
        return "NULL"
    if isinstance(field, models.DateTimeField):
        return f"{'TIMESTAMP ' if vendor == 'mysql' else ''}'{STAND_IN_TIME:%F %T}'"
    return repr(default) if isinstance(default := field.get_default(), str) else f"{default:g}"


def _is_text(field: models.Field) -> bool:
    return isinstance(field, models.CharField | models.TextField | models.JSONField)


def _converters(own: Any, connection: Any) -> list[Any]:
    return [_decoded, *own(connection)] if connection.vendor == "sqlite" else own(connection)


def _json(own: Any, text: Any, expression: object, connection: object) -> object:
    """JSON that is nested too deep is read as a string, as is text that is not JSON."""
    value = own(text, expression, connection)
    if not isinstance(text, str) or text.count("[") + text.count("{") <= DEEPEST_JSON:
        return value
    level = [value]
    for _ in range(DEEPEST_JSON):
        nested = (item for item in level if isinstance(item, dict | list))
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    return text if level else value


def _decoded(value: object, expression: object, connection: object) -> object:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
