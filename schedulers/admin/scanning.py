"""Sorting a list that grows with use by a column that has no index: from the newest rows back, for a limited time."""

import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest

from schedulers import db
from schedulers.admin.addresses import given_id
from schedulers.admin.listing import Listed
from schedulers.admin.sorting import Sort, SortedPage, SortedPages
from schedulers.operations import search
from schedulers.operations.search import Position, Window
from schedulers.resources import M


class ScannedPage(SortedPage[M]):
    """Sorted among the windows that there was time to read. Its Next link keeps to the same rows.

    Each window gives its first rows, and the database then sorts those, so that text is compared by one collation.
    """

    def __init__(
        self,
        rows: QuerySet[M],
        sort: Sort,
        windows: Iterable[Window],
        start: Position | None,
        time_at: Callable[[Position], datetime | None],
    ) -> None:
        deadline = time.monotonic() + search.SEARCH_SECONDS()
        floor = Position.parse(sort.start.floor) if sort.start and sort.start.floor else None
        end: Position | None = None
        ids: list[int] = []
        for parts, end in windows:
            if floor and (end is None or end <= floor):
                parts, end = [part.filter(floor.reached()) for part in parts], floor
            ids += [pk for part in parts for _, pk in sort.first(part)]
            # Only the first page has a time limit. Later pages stop at the same row as it did.
            if (end == floor) if sort.start else (time.monotonic() >= deadline):
                break
        #: The `before` of the rows that there was no time for.
        self.further = str(end) if end else ""
        super().__init__(rows.filter(pk__in=db.numbers(ids)), sort, self.further)
        self.is_partial = bool(start or end)
        self.sorted_from, self.sorted_back_to = (position and time_at(position) for position in (start, end))


class ScannedPages(SortedPages[M]):
    newest_first = True
    #: The column that says when a row was made.
    made_at: str

    def ordered(self, request: HttpRequest, rows: QuerySet[M], sort: Sort | None) -> Listed[M]:
        if sort is None or sort.is_indexed:
            return super().ordered(request, rows, sort)
        start = None if (before := given_id(request.GET, "before")) is None else Position(None, before)
        return ScannedPage(rows, sort, self._windows(rows, start), start, self._time_at)

    def _windows(self, rows: QuerySet[M], start: Position | None) -> Iterator[Window]:
        while True:
            older = [start.beyond()] if start else []
            start = search.window_end(self.model._default_manager.filter(*older))
            yield Window([rows.filter(*older, *([start.reached()] if start else []))], start)
            if start is None:
                return

    def _time_at(self, position: Position) -> datetime | None:
        return search.time_at(position, self.model, self.made_at)
