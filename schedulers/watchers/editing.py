"""Saving watchers, and switching them on and off. They are deleted like any other definition."""

from collections.abc import Hashable
from copy import copy
from datetime import datetime
from functools import partial

from django.db import connection

from schedulers import db
from schedulers.errors import NotFound
from schedulers.models import Watcher
from schedulers.models.audit import PYTHON, Actor
from schedulers.operations import audit, definitions
from schedulers.process import clock
from schedulers.watchers import access, patterns, polling, surveying

KEPT_BY_POLLS = [field.name for field in Watcher._meta.concrete_fields if not field.editable]


def save(watcher: Watcher, *, by: Actor = PYTHON) -> Watcher:
    """A new location or pattern is then surveyed, so that what is already there does not fire.

    The survey waits for the network, so in a caller's transaction it is put off until the commit.
    """
    definitions.check(watcher)
    now = clock.now()
    with db.short_transaction():
        before = _locked(watcher) if watcher.pk and Watcher.objects.filter(pk=watcher.pk).exists() else None
        moved = before is None or _place(before) != _place(watcher)
        widened = before is not None and (before.pattern, before.marker) != (watcher.pattern, watcher.marker)
        if before:
            _copy_state(before, watcher)
        # A poll in progress looked with the old settings, so it is dropped.
        watcher.claim, watcher.quiet_listing, watcher.next_poll_at = None, "", now
        if moved:
            watcher.watching_since, watcher.polled_at, watcher.error, watcher.failing_since = now, None, "", None
        elif widened:
            watcher.watching_since = watcher.polled_at or watcher.watching_since
        if moved or widened:
            watcher.surveyed, watcher.claim, watcher.next_poll_at = False, polling.new_claim(), now + surveying.CLAIM
        if before and before.pattern != watcher.pattern:
            _drop_unwanted(watcher, now)
        definitions.save(watcher, by=by)
    if moved or widened:
        survey = partial(surveying.survey, copy(watcher), None if moved else before)
        if _holds_locks():
            db.after_commit(survey)
        else:
            survey()
            watcher.refresh_from_db(fields=KEPT_BY_POLLS)
    return watcher


def switch(watcher: Watcher, on: bool, *, by: Actor = PYTHON) -> Watcher:
    """Files that arrive while it is off fire once it is on again."""
    with db.short_transaction():
        stored = _locked(watcher)
        if stored.status != on:
            Watcher.objects.filter(pk=stored.pk).update(status=on, claim=None, next_poll_at=clock.now())
            audit.record(
                by,
                "resume" if on else "pause",
                "watcher",
                [audit.Change(stored.pk, before={"status": not on}, after={"status": on})],
            )
    watcher.refresh_from_db()
    return watcher


def fire_existing(watcher: Watcher, *, by: Actor = PYTHON) -> int:
    """Treat the files that were already there as new. Returns how many are known of."""
    with db.short_transaction():
        stored = _locked(watcher)
        count = stored.files.filter(state="existing", gone_at=None).update(state="waiting")
        Watcher.objects.filter(pk=stored.pk).update(
            surveyed=True, claim=None, quiet_listing="", next_poll_at=clock.now()
        )
        audit.record(by, "fire existing", "watcher", [audit.Change(stored.pk, after={"count": count})])
    return count


def poll_now(watcher: Watcher) -> None:
    Watcher.objects.filter(pk=watcher.pk, claim=None).update(next_poll_at=clock.now())


def _locked(watcher: Watcher) -> Watcher:
    if (stored := Watcher.objects.select_for_update().filter(pk=watcher.pk).first()) is None:
        raise NotFound(f"There is no watcher {watcher.pk}.")
    return stored


def _copy_state(stored: Watcher, watcher: Watcher) -> None:
    for name in KEPT_BY_POLLS:
        setattr(watcher, name, getattr(stored, name))


def _place(watcher: Watcher) -> Hashable:
    return watcher.kind, access.place_of(watcher.location)


def _drop_unwanted(watcher: Watcher, now: datetime) -> None:
    """Forget the waiting files that the new pattern does not match.

    A pattern with dates accepts any file that is already waiting, so they would otherwise still fire.
    """
    selector = patterns.Selector(watcher, now)
    waiting = watcher.files.filter(state="waiting").values_list("pk", "name")
    if unwanted := [pk for pk, name in waiting if not selector.matches(name)]:
        watcher.files.filter(pk__in=db.numbers(unwanted)).delete()


def _holds_locks() -> bool:
    """Unlike `db.in_transaction`, false for any transaction within a test's own, whose commit would never come."""
    return connection.in_atomic_block and not getattr(connection.atomic_blocks[0], "_from_testcase", False)
