"""The parts of hand-written SQL that differ between SQLite, PostgreSQL and MySQL."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

from django.db import (
    DEFAULT_DB_ALIAS,
    connection,
    connections,
    models,
)
from django.db.utils import load_backend

M = TypeVar("M", bound=models.Model)


def server_time() -> datetime:
    statement = "SELECT clock_timestamp()" if vendor() == "postgresql" else "SELECT UTC_TIMESTAMP(6)"
    return aware(query(statement)[0][0])


def aware(value: datetime) -> datetime:
    """A time that a raw query returned."""
    return value if value.tzinfo else value.replace(tzinfo=UTC)


def stored(value: datetime) -> str:
    """A time as a raw statement takes it."""
    return stored_time(value, vendor())


@lru_cache(maxsize=4096)
def stored_time(value: datetime, vendor: str) -> str:
    utc = value.astimezone(UTC)
    return str(utc if vendor == "postgresql" else utc.replace(tzinfo=None))


def storable(text: str, limit: int) -> str:
    """Text from a job, cut to `limit` characters and without what a database refuses."""
    cut = text if len(text) <= limit else text[: limit - 1] + "…"
    return cut.replace("\0", "\ufffd").encode(errors="replace").decode()


def quoted(name: str) -> str:
    return f"`{name}`" if vendor() == "mysql" else f'"{name}"'


def table(model: type[models.Model]) -> str:
    return quoted(model._meta.db_table)


def quotient(dividend: str, divisor: int) -> str:
    """Division of whole numbers, rounded down."""
    return f"({dividend}) {'DIV' if vendor() == 'mysql' else '/'} {divisor:d}"


def skip_locked() -> str:
    """SQLite needs no row locks: a write transaction has the whole database."""
    return "" if vendor() == "sqlite" else "FOR UPDATE SKIP LOCKED"


def has_no_key_locks() -> bool:
    """Whether a row can be locked without holding up inserts that refer to it."""
    return connection.features.has_select_for_no_key_update


def query(statement: str, params: Sequence[Any] | Mapping[str, Any] | None = None) -> list[tuple[Any, ...]]:
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(statement, params)
        return list(cursor.fetchall()) if cursor.description else []


def columns_of(shape: type[NamedTuple], **expressions: str) -> str:
    """A select list in the order of the tuple's fields. One that is given no expression is a column of the row `e`."""
    return ", ".join(expressions.get(name) or f"e.{quoted(name)}" for name in shape._fields)


def listed(numbers: Sequence[int]) -> str:
    """Whole numbers, ready to stand in a statement."""
    return ",".join([f"{number:d}" for number in numbers])


def least(*expressions: str) -> str:
    return f"{'MIN' if vendor() == 'sqlite' else 'LEAST'}({', '.join(expressions)})"


def epoch(value: datetime | str | float) -> float:
    """Seconds since 1970, from a time as a raw query returns it. SQLite gives a subquery's as text."""
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    return aware(value).timestamp() if isinstance(value, datetime) else value


def digest(*parts: object) -> int:
    """A number that stands for these JSON values. Unlike text, it compares alike under every collation."""
    text = json.dumps(parts, sort_keys=True)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def vendor() -> str:
    """`connection.vendor`, without the slow lookup of this thread's connection."""
    return _vendor_of(connections.settings[DEFAULT_DB_ALIAS]["ENGINE"])


@cache
def _vendor_of(engine: str) -> str:
    return load_backend(engine).DatabaseWrapper.vendor


def distinct(model: type[models.Model], column: str, where: str) -> list[Any]:
    """A column's values, in order. It hops from one to the next in an index, where DISTINCT would read every row."""
    found: list[Any] = []
    chosen = f"SELECT {column} FROM {table(model)} WHERE {where}"
    while row := query(f"{chosen} {f'AND {column} > %s' if found else ''} ORDER BY 1 LIMIT 1", found[-1:]):
        found.append(row[0][0])
    return found


def rows_by_id(
    model: type[models.Model], ids: Collection[int], columns: Sequence[str], *, lock: bool = False
) -> dict[int, dict[str, object]]:
    """Plain columns, `id` among them, at a tenth of the ORM's cost. With `lock`, rows that others hold are left out."""
    if not ids:
        return {}
    chosen = f"SELECT {', '.join(columns)} FROM {table(model)} WHERE id IN ({listed(list(ids))})"
    rows = query(f"{chosen} {skip_locked() if lock else ''}")
    named: list[dict[str, Any]] = [
        {column: aware(value) if type(value) is datetime else value for column, value in zip(columns, row, strict=True)}
        for row in rows
    ]
    return {row["id"]: row for row in named}


def instances(model: type[M], where: str, params: Sequence[object] = ()) -> list[M]:
    """The rows that a SQL condition picks. Building the same query in the ORM takes longer than running it."""
    return list(model._default_manager.raw(f"SELECT * FROM {table(model)} WHERE {where}", params))


def firsts(*selects: str) -> list[datetime | None]:
    """In one round trip: the earliest value of each query, whose one column is a time."""
    [row] = query("SELECT " + ", ".join(f"({select} ORDER BY 1 LIMIT 1)" for select in selects))
    return [None if value is None else datetime.fromtimestamp(epoch(value), UTC) for value in row]


def row_version(model: type[models.Model], alias: str) -> str:
    """As SQL: a value that changes whenever the row does, even by plain SQL."""
    if vendor() == "postgresql":
        return f"{alias}.xmin::text || {alias}.ctid::text"
    return columns_version(model._meta.concrete_fields, alias)


def columns_version(fields: Iterable[models.Field], alias: str) -> str:
    """As SQL: a value that changes whenever one of these columns does, whatever they hold."""
    columns = [f"{alias}.{quoted(str(field.column))}" for field in fields]
    if vendor() == "postgresql":
        return f"ROW({', '.join(columns)})::text"
    values = [f"QUOTE({column})" for column in columns]
    if vendor() == "sqlite":
        return "CAST(" + " || ',' || ".join(values) + " AS BLOB)"
    # The text itself would compare equal to one that differs in case.
    return f"SHA2(CONCAT_WS(',', {', '.join(values)}), 256)"
