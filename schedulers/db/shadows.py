"""Writing to SQLite without its write lock, in a transaction that is rolled back."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db import connection, transaction

from schedulers.db.sql import query, quoted

#: Finds the table that a statement writes to. A word that is no table's name is passed over.
WRITTEN = re.compile(r'\b(?:INTO|UPDATE|DELETE\s+FROM)\s+(?:/\*.*?\*/\s*)?"?(\w+)', re.IGNORECASE)


@contextmanager
def shadowed(*, only: Callable[[], Mapping[str, str]]) -> Iterator[None]:
    """Within it, a table is hidden by a temporary copy before it is written to. SQLite keeps that in a file of its own.

    `only` gives a SQL condition for each table of which not all rows are copied. Those tables are hidden from the
    start. It is called inside the transaction, so it reads the same rows as are copied.
    """

    def copying_first(execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
        for table in tables.intersection(WRITTEN.findall(sql)):
            # SQLite is asked each time, since rolling back to a savepoint drops the copies made after it.
            with _unwatched():
                if not query("SELECT 1 FROM temp.sqlite_master WHERE name = %s", [table]):
                    _copy(table, "TRUE")
        return execute(sql, *rest)

    # A temporary table cannot refer to a permanent one. References are checked at the commit, which never comes.
    with connection.constraint_checks_disabled(), _without_lock():
        tables = {name for (name,) in query("SELECT name FROM main.sqlite_master WHERE sql GLOB 'CREATE TABLE*'")}
        for table, condition in only().items():
            _copy(table, condition)
        with connection.execute_wrapper(copying_first):
            yield
        transaction.set_rollback(True)


@contextmanager
def _unwatched() -> Iterator[None]:
    """The statements that make a copy are no part of the caller's work, which a `Recording` may be listening to."""
    wrappers, connection.execute_wrappers = connection.execute_wrappers, []
    try:
        yield
    finally:
        connection.execute_wrappers = wrappers


def _copy(table: str, condition: str) -> None:
    statements = "SELECT sql FROM main.sqlite_master WHERE tbl_name = %s AND type = %s AND sql IS NOT NULL"
    [(create,)] = query(statements, [table, "table"])
    query(create.replace("CREATE", "CREATE TEMP", 1))
    names = ", ".join(quoted(column[1]) for column in query(f"PRAGMA table_info({quoted(table)})"))
    query(f"INSERT INTO temp.{quoted(table)} ({names}) SELECT {names} FROM main.{quoted(table)} WHERE {condition}")
    for (index,) in query(statements, [table, "index"]):
        query(index)
    if "AUTOINCREMENT" in create:
        # New rows get the ids that they would in the real table.
        query("DELETE FROM temp.sqlite_sequence WHERE name = %s", [table])
        query("INSERT INTO temp.sqlite_sequence SELECT * FROM main.sqlite_sequence WHERE name = %s", [table])


@contextmanager
def _without_lock() -> Iterator[None]:
    """A transaction that locks a file only once it writes to it, whatever the settings' `transaction_mode`."""
    connection.ensure_connection()
    mode = connection.transaction_mode  # type: ignore[attr-defined]
    connection.transaction_mode = None  # type: ignore[attr-defined]
    try:
        with transaction.atomic():
            yield
    finally:
        connection.transaction_mode = mode  # type: ignore[attr-defined]
