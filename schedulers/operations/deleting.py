"""Deleting schedulers. Their records for the audit log are made first, so that the transaction is short."""

from collections.abc import Collection, Iterable
from copy import copy
from datetime import datetime
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import QuerySet
from django.db.models.deletion import Collector

from schedulers import db
from schedulers.lifecycle import control, creation, follow_ups
from schedulers.models import FormerName, Scheduler, SchedulerExecution
from schedulers.models.audit import Actor
from schedulers.models.execution import UNFINISHED
from schedulers.operations import audit, premises
from schedulers.operations.fields import values_of
from schedulers.operations.validation import storing
from schedulers.planning.planner import Planner
from schedulers.process import clock
from schedulers.triggers import conditions, validation


class SchedulerCollector(Collector):
    """Django's cascade, given a list of ids. It would prepare each instance anew for each table that refers to it."""

    def related_objects(self, related_model: Any, related_fields: Any, objs: Any) -> QuerySet[Any]:
        if all(field.target_field is Scheduler._meta.pk for field in related_fields):
            objs = db.numbers(scheduler.pk for scheduler in objs)
        return super().related_objects(related_model, related_fields, objs)


class Deletion:
    def __init__(self, ids: Collection[int], by: Actor) -> None:
        self.by = by
        #: The schedulers as a pause would leave them, which decides the slots to record as skipped.
        self.paused: dict[int, premises.Versioned] = {}
        #: The schedulers as stored, for a host project's receivers. Deleting clears their ids.
        self.going: dict[int, Scheduler] = {}
        self.audited: dict[int, audit.Encoded] = {}
        self._prepare(ids)

    def _prepare(self, ids: Collection[int], *, locked: bool = False) -> None:
        for pk, versioned in premises.read(ids, locked=locked).items():
            scheduler = versioned.scheduler
            self.audited[pk] = audit.encoded(audit.Change(pk, before=values_of(scheduler)))
            self.going[pk], self.paused[pk] = copy(scheduler), versioned
            scheduler.status = False

    def store(self) -> None:
        """All or nothing, and repeatable after a rollback. Refused if a scheduler that stays depends on one of them."""
        ids = db.numbers(self.going)
        for pk, scheduler in self.going.items():
            scheduler.pk = pk
        with storing():
            outdated = premises.lock(self.paused)
            if outdated.changed:
                self._prepare(outdated.changed, locked=True)
            for pk, cursor in premises.cursors(outdated.moved).items():
                for scheduler in (self.paused[pk].scheduler, self.going[pk]):
                    vars(scheduler).update(cursor)
            _record_due_slots((paused.scheduler for paused in self.paused.values()), now := clock.now())
            waiting = SchedulerExecution.objects.filter(UNFINISHED, scheduler__in=ids).exclude(phase="running")
            control.cancel(waiting, control.DELETED, now)
            audit.record_encoded(self.by, "delete", "scheduler", self.audited.values())
            FormerName.release(Scheduler.objects.filter(pk__in=ids))
            conditions.delete(self.going)
            collector = SchedulerCollector(DEFAULT_DB_ALIAS)
            collector.collect(list(self.going.values()))
            collector.delete()
            followers = Scheduler.objects.filter(conditions__upstream__in=ids)
            for pk in followers.values_list("conditions__upstream", flat=True)[:1]:
                validation.release(self.paused[pk].scheduler)
        follow_ups.do_after_commit()


def _record_due_slots(paused: Iterable[Scheduler], now: datetime) -> None:
    """A slot that no beat has fired yet is recorded as skipped, as it is by a pause. So is a closed day's."""
    planner, due = Planner(), [s for s in paused if s.next_run_at and (s.next_run_at <= now or s.closed_at)]
    creation.create([run for scheduler in due for run in planner.owed(scheduler, now)], now)
