"""An `apply` that holds SQLite's write lock only to write.

Reading, comparing and checking are done in a rehearsal, which is a dry run. Its writes are then made again for real.
Each checks for itself that what it relies on still holds, so an edit that somebody makes in between is not lost.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db import IntegrityError, transaction
from django.db.models import Count, Max, Model, signals

from schedulers import db
from schedulers.errors import Conflict
from schedulers.models import Origin
from schedulers.operations import deferred_checks, dry_runs

T = TypeVar("T")

#: After so many have been overtaken by other people's changes, all the work is done under the lock.
MOST_REHEARSALS = 2


class Overtaken(Exception):
    """What a rehearsal read has changed."""


class Writes:
    """Every write of one `apply`, with the rows that it gave."""

    def __init__(self) -> None:
        self.origins = _origins_version()
        self.made: list[tuple[Callable[[], object], list[object]]] = []

    def make(self, write: Callable[[], T]) -> T:
        """`write` must work a second time, after the first has been rolled back."""
        result = write()
        self.made.append((write, _identities(result)))
        return result

    def repeat(self) -> None:
        with db.operation(), deferred_checks.held() as run_held_checks:
            if _origins_version() != self.origins:
                raise Overtaken
            for write, rehearsed in self.made:
                # Later writes refer to new rows by the ids that the rehearsal gave them.
                if _identities(write()) != rehearsed:
                    raise Overtaken
            run_held_checks()


def commit(work: Callable[[Writes], T], models: Iterable[type[Model]]) -> T:
    """Do `work`, which may write to these models, all or nothing."""
    # A host project's receiver, such as one that mails a new user, must not hear of a row twice.
    is_heard = any(sent.has_listeners(model) for model in models for sent in (signals.post_save, signals.post_delete))
    for _ in range(MOST_REHEARSALS if dry_runs.take_no_lock() and not is_heard else 0):
        with dry_runs.rolled_back():
            result = work(writes := Writes())
        try:
            if writes.made:
                writes.repeat()
        except (Overtaken, ValidationError, Conflict, ObjectDoesNotExist, IntegrityError):
            # If it is no race, then the last try says where in the files the fault is.
            continue
        return result
    with transaction.atomic():
        return work(Writes())


def _identities(result: object) -> list[object]:
    rows = result if isinstance(result, list) else [result]
    return [(row.pk, getattr(row, "version", None)) for row in rows if isinstance(row, Model)]


def _origins_version() -> dict[str, int | None]:
    """An `apply` only adds and deletes them, and no id is used twice."""
    return Origin.objects.aggregate(count=Count("pk"), last=Max("pk"))
