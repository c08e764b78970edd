"""What the check of some schedulers has read, so that the transaction which stores them can tell that it still holds.

Checking takes far longer than storing, so it is done before any lock is taken.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from django.db.models import Field, Model, QuerySet
from django.db.models.expressions import RawSQL

from schedulers import db, resources
from schedulers.errors import NotFound
from schedulers.models import Scheduler, Worker
from schedulers.operations import validation
from schedulers.triggers import graph, types
from schedulers.triggers.validation import given_entries, named_ids

#: The columns that beat moves as it fires.
CURSOR = ("next_run_at", "closed_at", "planned_after", "run_count")
#: A change to one of these may close a cycle of triggers.
LINKS = {"triggers", "app", "worker_id", "steps"}


class Premises:
    """The versions of the definitions that some schedulers refer to. Make it before the check reads them."""

    def __init__(self, batch: Sequence[Mapping[str, object]], stored: Sequence[Scheduler] = ()) -> None:
        ids: dict[type[Model], set[int]] = defaultdict(set)
        for field, model in validation.REFERENCES.items():
            ids[model] = {pk for given in batch if isinstance(pk := given.get(field), int)}
            ids[model] |= {getattr(scheduler, field) for scheduler in stored} - {None}
        conditions = given_entries(batch)
        for field, model in types.REFERENCES.items():
            ids[model] = named_ids(conditions, field)
        if ids[Scheduler]:
            # A condition may follow a step of its upstream's worker.
            ids[Worker].update(filter(None, _chosen(ids[Scheduler]).values_list("worker_id", flat=True)))
        self.selects = [_select(model, its) for model, its in ids.items() if its]
        if ids[validation.REFERENCES["report_id"]] or ids[validation.REFERENCES["reminder_id"]]:
            # Their params may name a channel, and a rename reaches only the params that are stored by then.
            renamed = [model for model, resource in resources.table().items() if resource.on_rename]
            self.selects += [f"SELECT id, name FROM {db.table(model)}" for model in renamed]
        self.versions = self._read()

    def hold(self) -> bool:
        return self._read() == self.versions

    def _read(self) -> list[set[tuple[object, ...]]]:
        return [set(db.query(select)) for select in self.selects]


def close_a_cycle(links: Iterable[graph.Links | None]) -> bool:
    """Whether checked schedulers might close a cycle after all, since others' triggers may have changed meanwhile."""
    return graph.Cycles().lie_below(links)


class Versioned(NamedTuple):
    """A scheduler, with the versions that its row had when it was read."""

    scheduler: Scheduler
    #: Of every column but those of the `CURSOR`.
    row_version: object
    cursor_version: object


class Outdated(NamedTuple):
    """The ids of the schedulers that are no longer as they were read."""

    #: Edited or deleted.
    changed: set[int]
    #: Beat has moved their cursors, and nothing else differs.
    moved: set[int]


def read(ids: Collection[int], *, locked: bool = False) -> dict[int, Versioned]:
    """The schedulers, by id.

    After `lock`, give `locked`: under MySQL's REPEATABLE READ, only a locking read sees past the caller's snapshot.
    """
    rows = _versioned(ids)
    found = {
        s.pk: Versioned(s, s.row_version, s.cursor_version) for s in (rows.select_for_update() if locked else rows)
    }
    if missing := [pk for pk in ids if pk not in found]:
        raise NotFound(f"There is no scheduler '{missing[0]}'.")
    return found


def lock(schedulers: Mapping[int, Versioned]) -> Outdated:
    """Lock what `read` gave."""
    locked = _versioned(schedulers).order_by("pk").select_for_update()
    changed, moved = set(schedulers), set()
    for pk, row_version, cursor_version in locked.values_list("pk", "row_version", "cursor_version"):
        if row_version == schedulers[pk].row_version:
            changed.remove(pk)
            if cursor_version != schedulers[pk].cursor_version:
                moved.add(pk)
    return Outdated(changed, moved)


def cursors(ids: Collection[int]) -> Mapping[int, Mapping[str, object]]:
    """By id, the present `CURSOR` of locked schedulers."""
    return {row.pop("id"): row for row in _chosen(ids).select_for_update().values("id", *CURSOR)} if ids else {}


def _versioned(ids: Collection[int]) -> QuerySet[Any]:
    fields = [field for field in Scheduler._meta.concrete_fields if not field.generated]
    return _chosen(ids).annotate(
        row_version=_version([field for field in fields if field.name not in CURSOR]),
        cursor_version=_version([field for field in fields if field.name in CURSOR]),
    )


def _version(fields: Sequence[Field]) -> RawSQL:
    return RawSQL(db.columns_version(fields, db.table(Scheduler)), [])


def _chosen(ids: Collection[int]) -> QuerySet[Scheduler]:
    return Scheduler.objects.filter(pk__in=db.numbers(ids))


def _select(model: type[Model], ids: set[int]) -> str:
    # Leave out the columns that beat and polls maintain. Keep a worker's `defaults`, which route waiting runs.
    fields = [field for field in model._meta.concrete_fields if field.editable or model is Worker]
    return f"SELECT id, {db.columns_version(fields, 't')} FROM {db.table(model)} t WHERE id IN ({db.listed(list(ids))})"
