"""Writing many rows in few statements, without the cost of model instances."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple
from uuid import UUID

from django.db import (
    DEFAULT_DB_ALIAS,
    connection,
    connections,
    models,
    transaction,
)

from schedulers.db import sql
from schedulers.db.batching import batches, batches_by_size
from schedulers.db.sql import listed, query, quoted, stored_time, table

# The most that one statement may take on the oldest SQLite.
MAX_PARAMETERS = 999
# A CASE is tried branch by branch for each row, so a long one is slow.
CASES = 200
# MySQL would refuse to copy a date such as 2030-00-00, which a laxer session stored. To the others this is a comment.
ANY_DATE = "/*+ SET_VAR(sql_mode = 'ALLOW_INVALID_DATES') */"

#: By column name.
Row = Mapping[str, Any]


class Fragment(NamedTuple):
    """Part of a statement, and the values of its placeholders."""

    sql: str
    values: Sequence[Any]


def create_all(objects: Sequence[models.Model]) -> None:
    """Insert model instances and give each its id."""
    creator(objects)()


def creator(objects: Sequence[models.Model]) -> Callable[[], object]:
    """`create_all` in two parts: this converts the values, and the function that it returns inserts them."""
    if len(objects) < 2 or not connection.features.can_return_rows_from_bulk_insert:
        # MySQL reports ids only one row at a time.
        return partial(_save_each, objects)
    model = type(objects[0])
    if sql.vendor() == "mysql":
        return lambda: model._default_manager.bulk_create(objects, batch_size=500)
    # bulk_create would spend most of its time compiling each value on its own.
    fields = [field for field in model._meta.concrete_fields if not field.generated and not field.primary_key]
    return partial(_create, objects, _rows_of(objects, fields))


def _save_each(objects: Sequence[models.Model]) -> None:
    for instance in objects:
        instance.save(force_insert=True)


def _create(objects: Sequence[models.Model], rows: Sequence[Row]) -> None:
    model = type(objects[0])
    with transaction.atomic(savepoint=False):
        if sql.vendor() == "postgresql":
            reserve = "SELECT nextval(pg_get_serial_sequence(%s, 'id')) FROM generate_series(1, %s)"
            ids = [pk for (pk,) in query(reserve, [table(model), len(rows)])]
            insert_rows(model, [{"id": pk, **row} for pk, row in zip(ids, rows, strict=True)])
        else:
            # A SQLite transaction is the only writer, so its ids are consecutive.
            insert_rows(model, rows)
            [(last,)] = query("SELECT last_insert_rowid()")
            ids = list(range(last - len(rows) + 1, last + 1))
    for instance, pk in zip(objects, ids, strict=True):
        instance.pk, instance._state.adding, instance._state.db = pk, False, DEFAULT_DB_ALIAS


def row_of(instance: models.Model, attributes: frozenset[str]) -> dict[str, object]:
    """These attributes of a model instance, as `update_rows` takes them."""
    return _rows_of([instance], _fields(type(instance), attributes))[0]


@lru_cache(maxsize=256)
def _fields(model: type[models.Model], attributes: frozenset[str]) -> list[models.Field]:
    return [field for field in model._meta.concrete_fields if field.attname in attributes]


def _rows_of(objects: Sequence[models.Model], fields: Sequence[models.Field]) -> list[dict[Any, Any]]:
    db = connections[DEFAULT_DB_ALIAS]
    rows = [{field.column: getattr(instance, field.attname) for field in fields} for instance in objects]
    for field in fields:
        if field.is_relation or isinstance(field, models.JSONField):
            for row in rows:
                value = field.get_db_prep_save(row[field.column], db)
                row[field.column] = str(value) if isinstance(value, UUID) else value
    return rows


def insert_rows(model: type[models.Model], rows: Sequence[Row], *, skip_duplicates: bool = False) -> None:
    """Insert rows, given by column name, in order. Columns that are not named take their database default."""
    if not rows:
        return
    names = list(rows[0])
    columns = ", ".join(map(quoted, names))
    head = f"INSERT INTO {table(model)} ({columns})"
    tail = _skipping_duplicates() if skip_duplicates else ""
    with connection.cursor() as cursor:
        if sql.vendor() == "postgresql":
            source, parameters = _recordset(model, names, rows)
            cursor.execute(f"{head} SELECT {columns} FROM {source} {tail}", parameters)
        else:
            marks, vendor = ", ".join(["%s"] * len(names)), sql.vendor()
            values = [all_stored(map(row.__getitem__, names), vendor) for row in rows]
            cursor.executemany(f"{head} VALUES ({marks}) {tail}", values)


def insert_one(model: type[models.Model], row: Row) -> int:
    """Returns its id."""
    given, vendor = {name: value for name, value in row.items() if value is not None}, sql.vendor()
    insert = f"INSERT INTO {table(model)} ({', '.join(map(quoted, given))}) VALUES ({', '.join(['%s'] * len(given))})"
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(
            f"{insert} {'RETURNING id' if vendor == 'postgresql' else ''}", all_stored(given.values(), vendor)
        )
        return cursor.fetchone()[0] if vendor == "postgresql" else cursor.lastrowid


def _skipping_duplicates() -> str:
    return "ON DUPLICATE KEY UPDATE id = id" if sql.vendor() == "mysql" else "ON CONFLICT DO NOTHING"


def update_rows(model: type[models.Model], rows: Sequence[Row]) -> None:
    """Write each row's columns to the row with its `id`."""
    if not rows:
        return
    names = [name for name in rows[0] if name != "id"]
    if len(rows) == 1:
        update_all(model, [rows[0]["id"]], {name: rows[0][name] for name in names})
        return
    with connection.cursor() as cursor:
        if sql.vendor() == "postgresql":
            changes = ", ".join(f"{quoted(name)} = v.{quoted(name)}" for name in names)
            source, parameters = _recordset(model, ["id", *names], rows)
            cursor.execute(
                f"UPDATE {table(model)} t SET {changes} FROM (SELECT * FROM {source}) v"
                " WHERE t.id = v.id AND t.id = ANY(%s::bigint[])",
                [*parameters, _array([row["id"] for row in rows])],
            )
            return
        size = MAX_PARAMETERS // len(names)
        for batch in batches(rows, size):
            cursor.execute(*_update_by_case(model, names, batch))


def update_each(model: type[models.Model], changes: str, values: Mapping[int, Sequence[str | None]]) -> None:
    """For MySQL and SQLite. `changes` is what follows SET, with a placeholder for each of a row's `values`."""
    update = f"UPDATE {table(model)} SET"
    if sql.vendor() == "sqlite":
        with connection.cursor() as cursor:
            cursor.executemany(f"{update} {changes} WHERE id = %s", [(*own, pk) for pk, own in values.items()])
        return
    # MySQL's driver would make a round trip for each row.
    for ids in batches_by_size(values, lambda pk: sum(map(len, filter(None, values[pk]))), CASES):
        cases = [_by_id(ids, column) for column in zip(*map(values.__getitem__, ids), strict=True)]
        query(
            f"{update} {changes % tuple(case.sql for case in cases)} WHERE id IN ({listed(ids)})",
            [value for case in cases for value in case.values],
        )


def update_all(model: type[models.Model], ids: Sequence[int], values: Row) -> None:
    """Give all these rows the same values."""
    changes = ", ".join(f"{quoted(name)} = %s" for name in values)
    for some in batches(ids):
        query(
            f"UPDATE {table(model)} SET {changes} WHERE id IN ({listed(some)})",
            all_stored(values.values(), sql.vendor()),
        )


def copy_columns(model: type[models.Model], ids: Sequence[int], sources: Mapping[str, str]) -> None:
    """In these rows, give each column the value of its source, whatever that holds."""
    changes = ", ".join(f"{quoted(column)} = {quoted(source)}" for column, source in sources.items())
    if ids:
        query(f"UPDATE {ANY_DATE} {table(model)} SET {changes} WHERE id IN ({listed(ids)})")


def delete_rows(model: type[models.Model], ids: Sequence[int]) -> None:
    """For rows that nothing refers to."""
    if len(ids) > 1 and sql.vendor() == "mysql":
        # Given a list, MySQL scans a small table, and waits for every row that another transaction holds.
        for some in batches(ids):
            chosen = " UNION ALL ".join(f"SELECT {pk:d} AS id" for pk in some)
            query(f"DELETE t FROM ({chosen}) v STRAIGHT_JOIN {table(model)} t FORCE INDEX (PRIMARY) ON t.id = v.id")
    elif ids:
        query(f"DELETE FROM {table(model)} WHERE id IN ({listed(ids)})")


def _update_by_case(model: type[models.Model], names: Sequence[str], rows: Sequence[Row]) -> tuple[str, list[Any]]:
    ids = [row["id"] for row in rows]
    cases = {name: _by_id(ids, [row[name] for row in rows]) for name in names}
    changes = ", ".join(f"{quoted(name)} = {case.sql}" for name, case in cases.items())
    parameters = all_stored([value for case in cases.values() for value in case.values], sql.vendor())
    return f"UPDATE {table(model)} SET {changes} WHERE id IN ({listed(ids)})", parameters


def _by_id(ids: Sequence[int], values: Sequence[object]) -> Fragment:
    """An expression that gives each row its own value."""
    if values.count(values[0]) == len(values):
        return Fragment("%s", values[:1])
    return Fragment("CASE id " + " ".join([f"WHEN {pk:d} THEN %s" for pk in ids]) + " END", values)


def all_stored(values: Iterable[object], vendor: str) -> list[Any]:
    """Asking the connection for its vendor takes longer than converting a value."""
    return [stored_time(value, vendor) if isinstance(value, datetime) else value for value in values]


def _array(numbers: Sequence[int]) -> str:
    return "{" + listed(numbers) + "}"


def _recordset(model: type[models.Model], names: Sequence[str], rows: Sequence[Row]) -> tuple[str, list[str]]:
    """The rows as a FROM list for PostgreSQL. Most columns are alike in a batch, and those are sent once."""
    types = postgresql_types(model)
    values = {name: [row[name] for row in rows] for name in names}
    alike = [name for name in names[1:] if values[name].count(values[name][0]) == len(rows)]
    varying = [name for name in names if name not in alike]

    def columns(chosen: list[str]) -> str:
        return ", ".join(f"{quoted(name)} {types[name]}" for name in chosen)

    source = f"json_to_recordset(%s::json) AS each_row({columns(varying)})"
    parameters = [as_json([{name: row[name] for name in varying} for row in rows])]
    if alike:
        source += f", json_to_record(%s::json) AS every_row({columns(alike)})"
        parameters.append(as_json({name: rows[0][name] for name in alike}))
    return source, parameters


@cache
def postgresql_types(model: type[models.Model]) -> dict[str | None, str | None]:
    return {field.column: field.cast_db_type(connection) for field in model._meta.concrete_fields}


def as_json(rows: Row | Sequence[Row]) -> str:
    return _encoder.encode(rows)


def _as_text(value: datetime | bytes) -> str:
    """As PostgreSQL reads a time or a `bytea`."""
    return stored_time(value, "postgresql") if isinstance(value, datetime) else f"\\x{value.hex()}"


_encoder = json.JSONEncoder(default=_as_text, separators=(",", ":"))
