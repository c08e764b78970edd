"""Checks across definitions, which must wait while several definitions are changed together."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial

Check = Callable[[], None]

_held: ContextVar[list[Check] | None] = ContextVar("held checks", default=None)


def run(check: Check) -> None:
    """At once, unless checks are being held."""
    if (waiting := _held.get()) is None:
        check()
    else:
        waiting.append(check)


@contextmanager
def within(context: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """Enter `context` now, and again for each check that is held meanwhile, so that it sees their errors too."""
    first = len(_held.get() or ())
    with context():
        yield
    if waiting := _held.get():
        waiting[first:] = [partial(_run_within, context, check) for check in waiting[first:]]


def _run_within(context: Callable[[], AbstractContextManager[None]], check: Check) -> None:
    with context():
        check()


@contextmanager
def held() -> Iterator[Check]:
    """Gives a function that runs the checks which have been held so far."""
    waiting: list[Check] = []

    def run_them() -> None:
        for check in waiting:
            check()

    token = _held.set(waiting)
    try:
        yield run_them
    finally:
        _held.reset(token)
