"""What differs between SQLite, PostgreSQL and MySQL, and bulk writes that skip model instances."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.db import (
    DEFAULT_DB_ALIAS,
    Error,
    InterfaceError,
    InternalError,
    OperationalError,
    connection,
    connections,
    models,
    transaction,
)
from django.db.models.expressions import RawSQL

# The database is out of reach, full, locked, read-only or in a deadlock, or it ended a frozen session.
TRANSIENT = (OperationalError, InterfaceError, InternalError)

# The drivers also put faults of the statement itself in those classes: unknown names, and values or rows too large.
HOPELESS_SQLSTATES = ("25P02", "2B", "2D", "54")
HOPELESS_MYSQL = {1052, 1054, 1093, 1116, 1118, 1153, 1242, 1267, 1271, 1292, 1305, 1364, 1390, 1644, 1690}
HOPELESS_SQLITE = {"SQLITE_ERROR"}

# A process frozen inside a transaction loses its connection, and so its locks, after this long.
FROZEN_SECONDS = 10
# The same for an operation, which may work on thousands of items between two statements.
OPERATION_SECONDS = 60

# The most that one statement may take on the oldest SQLite.
MAX_PARAMETERS = 999

Row = Mapping[str, Any]


class UtcNow(models.Func):
    """The time in UTC, whatever zone the session that runs the statement is in."""

    template = "CURRENT_TIMESTAMP"
    output_field = models.DateTimeField()
    allowed_default = True

    def as_mysql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        return self.as_sql(compiler, connection, template="UTC_TIMESTAMP(6)")

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        return self.as_sql(compiler, connection, template="STRFTIME('%%%%Y-%%%%m-%%%%d %%%%H:%%%%M:%%%%f', 'NOW')")


class Microseconds(models.Func):
    """A time column as whole microseconds since 1970."""

    template = "(date_part('epoch', %(expressions)s) * 1000000)::bigint"
    output_field = models.BigIntegerField()

    def as_mysql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        return self.as_sql(compiler, connection, template="TIMESTAMPDIFF(MICROSECOND, '1970-01-01', %(expressions)s)")

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        # Its own date functions stop at milliseconds.
        seconds = "ROUND((julianday(substr(%(expressions)s, 1, 19)) - 2440587.5) * 86400)"
        fraction = "CAST('0' || substr(%(expressions)s, 20) AS REAL)"
        return self.as_sql(compiler, connection, template=f"CAST(ROUND({seconds} * 1e6 + {fraction} * 1e6) AS INTEGER)")


def server_time() -> datetime:
    statement = "SELECT clock_timestamp()" if connection.vendor == "postgresql" else "SELECT UTC_TIMESTAMP(6)"
    return aware(query(statement)[0][0])


def aware(value: datetime) -> datetime:
    """A time that a raw query returned."""
    return value if value.tzinfo else value.replace(tzinfo=UTC)


def stored(value: Any) -> Any:
    """A value as a raw statement takes it."""
    return _stored_time(value, connection.vendor) if isinstance(value, datetime) else value


@lru_cache(maxsize=4096)
def _stored_time(value: datetime, vendor: str) -> str:
    utc = value.astimezone(UTC)
    return str(utc if vendor == "postgresql" else utc.replace(tzinfo=None))


def storable(text: str, limit: int) -> str:
    """Text from a job, cut to `limit` characters and without what a database refuses."""
    cut = text if len(text) <= limit else text[: limit - 1] + "…"
    return cut.replace("\0", "\ufffd").encode(errors="replace").decode()


def quoted(name: str) -> str:
    return connection.ops.quote_name(name)


def table(model: type[models.Model]) -> str:
    return quoted(model._meta.db_table)


def quotient(dividend: str, divisor: int) -> str:
    """Division of whole numbers, rounded down."""
    return f"({dividend}) {'DIV' if connection.vendor == 'mysql' else '/'} {divisor:d}"


def skip_locked() -> str:
    """SQLite needs no row locks: a write transaction has the whole database."""
    return "" if connection.vendor == "sqlite" else "FOR UPDATE SKIP LOCKED"


def has_no_key_locks() -> bool:
    """Whether a row can be locked without holding up inserts that refer to it."""
    return connection.features.has_select_for_no_key_update


def query(statement: str, params: Sequence[Any] | Mapping[str, Any] | None = None) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, params)
        return list(cursor.fetchall()) if cursor.description else []


def may_pass(error: BaseException) -> bool:
    """Whether the same write may succeed later."""
    return isinstance(error, TRANSIENT) and not (
        (getattr(error.__cause__, "sqlstate", None) or "").startswith(HOPELESS_SQLSTATES)
        or getattr(error.__cause__, "sqlite_errorname", None) in HOPELESS_SQLITE
        or not HOPELESS_MYSQL.isdisjoint(error.args[:1])
    )


@contextmanager
def short_transaction(*, savepoint: bool = True, seconds: int | None = None) -> Iterator[None]:
    """A transaction that holds locks which other processes need, and so must not outlast a frozen owner."""
    # Somebody else's transaction is theirs to bound. The second limit is for an owner that stops reading a result.
    vendor = None if connection.in_atomic_block else connection.vendor
    # The lifecycle's statements all have an index. Statistics lag behind a burst, and would have them scan the table.
    plans = "" if seconds else "; SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
    seconds = seconds or FROZEN_SECONDS
    try:
        with transaction.atomic(savepoint=savepoint):
            if vendor == "postgresql":
                limit = f"'{seconds}s'"
                limits = (
                    f"SET LOCAL idle_in_transaction_session_timeout = {limit}; SET LOCAL tcp_user_timeout = {limit}"
                )
                query(limits + plans)
            elif vendor == "mysql":
                query(f"SET wait_timeout = {seconds}, net_write_timeout = {seconds}")
                transaction.on_commit(_lift_limits)
            yield
    except BaseException:
        if vendor == "mysql":
            _lift_limits()
        raise


@contextmanager
def operation() -> Iterator[None]:
    """The transaction of one request. Unbounded, a web host that vanished would stop its schedulers for hours."""
    with short_transaction(seconds=OPERATION_SECONDS):
        yield


def read_in_index_order() -> None:
    """For the rest of a transaction that takes the first rows of a long line.

    Without fresh statistics, PostgreSQL would fetch the whole line and sort it, for each batch.
    """
    if connection.vendor == "postgresql":
        query("SET LOCAL enable_bitmapscan = off")


def _lift_limits() -> None:
    """MySQL has no setting that lasts for one transaction."""
    with tolerating_outage():
        if connection.connection is not None:
            query("SET wait_timeout = DEFAULT, net_write_timeout = DEFAULT")


def after_commit(action: Callable[[], object]) -> None:
    """Run `action` once the open transaction commits. If it fails, that is logged and the commit stands."""
    transaction.on_commit(lambda: action(), robust=True)


def reconnect() -> None:
    """Drop this thread's connection, so that the next query opens a new one."""
    if not connection.in_atomic_block:
        with suppress(Error):
            connection.close()


@contextmanager
def tolerating_outage() -> Iterator[None]:
    """For work that is repeated soon anyway."""
    try:
        yield
    except TRANSIENT:
        reconnect()


def create_all(objects: Sequence[models.Model]) -> None:
    """Insert model instances and give each its id, which MySQL reports only one row at a time."""
    if len(objects) < 2 or not connection.features.can_return_rows_from_bulk_insert:
        for instance in objects:
            instance.save(force_insert=True)
        return
    if connection.vendor == "mysql":
        type(objects[0])._default_manager.bulk_create(objects, batch_size=500)
        return
    # bulk_create would spend most of its time compiling each value on its own.
    model, db = type(objects[0]), connections[DEFAULT_DB_ALIAS]
    fields = [field for field in model._meta.concrete_fields if not field.generated and not field.primary_key]
    rows: list[dict[Any, Any]] = [
        {field.column: getattr(instance, field.attname) for field in fields} for instance in objects
    ]
    for field in fields:
        if field.is_relation or isinstance(field, models.JSONField):
            for row in rows:
                value = field.get_db_prep_save(row[field.column], db)
                row[field.column] = str(value) if isinstance(value, UUID) else value
    with transaction.atomic(savepoint=False):
        if connection.vendor == "postgresql":
            reserve = "SELECT nextval(pg_get_serial_sequence(%s, 'id')) FROM generate_series(1, %s)"
            ids = [pk for (pk,) in query(reserve, [table(model), len(rows)])]
            insert_rows(model, [{"id": pk, **row} for pk, row in zip(ids, rows, strict=True)])
        else:
            # A SQLite transaction is the only writer, so its ids are consecutive.
            insert_rows(model, rows)
            [(last,)] = query("SELECT last_insert_rowid()")
            ids = list(range(last - len(rows) + 1, last + 1))
    for instance, pk in zip(objects, ids, strict=True):
        instance.pk, instance._state.adding, instance._state.db = pk, False, db.alias


def insert_rows(model: type[models.Model], rows: Sequence[Row], *, skip_duplicates: bool = False) -> None:
    """Insert rows, given by column name, in order. Columns that are not named take their database default."""
    if not rows:
        return
    names = list(rows[0])
    columns = ", ".join(map(quoted, names))
    head = f"INSERT INTO {table(model)} ({columns})"
    tail = ""
    if skip_duplicates:
        tail = "ON DUPLICATE KEY UPDATE id = id" if connection.vendor == "mysql" else "ON CONFLICT DO NOTHING"
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            source, parameters = _recordset(model, names, rows)
            cursor.execute(f"{head} SELECT {columns} FROM {source} {tail}", parameters)
        else:
            marks, vendor = ", ".join(["%s"] * len(names)), connection.vendor
            values = [_all_stored(map(row.__getitem__, names), vendor) for row in rows]
            cursor.executemany(f"{head} VALUES ({marks}) {tail}", values)


def update_rows(model: type[models.Model], rows: Sequence[Row]) -> None:
    """Write each row's columns to the row with its `id`."""
    if not rows:
        return
    names = [name for name in rows[0] if name != "id"]
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            changes = ", ".join(f"{quoted(name)} = v.{quoted(name)}" for name in names)
            source, parameters = _recordset(model, ["id", *names], rows)
            cursor.execute(
                f"UPDATE {table(model)} t SET {changes} FROM (SELECT * FROM {source}) v"
                " WHERE t.id = v.id AND t.id = ANY(%s::bigint[])",
                [*parameters, array([row["id"] for row in rows])],
            )
            return
        size = MAX_PARAMETERS // len(names)
        for start in range(0, len(rows), size):
            cursor.execute(*_update_by_case(model, names, rows[start : start + size]))


def _update_by_case(model: type[models.Model], names: Sequence[str], rows: Sequence[Row]) -> tuple[str, list[Any]]:
    ids = [row["id"] for row in rows]
    by_id = "CASE id " + " ".join([f"WHEN {pk:d} THEN %s" for pk in ids]) + " END"
    changes, parameters = [], []
    for name in names:
        values = [row[name] for row in rows]
        alike = values.count(values[0]) == len(values)
        changes.append(f"{quoted(name)} = {'%s' if alike else by_id}")
        parameters += _all_stored(values[:1] if alike else values, connection.vendor)
    return f"UPDATE {table(model)} SET {', '.join(changes)} WHERE id IN ({listed(ids)})", parameters


def _all_stored(values: Iterable[Any], vendor: str) -> list[Any]:
    """Asking the connection for its vendor takes longer than converting a value."""
    return [_stored_time(value, vendor) if isinstance(value, datetime) else value for value in values]


def listed(numbers: Sequence[int]) -> str:
    """Whole numbers, ready to stand in a statement."""
    return ",".join([f"{number:d}" for number in numbers])


def numbers(values: Iterable[int]) -> RawSQL:
    """For an `__in` filter with any number of ids."""
    return RawSQL(listed(list(values)) or "-1", [])


def array(numbers: Sequence[int]) -> str:
    return "{" + listed(numbers) + "}"


def _recordset(model: type[models.Model], names: Sequence[str], rows: Sequence[Row]) -> tuple[str, list[str]]:
    """The rows as a FROM list for PostgreSQL. Most columns are alike in a batch, and those are sent once."""
    types = {field.column: field.cast_db_type(connection) for field in model._meta.concrete_fields}
    values = {name: [row[name] for row in rows] for name in names}
    alike = [name for name in names[1:] if values[name].count(values[name][0]) == len(rows)]
    varying = [name for name in names if name not in alike]

    def columns(chosen: list[str]) -> str:
        return ", ".join(f"{quoted(name)} {types[name]}" for name in chosen)

    source = f"json_to_recordset(%s::json) AS each_row({columns(varying)})"
    parameters = [_as_json([{name: row[name] for name in varying} for row in rows])]
    if alike:
        source += f", json_to_record(%s::json) AS every_row({columns(alike)})"
        parameters.append(_as_json({name: rows[0][name] for name in alike}))
    return source, parameters


def _as_json(rows: Row | Sequence[Row]) -> str:
    return json.dumps(rows, default=lambda moment: _stored_time(moment, "postgresql"), separators=(",", ":"))
