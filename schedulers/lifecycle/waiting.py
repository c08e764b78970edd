"""Waiting for a run to end: for the client, the commands, and a job that waits for another."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

from django.db import connection

from schedulers import db
from schedulers.errors import Conflict, NotFound
from schedulers.lifecycle import follow_ups
from schedulers.models import SchedulerExecution
from schedulers.process import clock, tracing

FIRST_PAUSE, LONGEST_PAUSE = 0.005, 0.25
IN_TRANSACTION = "A run cannot be waited for inside a transaction: nothing starts until that commits."


class Waiter:
    """How this code waits. A job's process and test mode each have their own way."""

    def waiting_for(self, execution_id: int) -> AbstractContextManager[None]:
        """Entered for the whole wait."""
        return nullcontext()

    def read(self, execution_id: int) -> SchedulerExecution:
        return read(execution_id)

    def pause(self, seconds: float, most: float) -> None:
        """`most` is the time that is left."""
        if connection.in_atomic_block:
            # A Django test's own transaction, which only test mode can see past.
            raise Conflict(IN_TRANSACTION)
        time.sleep(seconds)


#: For code that has no waiter in its context. A runner replaces it, for the threads that a job starts.
default_waiter = Waiter()
#: A factory and not a waiter, since most jobs never need one.
make_waiter: ContextVar[Callable[[], Waiter]] = ContextVar("make_waiter", default=lambda: default_waiter)


def read(execution_id: int) -> SchedulerExecution:
    if (found := SchedulerExecution.objects.filter(pk=execution_id).first()) is None:
        raise NotFound(f"There is no execution '{execution_id}'.")
    if found.finished:
        # Whoever has waited for a run may look at once for the runs that it set off.
        follow_ups.do_now(follow_ups.Kind.TRIGGERS, execution_id)
    return found


def until_finished(execution_id: int, timeout: float | None) -> Iterator[SchedulerExecution]:
    """The execution as it stands, again and again, through any outage. The last one has finished.

    Raises TimeoutError after `timeout` seconds.
    """
    waiter, pause, state = make_waiter.get()(), FIRST_PAUSE, "unknown"
    until = clock.timestamp() + (float("inf") if timeout is None else timeout)
    with waiter.waiting_for(execution_id):
        while True:
            with db.tolerating_outage():
                with tracing.untraced():
                    found = waiter.read(execution_id)
                yield found
                if found.finished:
                    return
                state = found.state
            if (left := until - clock.timestamp()) <= 0:
                raise TimeoutError(f"Execution {execution_id} is still {state} after {timeout:g} s.")
            waiter.pause(min(pause, left), left)
            pause = min(1.5 * pause, LONGEST_PAUSE)
