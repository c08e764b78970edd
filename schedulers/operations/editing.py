"""Edits of schedulers: checked and planned first, and then stored in a short transaction."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from django.core.exceptions import ValidationError

from schedulers import db, signals
from schedulers.db import bulk
from schedulers.errors import Conflict
from schedulers.lifecycle import creation, rerouting
from schedulers.lifecycle.options import FLOW_COLUMNS
from schedulers.models import FormerName, Scheduler, tolerance
from schedulers.models.audit import Actor
from schedulers.models.scheduler import WATCHED_COLUMNS
from schedulers.operations import audit, deferred_checks, json_columns, param_rights, premises
from schedulers.operations.fields import ATTRIBUTES, SchedulerFields, values_of
from schedulers.operations.validation import TARGET_FIELDS, Validator, parsed, storing
from schedulers.planning import adoption, isolation, status
from schedulers.planning.planner import PLAN_COLUMNS, mark_planned
from schedulers.process import clock
from schedulers.text import parsing, wording
from schedulers.timing import zones
from schedulers.timing.errors import TimingError
from schedulers.triggers import conditions, graph, validation

PAUSE = {"status": False}
OLD_PLAN = (*PLAN_COLUMNS, *(f"planned_{column}" for column in WATCHED_COLUMNS))


class Draft:
    """One scheduler as it is to be stored, and all that goes with that."""

    def __init__(self, versioned: premises.Versioned, given: Mapping[str, object]) -> None:
        self.versioned, scheduler = versioned, versioned.scheduler
        self.scheduler, self.given, self.before = scheduler, dict(given), values_of(scheduler)
        self.old_plan = {name: getattr(scheduler, name) for name in OLD_PLAN}
        #: The records of the slots that its old plan still owed. None, for a paused row that is not known to be valid.
        self.owed: list[creation.NewRun] | None = None
        #: Plain SQL wrote its triggers, so they have been neither checked nor put in force.
        self.unchecked = False
        self.restarted = False

    def restart_if_limit_is_repeated(self) -> None:
        """Count from zero if it has reached `max_runs`, and is given that same number. A higher one just goes on."""
        scheduler = self.scheduler
        if scheduler.max_runs and self.given.get("max_runs") == scheduler.max_runs == scheduler.run_count:
            self.before["run_count"], scheduler.run_count, self.restarted = scheduler.run_count, 0, True

    def is_due(self, now: datetime) -> bool:
        """Whether a slot of its old plan is due."""
        return bool((cursor := self.old_plan["next_run_at"]) and cursor <= now)

    def finish(self) -> None:
        scheduler = self.scheduler
        recount = {"run_count": 0} if self.restarted else {}
        change = audit.difference(scheduler.pk, self.before, values_of(scheduler) | recount)
        self.changed = dict(change.after or {})
        self.audited = audit.encoded(change)
        self.action = "update" if list(self.changed) != ["status"] else "resume" if scheduler.status else "pause"
        scheduler.version += bool(self.changed)
        # A field that is given is written even if it seems unchanged, since the stored value may be unreadable.
        written = frozenset(ATTRIBUTES[field] for field in (*self.given, *self.changed) if field not in recount)
        self.row = bulk.row_of(scheduler, written | {"id", "version", *PLAN_COLUMNS})
        unchecked = {"triggers": scheduler.triggers} if self.unchecked else {}
        self.conditions = conditions.Wanted.after_edit(scheduler, self.changed | unchecked)
        self.links = graph.Links.of(scheduler) if self.given.keys() & premises.LINKS else None


class Edits:
    def __init__(
        self,
        edits: Mapping[int, Mapping[str, object]],
        by: Actor,
        *,
        version: int | None = None,
        may_restart: bool = False,
    ) -> None:
        """By id. The options are those of `schedules.update`."""
        self.may_restart = may_restart
        self.batch, self.by, self.version = dict(zip(edits, parsed(list(edits.values())), strict=True)), by, version
        self.indexes = {pk: index for index, pk in enumerate(edits)}
        self.drafts: dict[int, Draft] = {}
        #: The rows that hold a value which cannot be used. The edit may correct it.
        self.suspects: set[int] = set()
        self._prepare(list(edits))

    def _prepare(self, ids: Collection[int], *, locked: bool = False) -> None:
        found = premises.read(ids, locked=locked)
        drafts = [Draft(found[pk], self.batch[pk]) for pk in ids]
        unchecked = conditions.out_of_step([draft.scheduler for draft in drafts if draft.given != PAUSE])
        for draft in drafts:
            scheduler, draft.unchecked = draft.scheduler, draft.scheduler.pk in unchecked
            if self.version not in (None, scheduler.version):
                raise Conflict(f"{scheduler} was changed by somebody else in the meantime.")
            if draft.unchecked and "triggers" not in draft.given:
                with parsing.item(self.indexes[scheduler.pk]):
                    draft.given |= parsing.parse(SchedulerFields, {"triggers": scheduler.triggers}).given()

        batch, schedulers = [draft.given for draft in drafts], [draft.scheduler for draft in drafts]
        if len(ids) == len(self.batch):
            # Preparing only part of the batch again must not replace the premises of the whole.
            self.premises = premises.Premises(batch, schedulers)
        adoption.load_targets(schedulers)
        validator, checker = Validator(clock.now(), batch), validation.TriggerChecker(batch)
        for draft in drafts:
            with parsing.item(self.indexes[draft.scheduler.pk]):
                self._check(draft, validator, checker)
            draft.finish()
            self.drafts[draft.scheduler.pk] = draft
        self.planner = validator.planner
        self.suspects.update(tolerance.unusable(Scheduler, f"id IN ({db.listed([0, *ids])})"))

    def _check(self, draft: Draft, validator: Validator, checker: validation.TriggerChecker) -> None:
        scheduler, given = draft.scheduler, draft.given
        if given == PAUSE:
            # Even a row that is not valid can be paused.
            scheduler.status = False
            if not (scheduler.unplanned or scheduler.problem):
                with suppress(TimingError):
                    draft.owed = validator.planner.replan(scheduler, validator.now)
            return
        target, allowed = _target_of(scheduler), scheduler.params
        if "status" not in given and _gives_a_new_time(scheduler, given) and status.is_spent(scheduler):
            given["status"] = True
        if self.may_restart:
            draft.restart_if_limit_is_repeated()
        draft.owed = validator.apply(scheduler, given)
        json_columns.check_shapes(scheduler)
        checker.apply(scheduler, given)
        param_rights.check(self.by, scheduler, scheduler.params, allowed if _target_of(scheduler) == target else None)

    def store(self) -> list[Scheduler]:
        """All or nothing. It may be called again after a rollback."""
        with storing():
            outdated = premises.lock({pk: draft.versioned for pk, draft in self.drafts.items()})
            if outdated.changed:
                self._prepare([pk for pk in self.batch if pk in outdated.changed], locked=True)
            if not self.premises.hold() or premises.close_a_cycle(draft.links for draft in self.drafts.values()):
                self._prepare(list(self.batch), locked=True)
            drafts, now = list(self.drafts.values()), clock.now()
            self._catch_up(outdated.moved, now)
            self._write(drafts, now)
            self._follow(drafts, now)
        return [draft.scheduler for draft in drafts]

    def _catch_up(self, moved: set[int], now: datetime) -> None:
        """Replan the drafts whose slot has come since they were checked, and adopt those that have no plan yet."""
        for pk, cursor in premises.cursors(moved).items():
            self.drafts[pk].old_plan.update(cursor)
        outdated = moved | {pk for pk, draft in self.drafts.items() if draft.is_due(now)}
        adopted = [draft for draft in self.drafts.values() if draft.owed is None]
        replanned = [draft for pk, draft in self.drafts.items() if pk in outdated and draft.owed is not None]
        for draft in (*adopted, *replanned):
            vars(draft.scheduler).update(draft.old_plan | ({"run_count": 0} if draft.restarted else {}))
        if adopted:
            adoption.adopt([draft.scheduler for draft in adopted], now)
        for draft in replanned:
            draft.owed, draft.scheduler.problem = self.planner.replan(draft.scheduler, now), ""
        for draft in (*adopted, *replanned):
            draft.row |= {name: getattr(draft.scheduler, name) for name in PLAN_COLUMNS}

    def _write(self, drafts: Sequence[Draft], now: datetime) -> None:
        creation.create([run for draft in drafts for run in draft.owed or ()], now)
        if renamed := [draft.scheduler.pk for draft in drafts if "name" in draft.changed]:
            FormerName.release(Scheduler.objects.filter(pk__in=db.numbers(renamed)))
        by_columns, by_action = defaultdict(list), defaultdict(list)
        for draft in drafts:
            by_columns[tuple(draft.row)].append(draft.row)
            if draft.changed:
                by_action[draft.action].append(draft.audited)
        for rows in by_columns.values():
            bulk.update_rows(Scheduler, rows)
        for pk, problem in (isolation.unusable_values(self.suspects) if self.suspects else {}).items():
            self.drafts[pk].scheduler.problem = problem
            bulk.update_all(Scheduler, [pk], {"problem": problem})
        mark_planned(list(self.drafts))
        for action, changes in by_action.items():
            audit.record_encoded(self.by, action, "scheduler", changes)

    def _follow(self, drafts: Sequence[Draft], now: datetime) -> None:
        if reshaped := [draft.scheduler.pk for draft in drafts if draft.changed.keys() & {"steps", "worker_id"}]:
            deferred_checks.run(partial(self._check_followed_steps, reshaped))
        if rerouted := [draft.scheduler for draft in drafts if draft.changed.keys() & {*FLOW_COLUMNS, "overlap"}]:
            rerouting.reroute(*rerouted)
        for draft in drafts:
            scheduler, changed = draft.scheduler, draft.changed
            if "name" in changed and draft.before["name"]:
                FormerName.note(scheduler, str(draft.before["name"]))
            if "status" in changed:
                signal = signals.schedule_enabled if scheduler.status else signals.schedule_disabled
                db.after_commit(partial(signals.send, signal, scheduler=scheduler))
        conditions.update([draft.conditions for draft in drafts], now)

    def _check_followed_steps(self, ids: list[int]) -> None:
        try:
            validation.check_followed_steps(ids)
        except ValidationError:
            # Check them one by one, so that the error names the item at fault.
            for pk in ids:
                with parsing.item(self.indexes[pk]):
                    validation.check_followed_steps([pk])
            raise


def _target_of(scheduler: Scheduler) -> list[int | None]:
    return [getattr(scheduler, field) for field in TARGET_FIELDS]


def _gives_a_new_time(scheduler: Scheduler, given: Mapping[str, object]) -> bool:
    if any(given.get(field) for field in ("schedule", "every", "triggers", "stay_alive")):
        return True
    if not isinstance(date := given.get("date_time"), datetime):
        return False
    with parsing.timing_errors():
        zone = wording.zone_of(str(given.get("timezone", scheduler.timezone) or ""))
        return zones.moment(date, zone) != scheduler.date_time
