"""The section of schedulers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property, partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeVar

from pydantic import BaseModel, Field, create_model

from schedulers import conf, db
from schedulers.conf import TIMEZONE
from schedulers.definition_files.entries import Entry
from schedulers.definition_files.names import Index, Key, Names, Reference, References
from schedulers.definition_files.sections import Context, Section
from schedulers.errors import invalid
from schedulers.models import Origin, Scheduler
from schedulers.operations import deferred_checks, schedules
from schedulers.operations.creating import Creation
from schedulers.operations.deleting import Deletion
from schedulers.operations.editing import Edits
from schedulers.operations.fields import SchedulerFields
from schedulers.operations.validation import TIME_FIELDS
from schedulers.text import parsing
from schedulers.text.json_types import JsonObject
from schedulers.timing import forms, zones

T = TypeVar("T")
#: An entry, and the fields that it is to set.
Edit = tuple[Entry, dict[str, object]]

IN_TRIGGERS = {"scheduler": Reference("scheduler_id", "schedulers"), "watcher": Reference("watcher_id", "watchers")}
KEY = "In place of a name, for a scheduler that is to have none. `export` writes it."


class Schedulers(Section[Scheduler]):
    def __init__(self, order: int) -> None:
        super().__init__("schedulers", Scheduler, order)

    @cached_property
    def references(self) -> References:
        return {**super().references, "created_by": Reference("user_id_created", "users")}

    @cached_property
    def defaults(self) -> dict[str, object]:
        return schedules.values_of(Scheduler())

    def stored_fields(self) -> type[parsing.Fields]:
        return SchedulerFields

    def written_fields(self) -> type[BaseModel]:
        return create_model("Scheduler", __base__=super().written_fields(), key=(str, Field("", description=KEY)))

    def index(self) -> Index:
        keys = dict(Origin.objects.filter(kind=self.key).exclude(key="").values_list("object_id", "key"))
        names: dict[int, Any] = dict(self.rows.exclude(name=None).values_list("pk", "name"))
        # With the time in it, a key cannot be mistaken for that of another installation's scheduler.
        for pk, made in self.rows.filter(name=None).values_list("pk", "created_at"):
            names[pk] = keys.get(pk) or f"scheduler-{pk}-{made:%Y%m%d%H%M%S}"
        return Index(names)

    def values_of(self, row: Scheduler) -> dict[str, object]:
        return schedules.values_of(row)

    def render(self, row: Scheduler, names: Names) -> JsonObject:
        values = {name: value for name, value in super().render(row, names).items() if value is not None}
        values.pop("schedule" if forms.holding(row.every, row.schedule) else "every", None)
        if triggers := _conditions(row.triggers):
            values["triggers"] = [names.to_names(condition, IN_TRIGGERS) for condition in triggers]
        values |= {name: values[name].isoformat() for name in TIME_FIELDS if name in values}
        return values if row.name else {"key": names.name_of(self.key, row.pk)} | values

    def given(self, entry: Entry, names: Names) -> JsonObject:
        values = super().given(entry, names)
        if len(str(values.pop("key", ""))) > 200:
            raise invalid("key", "Must have at most 200 characters.")
        values.setdefault("name", None if entry.key else entry.label)
        if sum(f"{target}_id" in values for target in ("report", "worker", "reminder")) != 1:
            raise invalid("worker", "Give exactly one of report, worker and reminder.")
        if triggers := _conditions(entry.written.get("triggers")):
            values["triggers"] = [names.to_ids(condition, IN_TRIGGERS) for condition in triggers]
        return values

    def wanted(self, entry: Entry, row: Scheduler | None, context: Context) -> dict[str, object]:
        """In the form that is stored, so that one which is unchanged is seen to be so without a query."""
        values = super().wanted(entry, row, context)
        # As text, since a host project's users may have keys of any type.
        if values["user_id_created"] is None or (row and str(row.created_by_id) == str(values["user_id_created"])):
            del values["user_id_created"]
        with parsing.timing_errors():
            zone = zones.zone(str(values["timezone"] or TIMEZONE()))
            values["timezone"] = values["timezone"] and zone.key
            values |= {
                name: zones.moment(at, zone) for name in TIME_FIELDS if isinstance(at := values.get(name), datetime)
            }
            if values["every"] is not None:
                expression = forms.read(values["every"]).expression
                if values["schedule"] not in (None, expression):
                    raise invalid("every", "Give either schedule or every, not both.")
                values["schedule"] = expression
        schedule = str(values["schedule"] or "").strip()
        return values | {"schedule": schedule or None, "triggers": values["triggers"] or None}

    def match(self, entries: Sequence[Entry], context: Context) -> dict[Key, Scheduler]:
        index, origins, labels = context.names[self.key], context.origins[self.key], {e.label for e in entries}
        for entry in entries:
            # A file that has been given a name keeps the scheduler that was named after it.
            former = index.id_of(entry.file_name) if entry.file_name not in labels else None
            if not index.id_of(entry.label) and former in origins and origins[former].source == entry.source:
                index.add(former, entry.label)
        return super().match(entries, context)

    def store(self, entries: Sequence[Entry], context: Context) -> None:
        self.stored = self.match(entries, context)
        by_label = {entry.label: entry for entry in entries}
        upstream = {
            entry: [by_label.get(str(c.get("scheduler"))) for c in _conditions(entry.written.get("triggers"))]
            for entry in entries
        }
        try:
            rounds = list(_upstream_first(upstream))
        except CycleError as error:
            cycle = error.args[1]
            cause = f"That would make a cycle: {' → '.join(entry.label for entry in cycle)}."
            raise cycle[0].fault(invalid("triggers", cause)) from None
        # Edits are gathered over the rounds, so that a chain of them costs no more than a list.
        edits: list[Edit] = []
        for ready in rounds:
            new: list[Edit] = []
            if any("step" in condition for entry in ready for condition in _conditions(entry.written.get("triggers"))):
                # A step is looked for in the upstream as it is stored.
                self._update_all(edits, context)
            for entry in ready:
                with entry.blamed():
                    row = self.stored.get(entry.pk)
                    wanted = self.wanted(entry, row, context)
                if row is None:
                    new.append((entry, wanted))
                elif not (changed := self._changes(row, wanted)):
                    context.summary.unchanged += 1
                elif "name" in changed:
                    # Store it at once, since a later entry may take its old name.
                    self._update_all(edits, context)
                    self._update([(entry, changed)], context)
                else:
                    edits.append((entry, changed))
            for batch in db.batches(new, conf.MAX_LIST_ITEMS):
                self._update_all(edits, context)
                self._create(batch, context)
        self._update_all(edits, context)

    def _update_all(self, edits: list[Edit], context: Context) -> None:
        """Store them, and empty the list."""
        # A batch is checked against stored links, so those that are removed must be gone before others are added.
        linking = [edit for edit in edits if _follows_a_job(edit[0])]
        for alike in ([edit for edit in edits if not _follows_a_job(edit[0])], linking):
            for batch in db.batches(alike, conf.MAX_LIST_ITEMS):
                self._update(batch, context)
        edits.clear()

    def _changes(self, row: Scheduler, wanted: dict[str, object]) -> dict[str, object]:
        before = self.values_of(row)
        changed = {name: value for name, value in wanted.items() if value != before[name]}
        if changed.keys() & {"schedule", "every"}:
            changed |= {name: wanted[name] for name in ("schedule", "every")}
        return changed

    def _update(self, edits: list[Edit], context: Context) -> None:
        with deferred_checks.within(partial(_blamed, [entry for entry, _ in edits])):
            prepared = Edits({entry.pk: changed for entry, changed in edits}, context.by)
            edited = context.writes.make(prepared.store, reads_clock=True)
        for after in edited:
            if self.values_of(after) == self.values_of(row := self.stored[after.pk]):
                context.summary.unchanged += 1
            else:
                self.note(row, after, context)

    def _create(self, new: list[Edit], context: Context) -> None:
        items = [{name: value for name, value in wanted.items() if value != self.defaults[name]} for _, wanted in new]
        with _blamed([entry for entry, _ in new]):
            # Only a single row is stored by `save`, which sends signals.
            creation = Creation(items, context.by, may_be_over=True)
            made = context.writes.make(creation.store, self.model if len(items) == 1 else None)
        for (entry, _), row in zip(new, made, strict=True):
            entry.pk = row.pk
            context.names[self.key].add(row.pk, entry.label)
            self.note(None, row, context)
            if (row.schedule or row.date_time) and row.status and not row.next_run_at:
                context.summary.notes.append(f"{entry.label} will never fire: its time has passed.")

    def prune(self, rows: Sequence[Scheduler], context: Context) -> None:
        for row in rows:
            self.note(row, None, context)
        if rows:
            context.writes.make(Deletion([row.pk for row in rows], context.by).store, self.model, reads_clock=True)


@contextmanager
def _blamed(entries: Sequence[Entry]) -> Iterator[None]:
    try:
        yield
    except parsing.InvalidItem as error:
        raise entries[error.index].fault(error.item_error) from None


def _follows_a_job(entry: Entry) -> bool:
    return any(c.keys() & {"scheduler", "scheduler_id", "step"} for c in _conditions(entry.written.get("triggers")))


def _conditions(given: object) -> list[JsonObject]:
    """Nothing for what is malformed, which the fields' own checks then refuse."""
    return given if isinstance(given, list) and all(isinstance(item, dict) for item in given) else []


def _upstream_first(upstream: Mapping[T, list[T | None]]) -> Iterator[tuple[T, ...]]:
    sorter = TopologicalSorter({node: filter(None, sources) for node, sources in upstream.items()})
    sorter.prepare()
    while ready := sorter.get_ready():
        yield ready
        sorter.done(*ready)
