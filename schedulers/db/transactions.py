"""The transactions that onbeat runs in."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from django.db import (
    DEFAULT_DB_ALIAS,
    connection,
    connections,
    transaction,
)
from django.db.backends.base.base import BaseDatabaseWrapper

from schedulers.db import write_lock
from schedulers.db.outages import tolerating_outage
from schedulers.db.sql import query

# A process frozen inside a transaction loses its connection, and so its locks, after this long.
FROZEN_SECONDS = 10
# The same for an operation, which may work on thousands of items between two statements.
OPERATION_SECONDS = 60
# libpq's states for a transaction that is open, and one that has failed.
POSTGRESQL_IN_TRANSACTION = (2, 3)
# Its state during a statement, whether or not that is in a transaction.
POSTGRESQL_BUSY = 1


@contextmanager
def short_transaction(*, savepoint: bool = True, seconds: int | None = None) -> Iterator[None]:
    """A transaction that holds locks which other processes need, and so must not outlast a frozen owner."""
    # Limits are set only on the outermost transaction, since an enclosing one belongs to the caller. Of the two limits
    # below, the second covers a process that stops reading a result.
    vendor = None if connection.in_atomic_block else connection.vendor
    # Every lifecycle statement has an index, but in a burst the planner's stale statistics would choose a table scan.
    plans = "" if seconds else "; SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
    in_line = write_lock.waiting_in_line(is_request=bool(seconds)) if vendor == "sqlite" else nullcontext()
    seconds = seconds or FROZEN_SECONDS
    try:
        with ExitStack() as begun:
            with in_line:
                begun.enter_context(transaction.atomic(savepoint=savepoint))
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
    if (wrapper := connections[DEFAULT_DB_ALIAS]).connection is not None or wrapper.in_atomic_block:
        wrapper.on_commit(lambda: action(), robust=True)
        return
    # Django would connect only to find that no transaction is open, and in an outage that raises.
    try:
        action()
    except Exception:
        logging.getLogger("onbeat").exception("What follows a commit has failed")


def in_transaction(wrapper: BaseDatabaseWrapper | None = None, *, if_busy: bool = False) -> bool:
    """Whether a transaction is open, by `atomic` or by a raw BEGIN. The one that wraps a Django test does not count.

    While another thread runs a statement on the connection, PostgreSQL's driver does not say. Then it gives `if_busy`.
    """
    wrapper = wrapper or connections[DEFAULT_DB_ALIAS]
    if wrapper.in_atomic_block:
        return not all(block._from_testcase for block in wrapper.atomic_blocks)  # type: ignore[attr-defined]
    if (driver := wrapper.connection) is None:
        return False
    if wrapper.vendor == "postgresql":
        status = driver.info.transaction_status
        return if_busy if status == POSTGRESQL_BUSY else status in POSTGRESQL_IN_TRANSACTION
    return bool(driver.in_transaction if wrapper.vendor == "sqlite" else getattr(driver, "server_status", 0) & 1)
