"""Writing to SQLite without its write lock, in a transaction that is rolled back."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from django.db import connection, transaction

from schedulers.db.sql import query, quoted


@contextmanager
def shadowed(tables: Collection[str], *, only: Mapping[str, str]) -> Iterator[None]:
    """Within it, each table is hidden by a temporary copy, which SQLite finds first and keeps in a file of its own.

    `only` has a SQL condition for each table of which not all rows are copied.
    """
    # A temporary table cannot refer to a permanent one. References are checked at the commit, which never comes.
    with connection.constraint_checks_disabled(), _without_lock():
        for kind, table, sql in query("SELECT type, tbl_name, sql FROM main.sqlite_master ORDER BY type DESC"):
            if table not in tables or not sql:
                continue
            if kind == "table":
                query(re.sub("^CREATE", "CREATE TEMP", sql))
                names = ", ".join(quoted(column[1]) for column in query(f"PRAGMA table_info({quoted(table)})"))
                copied = f"SELECT {names} FROM main.{quoted(table)} WHERE {only.get(table, 'TRUE')}"
                query(f"INSERT INTO temp.{quoted(table)} ({names}) {copied}")
            elif kind == "index":
                query(sql)
        # New rows get the ids that they would in the real tables.
        query("DELETE FROM temp.sqlite_sequence")
        query("INSERT INTO temp.sqlite_sequence SELECT * FROM main.sqlite_sequence")
        yield
        transaction.set_rollback(True)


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
