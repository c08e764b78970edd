"""An `apply` that holds SQLite's write lock only to write.

Reading, comparing and checking are done in a rehearsal, which is a dry run. Its writes are then made again for real.
A write's statements are replayed, and if one of them gives another answer than before, its code runs again. So an edit
that somebody makes in between is not lost.
"""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from typing import NamedTuple, TypeVar

from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db import IntegrityError, transaction
from django.db.models import Count, Max, Model, signals

from schedulers import db
from schedulers.db import write_lock
from schedulers.db.recordings import Recording
from schedulers.errors import Conflict
from schedulers.models import AuditEntry, Origin
from schedulers.operations import deferred_checks, dry_runs
from schedulers.process import clock

T = TypeVar("T")

#: Other requests wait during the last rehearsal. If even that is overtaken, all the work is done under the lock.
MOST_REHEARSALS = 3
#: `pre_save` is left out, since its receivers must already allow for a save that does not happen.
SIGNALS = (signals.post_save, signals.m2m_changed, signals.pre_delete, signals.post_delete)


class Overtaken(Exception):
    """What a rehearsal read has changed."""


class CannotRehearse(Exception):
    """The work must be done once, and for real."""


class Write(NamedTuple):
    code: Callable[[], object]
    #: The id and version of each row that it gave.
    identities: list[object]
    recording: Recording | None


class Writes:
    """Every write of one `apply`, with the rows that it gave."""

    def __init__(self, *, is_rehearsal: bool = False) -> None:
        self.is_rehearsal, self.origins = is_rehearsal, _origins_version()
        self.made: list[Write] = []

    def make(self, write: Callable[[], T], model: type[Model] | None = None, *, reads_clock: bool = False) -> T:
        """`write` must work a second time, after the first has been rolled back.

        `model` is the one whose signals it sends. A write that `reads_clock` decides by the time what to write,
        and so is never replayed.
        """
        if self.is_rehearsal and model and _has_receivers(model):
            # A host project's receiver, such as one that mails a new user, must not hear of a row twice.
            raise CannotRehearse
        recording = Recording([db.table(AuditEntry)]) if self.is_rehearsal and not reads_clock else None
        with recording.listening() if recording else nullcontext():
            result = write()
        self.made.append(Write(write, _identities(result), recording))
        return result

    def check(self, check: deferred_checks.Check) -> None:
        """A check of all the writes together, which is made again with them."""
        self.make(check) if self.made else check()

    def repeat(self, once_locked: Callable[[], object]) -> None:
        with db.operation(), deferred_checks.held() as run_held_checks:
            once_locked()
            if _origins_version() != self.origins:
                raise Overtaken
            earlier_entries = AuditEntry.objects.aggregate(last=Max("pk"))["last"] or 0
            for write in self.made:
                if write.recording and write.recording.replay():
                    continue
                # Later writes refer to new rows by the ids that the rehearsal gave them.
                if _identities(write.code()) != write.identities:
                    raise Overtaken
            run_held_checks()
            # Replayed entries have the rehearsal's time, which may be before that of an edit which they follow.
            AuditEntry.objects.filter(pk__gt=earlier_entries).update(at=clock.now())


def commit(work: Callable[[Writes], T]) -> T:
    """Do `work`, all or nothing."""
    with suppress(CannotRehearse), ExitStack() as line:
        for left in reversed(range(MOST_REHEARSALS if dry_runs.take_no_lock() else 0)):
            if not left:
                line.enter_context(write_lock.ahead_of_requests())
                with db.operation():
                    pass  # Waits for the request that is writing now, which would overtake this rehearsal too.
            with dry_runs.rolled_back():
                result = work(writes := Writes(is_rehearsal=True))
            # These errors may come from a race. If not, the last try raises them with their place in the files.
            with suppress(Overtaken, ValidationError, Conflict, ObjectDoesNotExist, IntegrityError):
                if writes.made:
                    writes.repeat(line.close)
                return result
    with transaction.atomic():
        return work(Writes())


def _has_receivers(model: type[Model]) -> bool:
    """Of its own rows, or of those that are written or deleted with them, such as a user's memberships of groups."""
    referring = [key.related_model for key in model._meta.get_fields(include_hidden=True) if key.one_to_many]
    return any(signal.has_listeners(sender) for sender in (model, *referring) for signal in SIGNALS)


def _identities(result: object) -> list[object]:
    rows = result if isinstance(result, list) else [result]
    return [(row.pk, getattr(row, "version", None)) for row in rows if isinstance(row, Model)]


def _origins_version() -> dict[str, int | None]:
    """Changes with any `apply` that changes origins: it only adds and deletes them, and no id is used twice."""
    return Origin.objects.aggregate(count=Count("pk"), last=Max("pk"))
