"""New schedulers: checked and planned first, and then stored in a short transaction."""

from collections.abc import Mapping, Sequence

from schedulers.db import bulk
from schedulers.models import Scheduler
from schedulers.models.audit import Actor
from schedulers.models.columns import json_text
from schedulers.operations import audit, param_rights, premises
from schedulers.operations.validation import Validator, parsed, storing
from schedulers.planning.planner import stagger
from schedulers.process import clock
from schedulers.text import parsing
from schedulers.triggers import conditions, graph
from schedulers.triggers.validation import TriggerChecker


class Creation:
    def __init__(self, items: Sequence[Mapping[str, object]], by: Actor, *, may_be_over: bool = False) -> None:
        """With `may_be_over`, one whose time has passed is stored, and never fires."""
        self.batch, self.by, self.may_be_over = parsed(items), by, may_be_over
        self._prepare()

    def _prepare(self) -> None:
        self.premises, self.now = premises.Premises(self.batch), clock.now()
        validator, checker = Validator(self.now, self.batch, self.may_be_over), TriggerChecker(self.batch)
        creator = self.by.user.pk if self.by.user else None
        self.made = [Scheduler(created_by_id=creator, created_at=self.now) for _ in self.batch]
        for index, (scheduler, given) in enumerate(zip(self.made, self.batch, strict=True)):
            with parsing.item(index):
                validator.apply(scheduler, given)
                checker.apply(scheduler, given)
                param_rights.check(self.by, scheduler, scheduler.params)
        self.cursors = [scheduler.next_run_at for scheduler in self.made]
        self.insert = bulk.creator(self.made)
        self.conditions = [conditions.Wanted(scheduler) for scheduler in self.made if scheduler.triggers]
        self.links = [graph.Links.of(scheduler) for scheduler in self.made if scheduler.app]
        self.audited = list(map(json_text, self.batch))

    def store(self) -> list[Scheduler]:
        """All or nothing. It may be called again after a rollback."""
        for scheduler, cursor in zip(self.made, self.cursors, strict=True):
            scheduler.pk, scheduler.next_run_at = None, cursor
        with storing():
            if not self.premises.hold() or premises.close_a_cycle(self.links):
                self._prepare()
            self.insert()
            stagger(self.made)
            conditions.create(self.conditions, self.now)
            changes = [audit.Encoded(s.pk, after=given) for s, given in zip(self.made, self.audited, strict=True)]
            audit.record_encoded(self.by, "create", "scheduler", changes)
        return self.made
