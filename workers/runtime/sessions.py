"""Keeping one job's database transaction and session away from the next. An unchanged connection is used again."""

import math
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from typing import Any

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.backends.utils import CursorWrapper

from schedulers import db

# MySQL runs what is in a comment that starts with `/*!`.
COMMENTS = r"(?:\s|(?:--|#).*|/\*!\d*|/\*(?s:.*?)\*/)*+"
# Statements whose effect may outlast a transaction. onbeat's own SET statements on MySQL undo themselves, and so does
# the BEGIN IMMEDIATE with which `atomic` starts on SQLite.
CHANGES_SESSION = re.compile(
    rf"{COMMENTS}(SET\s(?!LOCAL|wait_timeout)|USE\s|PRAGMA|ATTACH|LISTEN|LOCK\s|PREPARE|DECLARE\s"
    r"|CALL\s|DO\s|EXECUTE\s|RESET\s|DISCARD\s"
    r"|CREATE\s+(LOCAL\s+|GLOBAL\s+|OR\s+REPLACE\s+)?TEMP|BEGIN(?! IMMEDIATE)|START\s)",
    re.IGNORECASE,
)
# These words may change the session wherever they are in a statement.
SESSION_WORDS = ("advisory_lock", "get_lock", "set_config", "into temp ", "into temporary ", "into @", ":=")


@dataclass(slots=True)
class Session:
    """What has been done on a connection since it was made. Times are on the monotonic clock."""

    #: It has run something that may outlast a transaction.
    is_changed: bool = False
    #: Whether a transaction was open as its latest statement began.
    was_in_transaction: bool = False
    #: When it last began a statement outside a transaction. So this is when an open one began.
    began: float = -math.inf
    #: When it last ran anything but a SELECT.
    wrote: float = -math.inf


def watch() -> None:
    """From now on, keep a `Session` for each new connection."""
    callproc = CursorWrapper.callproc

    @wraps(callproc)
    def noting(cursor: Any, *args: Any, **named: Any) -> Any:
        _note(cursor.db, "CALL ")
        return callproc(cursor, *args, **named)

    # Django passes every statement but this kind through a connection's wrappers.
    CursorWrapper.callproc = noting  # type: ignore[method-assign,assignment]
    connection_created.connect(_watch_session)


def of(connection: BaseDatabaseWrapper) -> Session:
    return getattr(connection, "onbeat_session", None) or Session()


def is_changed(connection: BaseDatabaseWrapper) -> bool:
    return connection.connection is not None and (not connection.autocommit or of(connection).is_changed)


def end(opened: list[BaseDatabaseWrapper] | None = None, *, close_all: bool = False) -> bool:
    """Replace each of this thread's connections that a job has changed. Returns whether one had a transaction open."""
    left_open = False
    for connection in connections.all(initialized_only=True) if opened is None else opened:
        if connection.connection is None and not connection.in_atomic_block:
            continue
        is_open = db.in_transaction(connection)
        if close_all or is_open or is_changed(connection):
            left_open |= is_open
            # Inside `atomic`, closing would leave the connection unusable until that block ended, which it never will.
            connection.in_atomic_block, connection.atomic_blocks = False, []
            with suppress(Error):
                connection.close()
    return left_open


def close_broken(opened: Sequence[BaseDatabaseWrapper]) -> None:
    """A connection that the server has dropped would otherwise fail every later query of this thread."""
    for connection in opened:
        if connection.errors_occurred and connection.connection is not None:
            connection.errors_occurred = False
            if not connection.is_usable():
                end([connection], close_all=True)


def changes_session(sql: object) -> bool:
    """True when in doubt, which only costs the next job a new connection."""
    if not isinstance(sql, str):
        return True
    if any(map(sql.lower().__contains__, SESSION_WORDS)):
        return True
    return bool(CHANGES_SESSION.match(sql)) or any(map(CHANGES_SESSION.match, sql.split(";")[1:]))


def _watch_session(connection: Any, **_: object) -> None:
    connection.onbeat_session = Session()
    if _noting not in connection.execute_wrappers:
        # Django removes a wrapper that a job adds from the end of the list.
        connection.execute_wrappers.insert(0, _noting)


def _noting(execute: Callable[..., Any], sql: object, params: object, many: bool, context: dict[str, Any]) -> object:
    _note(context["connection"], sql)
    return execute(sql, params, many, context)


def _note(connection: BaseDatabaseWrapper, sql: object) -> None:
    now, session = time.monotonic(), of(connection)
    session.is_changed = session.is_changed or changes_session(sql)
    session.was_in_transaction = db.in_transaction(connection)
    if not session.was_in_transaction:
        session.began = now
    if not (isinstance(sql, str) and sql.lstrip()[:6].upper() == "SELECT"):
        session.wrote = now
