"""What the check of some schedulers has read, so that the transaction which stores them can tell that it still holds.

Checking takes far longer than storing, so it is done before any lock is taken.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from django.db.models import Field, Model, QuerySet
from django.db.models.expressions import RawSQL

from schedulers import db, resources
from schedulers.errors import NotFound
from schedulers.models import Scheduler, Worker
from schedulers.operations import validation
from schedulers.triggers import graph, types
from schedulers.triggers.validation import named_ids

#: The columns that beat moves as it fires.
CURSOR = ("next_run_at", "closed_at", "planned_after", "run_count")
#: A change to one of these may close a cycle of triggers.
LINKS = {"triggers", "app", "worker_id", "steps"}


class Premises:
    """The versions of the definitions that some schedulers refer to. Make it before the check reads them."""

    def __init__(self, batch: Sequence[dict[str, Any]], stored: Sequence[Scheduler] = ()) -> None:
        ids: dict[type[Model], set[Any]] = defaultdict(set)
        for field, model in validation.REFERENCES.items():
            ids[model] = {given.get(field) for given in batch} | {getattr(scheduler, field) for scheduler in stored}
        conditions = [condition for given in batch for condition in given.get("triggers") or ()]
        for field, model in types.REFERENCES.items():
            ids[model] = named_ids(conditions, field)
        if ids[Scheduler]:
            # A condition may follow a step of its upstream's worker.
            ids[Worker].update(_chosen(ids[Scheduler]).values_list("worker_id", flat=True))
        self.selects = [_select(model, its - {None}) for model, its in ids.items() if its - {None}]
        if ids[validation.REFERENCES["report_id"]] - {None} or ids[validation.REFERENCES["reminder_id"]] - {None}:
            # Their params may name a channel, and a rename reaches only the params that are stored by then.
            renamed = [model for model, resource in resources.table().items() if resource.on_rename]
            self.selects += [f"SELECT id, name FROM {db.table(model)}" for model in renamed]
        self.versions = self._read()

    def hold(self) -> bool:
        return self._read() == self.versions

    def _read(self) -> list[set[tuple[Any, ...]]]:
        return [set(db.query(select)) for select in self.selects]


def close_a_cycle(links: Iterable[graph.Links | None]) -> bool:
    """Whether checked schedulers might close a cycle after all, since others' triggers may have changed meanwhile."""
    return graph.Cycles().lie_below(links)


def read(ids: Collection[int], *, locked: bool = False) -> dict[int, Any]:
    """By id, schedulers with two more attributes: `row_version` for all but the cursor, and `cursor_version`.

    After `lock`, give `locked`: under MySQL's REPEATABLE READ, only a locking read sees past the caller's snapshot.
    """
    rows = _versioned(ids)
    found = {scheduler.pk: scheduler for scheduler in (rows.select_for_update() if locked else rows)}
    if missing := [pk for pk in ids if pk not in found]:
        raise NotFound(f"There is no scheduler '{missing[0]}'.")
    return found


def lock(schedulers: Sequence[Any]) -> tuple[set[int], set[int]]:
    """Lock what `read` gave. Returns the ids of those changed or deleted since, and of those that beat has moved."""
    locked = _versioned([scheduler.pk for scheduler in schedulers]).order_by("pk").select_for_update()
    present = {pk: versions for pk, *versions in locked.values_list("pk", "row_version", "cursor_version")}
    changed = {s.pk for s in schedulers if s.pk not in present or present[s.pk][0] != s.row_version}
    return changed, {s.pk for s in schedulers if s.pk not in changed and present[s.pk][1] != s.cursor_version}


def cursors(ids: Collection[int]) -> Iterable[dict[str, Any]]:
    """The present `id` and `CURSOR` of locked schedulers."""
    return _chosen(ids).select_for_update().values("id", *CURSOR) if ids else ()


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
