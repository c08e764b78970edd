"""Searching the history a window at a time, so that a filter with no index can stop early and go on later."""

import heapq
import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import repeat
from typing import Annotated, ClassVar, NamedTuple

from django.db.models import Model, Q, QuerySet
from pydantic import AfterValidator, Field

from schedulers import conf, db
from schedulers.db.expressions import EPOCH
from schedulers.errors import invalid
from schedulers.models import SchedulerExecution
from schedulers.models.execution import FINAL_STATES, UNFINISHED
from schedulers.operations import log_search, records, selection
from schedulers.operations.selection import ExecutionFilter, Executions, Period

SEARCH_SECONDS = conf.Setting("ONBEAT_SEARCH_SECONDS", 2.0)
#: How many entries of an index are searched between two looks at the clock.
WINDOW = 10_000
#: How many runs' logs are asked for at once.
LOGS_AT_ONCE = 200

CURSOR = re.compile(r"[0-9]{1,18}(?:-(?P<slot>-?[0-9]{1,18}))?")
#: The microseconds since 1970 that a datetime can hold.
SLOTS = range(db.microseconds(datetime.min.replace(tzinfo=UTC)), db.microseconds(datetime.max.replace(tzinfo=UTC)))


def _well_formed(cursor: str) -> str:
    if not (parts := CURSOR.fullmatch(cursor)) or int(parts["slot"] or 0) not in SLOTS:
        raise ValueError("Must be one that an earlier page gave")
    return cursor


class Query(ExecutionFilter):
    ascending: ClassVar[bool] = False

    cursor: Annotated[str, AfterValidator(_well_formed)] | None = Field(
        default=None, description="Follow `next` rather than setting this."
    )


class LatestFirst(Query):
    """A query that is ordered by slot, even with no period."""

    @property
    def by_slot(self) -> bool:
        return True


class EarliestFirst(LatestFirst):
    ascending: ClassVar[bool] = True


class Position(NamedTuple):
    """A place in the order of a search, which goes by slot or by id."""

    slot: datetime | None
    #: With a slot, 0 means the position after every run of that slot.
    id: int

    def __str__(self) -> str:
        return f"{self.id}-{db.microseconds(self.slot)}" if self.slot else str(self.id)

    @classmethod
    def parse(cls, cursor: str) -> "Position":
        id, _, slot = cursor.partition("-")
        return cls(EPOCH + timedelta(microseconds=int(slot)) if slot else None, int(id))

    def beyond(self, ascending: bool = False) -> Q:
        """The rows that a search has yet to reach."""
        past = "gt" if ascending else "lt"
        by_id, by_slot = Q((f"pk__{past}", self.id)), Q((f"scheduled_for__{past}", self.slot))
        if self.slot is None:
            return by_id
        return Q((f"scheduled_for__{past}e", self.slot)) & (by_slot | by_id) if self.id else by_slot

    def reached(self, ascending: bool = False) -> Q:
        """The rows up to the end of a window."""
        within = "lte" if ascending else "gte"
        return Q((f"scheduled_for__{within}", self.slot)) if self.slot else Q((f"pk__{within}", self.id))


@dataclass
class Found:
    rows: list[SchedulerExecution] = field(default_factory=list)
    #: In a search of logs, the lines that matched, by execution id.
    lines: dict[int, list[str]] = field(default_factory=dict)
    #: Where to go on, unless the search reached the end.
    cursor: str | None = None
    #: How far it looked, if its time ran out before the page was full.
    searched_back_to: datetime | None = None

    def as_records(self) -> list[records.Record]:
        return [records.execution(run) | ({"log_lines": self.lines[run.pk]} if self.lines else {}) for run in self.rows]


class Candidate(NamedTuple):
    """A run that the database found, or with no `run`, the end of a window."""

    position: Position
    run: SchedulerExecution | None = None
    lines: list[str] | None = None


class Source(NamedTuple):
    """Runs that can be read by one index."""

    rows: Executions
    #: The index's entries before any filter, by which windows are measured. With None, `rows` is read in one go.
    entries: Executions | None = None


class Window(NamedTuple):
    #: The rows in it that match, as a query for each index.
    parts: list[QuerySet[Model]]
    #: None for the last window.
    end: Position | None


def find(wanted: Query, size: int, within: Executions | None = None, seconds: float | None = None) -> Found:
    """One page. For a plain `Query` it is newest first: by slot if a time is given, and otherwise by id."""
    found, deadline = Found(), time.monotonic() + (SEARCH_SECONDS() if seconds is None else seconds)
    within = SchedulerExecution.objects.all() if within is None else within
    sources = _by_slot(wanted, within) if wanted.by_slot else _by_id(wanted, within)
    period = selection.period(wanted)
    start, batch = _start(wanted, period), LOGS_AT_ONCE if wanted.log else size + 1
    walks = [_walk(source, wanted, period, start, batch) for source in sources]
    last = None

    def place(candidate: Candidate) -> tuple[datetime, float]:
        # A slot that plain SQL has made unreadable is None.
        return candidate.position.slot or EPOCH, candidate.position.id or (math.inf if wanted.ascending else 0)

    for candidate in heapq.merge(*walks, key=place, reverse=not wanted.ascending):
        position, run, lines = candidate.position, candidate.run, candidate.lines
        # A run whose state changes between two queries may come from two sources.
        if run and run not in found.rows[-1:] and (lines or not wanted.log):
            if len(found.rows) == size:
                found.cursor = str(last)
                break
            found.rows.append(run)
            found.lines |= {run.pk: lines} if lines else {}
        last = position
        # The runs that a query has already returned cost nothing more, unless their logs have to be read.
        if (wanted.log or not run) and time.monotonic() >= deadline:
            found.cursor = str(position)
            found.searched_back_to = time_at(position) if len(found.rows) < size else None
            break
    return found


def windows(wanted: Query, within: Executions) -> Iterator[Window]:
    """The matching runs, from the newest back, for a caller that must read them all. `log` is not applied."""
    sources = _by_slot(wanted, within) if wanted.by_slot else _by_id(wanted, within, read_all=True)
    period = selection.period(wanted)
    start = _start(wanted, period)
    while True:
        older = start.beyond() if start else period.upper
        indexes = [source.entries.filter(older, period.lower) for source in sources if source.entries is not None]
        start = max(filter(None, (window_end(entries, wanted.by_slot) for entries in indexes)), default=None)
        yield Window(
            [source.rows.filter(older, start.reached() if start else period.lower) for source in sources], start
        )
        if start is None:
            return


def _by_id(wanted: ExecutionFilter, within: Executions, read_all: bool = False) -> list[Source]:
    others, sources = selection.unindexed(wanted), []
    for state, rows in selection.indexed(wanted).items():
        # The index of unfinished runs is not in the order of ids, so each window would read all of it.
        needs_windows = (others or read_all) and state not in selection.PHASES
        sources.append(Source(within.filter(others) & rows, within & rows if needs_windows else None))
    return sources


def _by_slot(wanted: ExecutionFilter, within: Executions) -> list[Source]:
    """A few runs are quickest sorted. Many are read from the index of slots, which holds only the finished ones."""
    matching = within.filter(selection.unindexed(wanted))
    sources = []
    many: list[str] = []
    for state, rows in selection.indexed(wanted).items():
        # With no period, `within` may be all that narrows the search, as it does to one run or one step's children.
        counted = rows if wanted.since or wanted.until else within & rows
        if state in selection.PHASES or not counted.order_by().values("pk")[WINDOW : WINDOW + 1]:
            sources.append(Source(matching & rows))
        else:
            many += [state] if state else selection.STATES
    if unfinished := [state for state in many if state not in FINAL_STATES]:
        sources.append(Source(matching.filter(UNFINISHED, state__in=unfinished) & selection.family(wanted)))
    if len(many) > len(unfinished):
        finished = selection.finished(wanted.scheduler_id)
        rows = (matching & finished).filter(Q(parent_id=wanted.parent_id) if wanted.parent_id else Q())
        # Naming the other states keeps the database from reading by the index of states.
        sources.append(Source(rows.exclude(state__in=[state for state in FINAL_STATES if state not in many]), finished))
    return sources


def _walk(source: Source, wanted: Query, period: Period, start: Position | None, batch: int) -> Iterator[Candidate]:
    rows = selection.newest(source.rows.order_by("-scheduled_for") if wanted.by_slot else source.rows)
    near, far = period.upper, period.lower
    if ascending := wanted.ascending:
        rows, near, far = rows.reverse(), far, near
    while True:
        # A window's bounds replace the period's, since SQLite, given both, may seek by the wider.
        left = start.beyond(ascending) if start else near
        end = (
            None if source.entries is None else window_end(source.entries.filter(left, far), wanted.by_slot, ascending)
        )
        runs = list(rows.filter(left, end.reached(ascending) if end else far)[:batch])
        places = [Position(run.scheduled_for if wanted.by_slot else None, run.pk) for run in runs]
        yield from map(Candidate, places, runs, log_search.of_runs(runs, wanted.log) if wanted.log else repeat(None))
        if len(runs) == batch:
            start = places[-1]
        elif end:
            yield Candidate(start := end)
        else:
            return


def window_end(
    entries: QuerySet[SchedulerExecution], by_slot: bool = False, ascending: bool = False
) -> Position | None:
    """None for the last window."""
    if by_slot:
        slots = entries.order_by("scheduled_for" if ascending else "-scheduled_for").values_list(
            "scheduled_for", flat=True
        )
        return next((Position(slot, 0) for slot in slots[WINDOW - 1 : WINDOW]), None)
    ids = selection.newest(entries).values_list("pk", flat=True)
    return next((Position(None, pk) for pk in ids[WINDOW - 1 : WINDOW]), None)


def _start(wanted: Query, period: Period) -> Position | None:
    if not wanted.cursor:
        return None
    start = Position.parse(wanted.cursor)
    at, since, until = start.slot, period.since, period.until
    if bool(at) != wanted.by_slot or (at and not (since or at) <= at <= (until or at)):
        raise invalid("cursor", "It belongs to a search with other filters.")
    return start


def time_at(
    position: Position, model: type[Model] = SchedulerExecution, made_at: str = "executed_at"
) -> datetime | None:
    later = model._default_manager.filter(pk__gte=position.id).order_by("pk")
    return position.slot or later.values_list(made_at, flat=True).first()
