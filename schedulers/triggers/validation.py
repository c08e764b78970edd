"""Checking a scheduler's `triggers`, and its stage."""

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from django.core.exceptions import ValidationError

from schedulers import conf, db
from schedulers.errors import Conflict, error_message, invalid
from schedulers.models import Scheduler, Trigger
from schedulers.planning import params
from schedulers.text import parsing, wording
from schedulers.text.json_types import JsonObject
from schedulers.text.parsing import Fields, Id
from schedulers.triggers import conditions, graph, types
from schedulers.triggers.types import REFERENCES


class TriggerChecker:
    """Looks up what a list of schedulers depends on in a fixed number of queries."""

    def __init__(self, batch: Sequence[Mapping[str, object]]) -> None:
        entries = given_entries(batch)
        self.found = {field: model.objects.in_bulk(named_ids(entries, field)) for field, model in REFERENCES.items()}
        self.cycles = graph.Cycles()

    def apply(self, scheduler: Scheduler, given: Mapping[str, object]) -> None:
        """The given fields are already set on `scheduler`. Its triggers are left in the form that is stored."""
        if "triggers" in given:
            scheduler.triggers = self._entries(given_entries([given])) or None
        _check_stage(scheduler)
        if not scheduler.triggers:
            return
        if scheduler.schedule or scheduler.date_time or scheduler.stay_alive:
            cause = "A scheduler has a time, or triggers, or is always on. To combine a time, add a time condition."
            raise invalid("triggers", cause)
        for field in ("calendar_id", "jitter"):
            if getattr(scheduler, field):
                raise invalid(field, "Applies to a schedule, and not to triggers.")
        if scheduler.once_per_period and not any(entry["type"] == "time" for entry in scheduler.triggers):
            raise invalid("once_per_period", "Needs a time condition, whose slots mark the periods.")
        if given.keys() & {"triggers", "app", "worker_id", "steps"} and (path := self.cycles.through(scheduler)):
            raise invalid("triggers", f"That would make a cycle: {' → '.join(path)}.")

    def _entries(self, given: list[JsonObject]) -> list[JsonObject]:
        if len(given) > conf.MAX_TRIGGERS:
            raise invalid("triggers", f"A scheduler may have at most {conf.MAX_TRIGGERS} triggers.")
        entries, seen = [], set()
        for number, values in enumerate(given, 1):
            try:
                entries.append(self._entry(values))
            except ValidationError as error:
                raise invalid("triggers", f"Condition {number}: {error_message(error)}") from None
            if (identity := conditions.identity(types.of(entries[-1]).topic(), entries[-1])) in seen:
                raise invalid("triggers", f"Condition {number} repeats an earlier one.")
            seen.add(identity)
        return entries

    def _entry(self, values: JsonObject) -> JsonObject:
        condition = types.parse(values)
        entry = condition.entry()
        params.check_shape(entry, "match")
        for field, found in self.found.items():
            if field in entry and entry[field] not in found:
                raise invalid(field, f"There is no {field.removesuffix('_id')} with the id {entry[field]}.")
        condition.check(cast("Scheduler | None", self.found["scheduler_id"].get(entry.get("scheduler_id"))))
        return entry


def release(scheduler: Scheduler) -> None:
    """Refuse to delete a scheduler that others depend on."""
    if dependents := graph.dependents(scheduler):
        raise Conflict(f"{scheduler} still triggers {wording.some_of(dependents)}.")


def check_followed_steps(scheduler_ids: Sequence[int]) -> None:
    """After these have been given another worker or other `steps`: refuse if others follow a step that is gone."""
    following = Trigger.objects.filter(upstream__in=db.numbers(scheduler_ids)).exclude(step="")
    for row in following.select_related("upstream__worker", "scheduler").order_by("pk"):
        if row.upstream and types.lacks_step(row.upstream, row.step):
            raise invalid("steps", f"The step {row.step!r} of {row.upstream} is still used by {row.scheduler}.")


def _check_stage(scheduler: Scheduler) -> None:
    if scheduler.stage == Scheduler.Stage.DEVELOPMENT:
        for field in ("every", "schedule", "date_time", "triggers", "stay_alive"):
            if getattr(scheduler, field):
                raise invalid(
                    field, "A job in the development stage runs by hand only. Promote it to production first."
                )


def given_entries(batch: Iterable[Mapping[str, object]]) -> list[JsonObject]:
    """All the `triggers` among the parsed fields of some schedulers."""
    return [entry for given in batch if isinstance(entries := given.get("triggers"), list) for entry in entries]


def named_ids(entries: list[JsonObject], field: str) -> set[int]:
    """The entries are not parsed yet, so whatever will be refused is passed over."""
    found = set()
    for entry in entries:
        if field in entry:
            try:
                found.add(parsing.parse(_Reference, {"id": entry[field]}).id)
            except ValidationError:
                continue
    return found


class _Reference(Fields):
    id: Id
