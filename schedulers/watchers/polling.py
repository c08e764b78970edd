"""One poll of one watcher: claim it, look with no lock held, and record what was found under the claim."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from django.db.models import QuerySet, Value
from django.db.models.functions import Coalesce

from schedulers import db
from schedulers.conf import LEASE
from schedulers.db import bulk
from schedulers.models import WatchedFile, Watcher, tolerance
from schedulers.models.watcher import LONGEST_INTERVAL
from schedulers.process import clock
from schedulers.process.log import log, one_line
from schedulers.triggers import dispatch, topics
from schedulers.triggers.inputs import ChainStart, TriggerInput
from schedulers.triggers.types import Cause
from schedulers.watchers import findings, folders, patterns
from schedulers.watchers.findings import Findings, Row
from schedulers.watchers.stores.base import LocationError

BATCH = 1000

# Any number of polls may wait for their locations, but only these few hold a database connection.
_connections = threading.Semaphore(4)


class ClaimLost(Exception):
    """The watcher was edited, or another beat took over."""


class Poll:
    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher
        self.began = self.heard_at = self.renewed_at = _now()

    @property
    def claimed(self) -> QuerySet[Watcher]:
        return Watcher.objects.filter(pk=self.watcher.pk, claim=self.watcher.claim)

    def run(self) -> None:
        try:
            found, quiet_listing = self._look()
        except LocationError as error:
            with _connected():
                self.report(str(error), _now())
                self._release()
            return
        with _connected():
            try:
                self.record(found)
            except ClaimLost:
                return
            self._release(
                polled_at=self.began, surveyed=True, quiet_listing=quiet_listing, error="", failing_since=None
            )
        if self.watcher.error:
            log.info("[watcher_id=%s] %s can be read again", self.watcher.pk, one_line(self.watcher.location))

    def renew(self, now: datetime) -> None:
        self.claimed.update(next_poll_at=now + timedelta(seconds=LEASE()))
        self.renewed_at = now

    def report(self, error: str, now: datetime) -> None:
        error = db.storable(error, 2000)
        if self.claimed.update(error=error, failing_since=Coalesce("failing_since", Value(now))):
            if not self.watcher.error:
                log.error("[watcher_id=%s] %s", self.watcher.pk, one_line(error))
            self.watcher.error = error

    def _look(self) -> tuple[Findings, str]:
        watcher, waiting = self.watcher, []
        if patterns.dated(watcher):
            with _connected():
                waiting = list(watcher.files.filter(state="waiting").values_list("name", flat=True))
        with folders.opened(watcher, self._hear) as folder:
            selector = patterns.Selector(watcher, self.began, waiting)
            listing = folder.list(selector.enters)
            span = (self.began, _now())
            versions = (f"{name}\0{entry.version}" for name, entry in listing.files.items())
            seen = findings.digest("\0".join([*selector.globs, *versions]))
            if seen == watcher.quiet_listing:
                return Findings(), seen
            with _connected():
                memory = findings.Memory(watcher)
            found = findings.compare(watcher, folder, listing, selector, memory, span)
        return found, "" if found.look_again else seen

    def record(self, found: Findings) -> None:
        """In short transactions, so that a flood of files holds up no other writer."""
        for changed in db.batches(found.rows, BATCH):
            with self._holding_claim():
                self._write(changed)
        for complete in db.batches(found.complete, BATCH):
            with self._holding_claim():
                rows, causes = zip(*complete, strict=True)
                self._write(list(rows))
                self._fire(list(causes), clock.now())
        # Smaller batches, since this statement grows by a CASE for each row.
        for restated in db.batches(list(found.restated.items()), BATCH // 5):
            with self._holding_claim():
                WatchedFile.objects.bulk_update([WatchedFile(pk=pk, version=new) for pk, new in restated], ["version"])
        for files, gone_at in ((found.gone, self.began), (found.back, None)):
            for ids in db.batches(files, BATCH):
                with self._holding_claim():
                    WatchedFile.objects.filter(pk__in=ids).update(gone_at=gone_at)
        for ids in db.batches(found.dropped, BATCH):
            with self._holding_claim():
                WatchedFile.objects.filter(pk__in=ids).delete()

    def _write(self, rows: list[Row]) -> None:
        self.watcher.files.filter(name_digest__in=[row["name_digest"] for row in rows]).delete()
        bulk.insert_rows(WatchedFile, rows)

    def _fire(self, causes: list[Cause], now: datetime) -> None:
        causes = [cause | {"at": now.isoformat()} for cause in causes]
        heard, origin = [topics.watcher(self.watcher.pk)], ChainStart(now, scheduled=False)
        inputs = [
            TriggerInput(self._key(group[0]), heard, group, now, origin)
            for group in ([causes] if self.watcher.batch else [[cause] for cause in causes])
        ]
        dispatch.deliver(inputs, now)
        self.claimed.update(fired_at=now)

    def _key(self, cause: Cause) -> str:
        """By its path, since two names that are not UTF-8 can be shown alike."""
        return f"file-{topics.digest(self.watcher.claim, findings.digest(cause['path']))}"

    @contextmanager
    def _holding_claim(self) -> Iterator[None]:
        with db.short_transaction():
            held = bool(self.claimed.select_for_update().values_list("pk"))
            if held:
                yield
        # Raised outside the transaction, which has nothing to undo.
        if not held:
            raise ClaimLost
        self._hear()

    def _release(self, **state: object) -> None:
        self.claimed.update(claim=None, next_poll_at=_now() + timedelta(seconds=self.watcher.interval), **state)

    def _hear(self) -> None:
        self.heard_at = _now()


def new_claim() -> int:
    return secrets.randbits(62)


def claim_due(now: datetime) -> Iterator[Poll]:
    """A claim lasts a lease, so the poll of a beat that dies is taken up by another."""
    due = Watcher.objects.filter(status=True, next_poll_at__lte=now)
    for pk in list(due.order_by("next_poll_at").values_list("pk", flat=True)):
        token = new_claim()
        taken = due.filter(pk=pk).update(claim=token, next_poll_at=now + timedelta(seconds=LEASE()))
        if taken and (watcher := Watcher.objects.filter(pk=pk, claim=token).first()):
            yield Poll(watcher)


def earliest() -> datetime | None:
    watching = Watcher.objects.filter(status=True).order_by(tolerance.as_stored("next_poll_at"))
    return watching.values_list("next_poll_at", flat=True).first()


def reset_bad_times(now: datetime) -> None:
    """Plain SQL may have set a time for the next poll that never comes, or that cannot be read."""
    latest = now + timedelta(seconds=LONGEST_INTERVAL + LEASE())
    times = Watcher.objects.values_list("pk", "next_poll_at")
    if lost := [pk for pk, at in times if at > latest or at == tolerance.STAND_IN_TIME]:
        Watcher.objects.filter(pk__in=db.numbers(lost)).update(next_poll_at=now)


@contextmanager
def _connected() -> Iterator[None]:
    with _connections:
        try:
            yield
        finally:
            db.reconnect()


def _now() -> datetime:
    """Unlike `clock.now`, it never opens a connection."""
    return datetime.fromtimestamp(clock.timestamp(), UTC)
