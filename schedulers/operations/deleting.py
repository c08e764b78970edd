"""Deleting schedulers. Their records for the audit log are made first, so that the transaction is short."""

from collections.abc import Collection, Iterable
from copy import copy
from datetime import datetime

from django.db import DEFAULT_DB_ALIAS
from django.db.models.deletion import Collector

from schedulers import db
from schedulers.lifecycle import control, creation, follow_ups
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.models.audit import Actor
from schedulers.models.execution import UNFINISHED
from schedulers.operations import audit, premises
from schedulers.operations.fields import values_of
from schedulers.operations.validation import storing
from schedulers.planning.planner import Planner
from schedulers.process import clock
from schedulers.triggers import validation


class Deletion:
    def __init__(self, ids: Collection[int], by: Actor) -> None:
        self.by = by
        self.schedulers: dict[int, Scheduler] = {}
        self.audited: dict[int, audit.Encoded] = {}
        self._prepare(ids)

    def _prepare(self, ids: Collection[int], *, locked: bool = False) -> None:
        for pk, scheduler in premises.read(ids, locked=locked).items():
            self.schedulers[pk] = scheduler
            self.audited[pk] = audit.encoded(audit.Change(pk, before=values_of(scheduler)))

    def store(self) -> None:
        """All or nothing. One may trigger another of them, but none that stays."""
        ids = db.numbers(self.schedulers)
        with storing():
            changed, moved = premises.lock(list(self.schedulers.values()))
            if changed:
                self._prepare(changed, locked=True)
            # Copies, since deleting clears their ids. They are whole, for a host project's receivers.
            going = {pk: copy(scheduler) for pk, scheduler in self.schedulers.items()}
            for cursor in premises.cursors(moved):
                vars(going[cursor["id"]]).update(cursor)
            _record_due_slots(going.values(), now := clock.now())
            waiting = SchedulerExecution.objects.filter(UNFINISHED, scheduler__in=ids).exclude(phase="running")
            control.cancel(waiting, control.DELETED, now)
            audit.record_encoded(self.by, "delete", "scheduler", self.audited.values())
            collector = Collector(DEFAULT_DB_ALIAS)
            collector.collect(list(going.values()))
            collector.delete()
            followers = Scheduler.objects.filter(conditions__upstream__in=ids)
            for pk in followers.values_list("conditions__upstream", flat=True)[:1]:
                validation.release(self.schedulers[pk])
        follow_ups.do_after_commit()


def _record_due_slots(schedulers: Iterable[Scheduler], now: datetime) -> None:
    """A slot that no beat has fired yet is recorded as skipped, as it is by a pause. So is a closed day's."""
    planner, due = Planner(), [copy(s) for s in schedulers if s.next_run_at and (s.next_run_at <= now or s.closed_at)]
    for scheduler in due:
        scheduler.status = False
    creation.create([run for scheduler in due for run in planner.owed(scheduler, now)], now)
