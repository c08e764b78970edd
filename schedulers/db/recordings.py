"""Running some code's SQLite statements again without the code, which takes a fraction of the time.

Code that is given the same answers does the same. So a replay is right if each statement gives what it gave before.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from sqlite3 import Cursor, IntegrityError
from typing import Any, NamedTuple

from django.db import connection

#: How the statements begin whose effect can be compared. Any other makes a recording unusable.
COMPARABLE = ("SELECT", "INSERT", "UPDATE", "DELETE", "SAVEPOINT", "RELEASE")


class Statement(NamedTuple):
    sql: str
    params: Any
    #: `params` has the values of many executions.
    is_many: bool
    #: The rows that it read, the last id that it inserted, or how many rows it changed.
    answer: object = None


class Recording:
    def __init__(self, any_ids_in: Sequence[str]) -> None:
        """New rows may get other ids in the tables `any_ids_in`, which nothing refers to."""
        self._any_ids = tuple(f"INSERT INTO {table} " for table in any_ids_in)
        self._statements: list[Statement] = []
        self._is_usable = True

    @contextmanager
    def listening(self) -> Iterator[None]:
        waiting = len(connection.run_on_commit)
        with connection.execute_wrapper(self._record):
            yield
        # An `on_commit` callback cannot be replayed.
        self._is_usable &= len(connection.run_on_commit) == waiting

    def _record(self, execute: Callable[..., object], sql: str, params: Any, many: bool, context: Any) -> object:
        statement, was_usable = Statement(sql, list(params) if many else params, many), self._is_usable
        # The recording stays unusable if the statement raises an error, which the code may catch.
        self._is_usable = False
        result = execute(sql, statement.params, many, context)
        if sql.startswith("SELECT"):
            # The rows of its own cursor are for the code to fetch.
            with closing(connection.create_cursor()) as cursor:
                answer = self._run(statement, cursor)
        else:
            answer = self._effect(sql, context["cursor"].cursor)
        self._statements.append(statement._replace(answer=answer))
        self._is_usable = was_usable and sql.startswith(COMPARABLE)
        return result

    def replay(self) -> bool:
        """In a transaction. Returns False, with nothing changed, if the code itself has to run."""
        if not self._is_usable:
            return False
        with connection.wrap_database_errors, closing(connection.create_cursor()) as cursor:
            cursor.execute("SAVEPOINT replay")
            try:
                is_alike = all(self._run(statement, cursor) == statement.answer for statement in self._statements)
            except IntegrityError:
                is_alike = False
            if not is_alike:
                cursor.execute("ROLLBACK TO replay")
            cursor.execute("RELEASE replay")
        return is_alike

    def _run(self, statement: Statement, cursor: Cursor) -> object:
        (cursor.executemany if statement.is_many else cursor.execute)(statement.sql, statement.params)
        rows = cursor.fetchall()
        return rows if statement.sql.startswith("SELECT") else self._effect(statement.sql, cursor)

    def _effect(self, sql: str, cursor: Cursor) -> object:
        if not sql.startswith("INSERT") or sql.startswith(self._any_ids):
            return cursor.rowcount
        return cursor.connection.execute("SELECT last_insert_rowid()").fetchone()
