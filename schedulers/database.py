"""What differs between SQLite, PostgreSQL and MySQL, and the transactions that onbeat runs in."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from django.db import (
    Error,
    InterfaceError,
    InternalError,
    OperationalError,
    connection,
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
    return stored_time(value, connection.vendor) if isinstance(value, datetime) else value


@lru_cache(maxsize=4096)
def stored_time(value: datetime, vendor: str) -> str:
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


def listed(numbers: Sequence[int]) -> str:
    """Whole numbers, ready to stand in a statement."""
    return ",".join([f"{number:d}" for number in numbers])


def numbers(values: Iterable[int]) -> RawSQL:
    """For an `__in` filter with any number of ids."""
    return RawSQL(listed(list(values)) or "-1", [])
