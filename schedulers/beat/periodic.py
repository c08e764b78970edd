"""Sending the host project's own periodic tasks.

A firing is recorded before it is sent, so two beats that both believe that they lead send it once. The record stays
until the broker has the message, so a firing outlives its beat and an outage of the broker.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any
from uuid import uuid4

from celery.result import AsyncResult
from celery.utils.time import maybe_make_aware
from django.db.models import Q
from django.utils import timezone
from django_celery_beat.schedulers import SCHEDULE_SYNC_MAX_INTERVAL, DatabaseScheduler

from schedulers import db
from schedulers.beat import periodic_entries
from schedulers.beat.periodic_entries import MIRROR, Entry, SettingsEntry
from schedulers.conf import LEASE
from schedulers.errors import error_message
from schedulers.models import PeriodicTaskState
from schedulers.process.broker import Link
from schedulers.process.log import log, one_line

RESEND_AFTER = timedelta(seconds=5)


class PeriodicScheduler(DatabaseScheduler):
    """django-celery-beat decides when to read the tasks again. One that is broken is flagged, and stops no other."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.link = Link()
        self._declared: dict[str, periodic_entries.Fields] = {}
        #: The entries of `beat_schedule` that could not be stored, and why.
        self._refused: dict[str, str] = {}
        self._states: dict[str, PeriodicTaskState] = {}
        #: When each task's schedule asked to be looked at again.
        self._next_check: dict[str, datetime] = {}
        self._send_error: Exception | None = None
        super().__init__(*args, **kwargs)

    def setup_schedule(self) -> None:
        """Store `beat_schedule`, and forget what was read before."""
        self._declared, self._refused = periodic_entries.declared(self.app), {}
        for name, fields in self._declared.items():
            with _noting_errors(name, self._refused):
                periodic_entries.store(name, fields, self.app)
        # A disabled row stays, so that its entry is still off if it comes back.
        self.Model.objects.filter(description=MIRROR, enabled=True).exclude(name__in=self._declared).delete()
        # With no earlier change on record to compare with, django-celery-beat would miss the first one.
        self.Changes.update_changed()
        self._last_timestamp = self.Changes.last_change()
        self._read_again()

    def all_as_schedule(self) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        problems = dict(self._refused)
        horizon = timezone.now() + timedelta(seconds=2 * SCHEDULE_SYNC_MAX_INTERVAL)
        rows = self.Model.objects.filter(enabled=True).exclude(clocked__clocked_time__gt=horizon)
        rows = rows.filter(Q(name__in=self._declared) | ~Q(description=MIRROR)).exclude(name__in=self._refused)
        # One by one, since a single value that cannot be read fails the whole query.
        for name in rows.order_by("pk").values_list("name", flat=True):
            with _noting_errors(name, problems):
                entries[name] = periodic_entries.load(name, self._declared, self.app)
        for name, origin in periodic_entries.imported().items():
            if name in self._declared and name not in entries and name not in problems:
                with _noting_errors(name, problems):
                    entry = periodic_entries.load(name, self._declared, self.app)
                    if warning := periodic_entries.edit_since_import(entry, origin):
                        problems[name] = warning

        self._states = PeriodicTaskState.objects.in_bulk()
        for name in self._states.keys() - {*entries, *problems}:
            self._forget(self._states[name])  # The task has been disabled or deleted.
        for name, problem in problems.items():
            self._flag(name, problem)
        self._next_check = {name: at for name, at in self._next_check.items() if self._unchanged(entries.get(name))}
        return entries

    def _unchanged(self, entry: Entry | None) -> bool:
        """Whether a `beat_schedule` entry's row is as it was, so that the time of its next check still holds.

        A project's own schedule class may rely on not being asked again before the time that it gave.
        """
        if not isinstance(entry, SettingsEntry) or (old := self._schedule.get(entry.name)) is None:
            return False
        return bool(old.model.date_changed == entry.model.date_changed)

    def tick(self, *args: Any, **kwargs: Any) -> float:
        """Send what is due, and return the seconds until the next tick."""
        for name, entry in self.schedule.items():
            if name not in self._next_check or self._next_check[name] <= timezone.now():
                try:
                    pause = self._serve(entry)
                except Exception as error:
                    # A database error counts too: a schedule may read another database. If ours is out, this raises.
                    self._flag(name, _described(error))
                    pause = RESEND_AFTER
                self._next_check[name] = timezone.now() + pause
        now = timezone.now()
        return max(0.0, min([self.max_interval, *((at - now).total_seconds() for at in self._next_check.values())]))

    def _serve(self, entry: Entry) -> timedelta:
        """Returns how long to leave the task alone."""
        state = self._states.get(entry.name)
        if state and state.resend_at:
            if state.resend_at > timezone.now():
                return min(state.resend_at - timezone.now(), RESEND_AFTER)
            if self._take_over(state):
                self._send(entry, state)
            return timedelta(0)
        due, seconds = entry.is_due()
        if due and (claimed := self._claim(entry)):
            self._send(entry, claimed)
        elif due:
            return timedelta(0)
        elif state:
            self._forget(state)
        # django-celery-beat disables a one-off task the next time that it is asked.
        if due and entry.model.one_off:
            return timedelta(0)
        return timedelta(seconds=min(seconds, 366 * 86400) if isinstance(seconds, int | float) else self.max_interval)

    def _claim(self, entry: Entry) -> PeriodicTaskState | None:
        """Record a firing, unless another beat has, or the task has just been disabled."""
        row, at = entry.model, entry.default_now()
        unchanged = self.Model.objects.filter(pk=row.pk, enabled=True, total_run_count=row.total_run_count)
        with db.short_transaction():
            if not unchanged.update(total_run_count=row.total_run_count + 1, last_run_at=maybe_make_aware(at)):
                self._read_again()
                return None
            unsent = {"unsent_id": str(uuid4()), "resend_at": _end_of_claim()}
            state, _ = PeriodicTaskState.objects.update_or_create(name=entry.name, defaults=unsent)
        row.total_run_count += 1
        row.last_run_at, entry.last_run_at = maybe_make_aware(at), at
        self._states[entry.name] = state
        return state

    def _take_over(self, state: PeriodicTaskState) -> bool:
        """Claim a firing that was recorded and not sent, unless another beat has."""
        unchanged = PeriodicTaskState.objects.filter(pk=state.pk, unsent_id=state.unsent_id, resend_at=state.resend_at)
        state.resend_at = _end_of_claim()
        if not (taken := bool(unchanged.update(resend_at=state.resend_at))):
            self._read_again()
        return taken

    def _send(self, entry: Entry, state: PeriodicTaskState) -> None:
        options = entry.options
        entry.options = {"task_id": state.unsent_id, **options}
        self._send_error = None
        try:
            with self.link.use() as connection:
                # Sentry wraps this method, and needs it to be called as Celery calls it.
                self.apply_entry(entry, producer=self.Producer(connection, auto_declare=False))
                # In eager mode the task has run, and the error is its own.
                if self._send_error and not self.app.conf.task_always_eager:
                    raise self._send_error
        except Exception as error:
            state.resend_at = timezone.now() + RESEND_AFTER
            PeriodicTaskState.objects.filter(pk=state.pk, unsent_id=state.unsent_id).update(resend_at=state.resend_at)
            raise NotSent(error_message(error)) from error
        finally:
            entry.options = options
        db.retry_until_written(lambda: self._forget(state))

    def apply_async(self, *args: Any, **kwargs: Any) -> AsyncResult | None:
        """Keeps the error for `_send`. Celery's `apply_entry` would only log it."""
        try:
            return super().apply_async(*args, **kwargs)
        except Exception as error:
            self._send_error = error
            return None

    def _forget(self, state: PeriodicTaskState) -> None:
        PeriodicTaskState.objects.filter(pk=state.pk, unsent_id=state.unsent_id).delete()
        del self._states[state.pk]

    def _flag(self, name: str, problem: str) -> None:
        state = self._states.get(name)
        if not state or state.problem != problem:
            log.error("The periodic task %s has a problem: %s", one_line(name), problem)
            flag = {"problem": problem, "problem_since": (state and state.problem_since) or timezone.now()}
            self._states[name], _ = PeriodicTaskState.objects.update_or_create(name=name, defaults=flag)

    def _read_again(self) -> None:
        self._initial_read = True


class NotSent(Exception):
    """The firing stays on record, and is tried again."""


def _end_of_claim() -> datetime:
    return timezone.now() + timedelta(seconds=LEASE())


@contextmanager
def _noting_errors(name: str, problems: dict[str, str]) -> Iterator[None]:
    """An error is the task's own problem, unless it is an outage of the database."""
    try:
        yield
    except Exception as error:
        if db.is_transient(error):
            raise
        problems[name] = _described(error)


def _described(error: Exception) -> str:
    return one_line(f"{type(error).__name__}: {error_message(error)}", 1000)
