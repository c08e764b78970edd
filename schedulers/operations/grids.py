"""The runs of a chain of schedulers, and their steps, slot by slot."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from django.db.models import Count, Max, Min, Q, QuerySet

from schedulers import db
from schedulers.models import Scheduler, SchedulerExecution, Step, Trigger
from schedulers.operations import selection
from schedulers.process import clock
from schedulers.triggers import graph
from schedulers.triggers.pairing import Pairing, pairings

SLOTS, MOST_SCHEDULERS, MOST_STEPS = 20, 20, 30

History = list[QuerySet[SchedulerExecution]]


class Cell(NamedTuple):
    """The newest run for a slot, or that run's latest try at a step."""

    execution_id: int
    state: str
    #: How many runs the scheduler has for the slot, and how many of them failed.
    runs: int = 1
    failures: int = 0


@dataclass
class Row:
    scheduler_id: int
    scheduler: str
    #: None in the scheduler's own row.
    step: str | None = None
    cells: dict[datetime, Cell] = field(default_factory=dict)


@dataclass
class Grid:
    #: Newest first. A column is one slot, or those that a join pairs, and no row has a cell for two of them.
    columns: list[list[datetime]]
    has_newer: bool
    has_older: bool
    #: Upstream first. Each scheduler's row is followed by those of its steps.
    rows: list[Row] = field(default_factory=list)
    #: Some schedulers or steps were left out.
    truncated: bool = False
    joins: list[Pairing] = field(default_factory=list)

    def slot_of(self, row: Row, column: list[datetime]) -> datetime:
        """The row's slot in a column. If it has no run there, the slot that a join would pair with the others."""
        if own := next((slot for slot in column if slot in row.cells), None):
            return own
        for join in self.joins:
            partners = join.partners(join.lead.nearest(column[0]))
            paired = [slot for pk, slot in partners.items() if join.schedules[pk].scheduler_id == row.scheduler_id]
            if paired and column[0] in partners.values():
                return paired[0]
        return max(column)


def of(scheduler: Scheduler, before: datetime | None = None, after: datetime | None = None) -> Grid:
    """The newest slots before `before`, or the oldest after `after`. A child run belongs to its parent's step."""
    chain, truncated = _chain(scheduler)
    histories = {pk: _history(pk) for pk in chain}
    when = Q(scheduled_for__gt=after) if after else Q(scheduled_for__lt=before) if before else Q()
    owners: dict[datetime, set[int]] = defaultdict(set)
    for pk, history in histories.items():
        for runs in history:
            in_order = runs.filter(when).order_by("scheduled_for" if after else "-scheduled_for")
            # A time that plain SQL has made unreadable is read as None, and belongs in no column.
            for slot in filter(None, in_order.values_list("scheduled_for", flat=True).distinct()[: SLOTS + 1]):
                owners[slot].add(pk)
    nearest, more = sorted(owners, reverse=not after)[: SLOTS + 1], len(owners) > SLOTS
    columns = _columns({slot: owners[slot] for slot in nearest}, joins := _joins(chain))
    # The last column may go on beyond the slots that were read, so it is left for the next page.
    columns = sorted(columns[:-1] if more else columns, reverse=True)
    grid = Grid(columns, more if after else bool(before), bool(after) or more, truncated=truncated, joins=joins)
    for pk, name in chain.items() if columns else ():
        row = Row(pk, name, cells=_cells(histories[pk], [slot for column in columns for slot in column]))
        steps = _step_rows(row)
        grid.rows += [row, *steps[:MOST_STEPS]]
        grid.truncated |= len(steps) > MOST_STEPS
    return grid


def runs_for(scheduler_id: int, slot: datetime, most: int) -> list[SchedulerExecution]:
    """The runs behind one cell: the failed ones first, and then the newest."""
    found: list[SchedulerExecution] = []
    for runs in _history(scheduler_id):
        newest = runs.filter(scheduled_for=slot).defer("params", "inputs", "result").order_by("-pk")
        found += [*newest.filter(state="failed")[:most], *newest.exclude(state="failed")[:most]]
    return sorted(found, key=lambda run: (run.state != "failed", -run.pk))[:most]


def _chain(scheduler: Scheduler) -> tuple[dict[int, str], bool]:
    """Its name and those of the nearest schedulers up and down stream, by id, and whether there are more."""
    found = graph.around(scheduler, depth=MOST_SCHEDULERS)
    nodes = sorted((node for node in found.levels if node.kind == "scheduler"), key=lambda n: abs(found.levels[n]))
    kept = sorted(nodes[:MOST_SCHEDULERS], key=found.levels.__getitem__)
    sources = {node: [e.source for e in found.edges if e.target == node and e.source in kept] for node in kept}
    # Plain SQL can close a cycle. They then stay in the order of their levels.
    with suppress(CycleError):
        kept = list(TopologicalSorter(sources).static_order())
    return {int(node.id): node.label for node in kept}, found.truncated or len(nodes) > len(kept)


def _history(scheduler_id: int) -> History:
    return [runs.filter(parent=None) for runs in selection.for_slots(scheduler_id, Q())]


def _joins(scheduler_ids: Collection[int]) -> list[Pairing]:
    conditions = defaultdict(list)
    for trigger in Trigger.objects.filter(scheduler_id__in=scheduler_ids, scheduler__trigger_mode="and").order_by("pk"):
        conditions[trigger.scheduler_id].append(trigger)
    return list(pairings({pk: its for pk, its in conditions.items() if len(its) > 1}, clock.now()).values())


def _columns(owners: dict[datetime, set[int]], joins: list[Pairing]) -> list[list[datetime]]:
    """`owners` has, for each slot in order, the schedulers that have a run for it."""

    def are_paired(one: datetime, other: datetime) -> bool:
        return any({one, other} <= set(join.partners(join.lead.nearest(one)).values()) for join in joins)

    columns: list[list[datetime]] = []
    for slot, schedulers in owners.items():
        last = columns[-1] if columns else []
        if last and all(schedulers.isdisjoint(owners[other]) for other in last) and are_paired(last[-1], slot):
            last.append(slot)
        else:
            columns.append([slot])
    return columns


def _cells(history: History, slots: list[datetime]) -> dict[datetime, Cell]:
    found = defaultdict(list)
    for runs in history:
        groups = runs.filter(scheduled_for__in=slots).order_by().values_list("scheduled_for", "state")
        for slot, state, newest, count in groups.annotate(Max("pk"), Count("pk")):
            found[slot].append(Cell(newest, state, count, count if state == "failed" else 0))
    return {
        slot: max(cells)._replace(runs=sum(c.runs for c in cells), failures=sum(c.failures for c in cells))
        for slot, cells in found.items()
    }


def _step_rows(row: Row) -> list[Row]:
    """Up to `MOST_STEPS` + 1 rows, so that the caller can tell when some are left out."""
    slots = {cell.execution_id: slot for slot, cell in row.cells.items()}
    steps = Step.objects.filter(execution_id__in=db.numbers(slots))
    names = steps.values_list("name").annotate(place=Min("number"), first=Min("pk")).order_by("place", "first")
    rows = {name: Row(row.scheduler_id, row.scheduler, name) for name, _, _ in names[: MOST_STEPS + 1]}
    tries = steps.filter(name__in=rows).order_by().values_list("execution_id", "name").annotate(latest=Max("pk"))
    latest = Step.objects.filter(pk__in=db.numbers(pk for _, _, pk in tries))
    for execution_id, name, state in latest.values_list("execution_id", "name", "state"):
        if name in rows:
            rows[name].cells[slots[execution_id]] = Cell(execution_id, state)
    return list(rows.values())
