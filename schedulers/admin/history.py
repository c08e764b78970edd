"""The search form above the list of executions, and the page that it finds."""

from dataclasses import dataclass
from datetime import datetime

from django import forms
from django.http import QueryDict

from schedulers.admin import sorting
from schedulers.admin.addresses import BadAddress, number
from schedulers.admin.fields import refusals
from schedulers.admin.listing import PAGE_SIZE, Listed, Page
from schedulers.admin.scanning import ScannedPage
from schedulers.admin.sorting import Sort
from schedulers.errors import Conflict, invalid
from schedulers.models import SchedulerExecution
from schedulers.models.execution import DEAD_LETTER
from schedulers.operations import deleted, search, selection
from schedulers.operations.search import Position, Window
from schedulers.operations.selection import Executions
from schedulers.text import parsing, wording

STATES = {
    "": "State: any",
    **dict(SchedulerExecution.State.choices),
    "dead": "Dead letter",
    "pending,running,suspended,retrying": "Unfinished",
    "failed,cancelled,skipped": "Did not succeed",
}


def _box(label: str, example: str = "", help_text: str = "") -> forms.CharField:
    widget = forms.TextInput({"placeholder": example})
    return forms.CharField(label=label, widget=widget, help_text=help_text, required=False)


@dataclass
class Results(Listed[SchedulerExecution]):
    """As `listing.Page`, for a search. It goes only towards older runs."""

    rows: list[SchedulerExecution]
    older: str | None = None
    searched_back_to: datetime | None = None
    is_search: bool = True


@dataclass
class ResultsBySlot(Results):
    """It is paged as other sorted lists are."""

    newer: str = ""
    ascending: bool = False
    paging = sorting.PAGING


class SearchForm(forms.Form):
    """Its fields are named as the API's filters are, so the same query works in both."""

    state = forms.CharField(required=False)
    since = _box("Due since", "2030-01-07 08:00")
    until = _box("Due until", "2030-01-07 17:00")
    error = _box("Reason contains")
    param = _box("Param", "tenant=acme")
    app = _box("App")
    queue = _box("Queue")
    log = _box("Log contains", help_text="Within one scheduler. Give its name above.")
    parent_id = forms.CharField(label="Child of execution", required=False)

    def __init__(self, query: QueryDict) -> None:
        super().__init__(query)
        text = query.get("q", "").replace("\0", "").strip()
        self.name = "" if number(text.lstrip("#")) else text
        self.query, self.named = query, deleted.by_name(self.name) if self.name else None
        key = number(query.get("scheduler_id", "").strip())
        self.scheduler = deleted.by_id(key) if key else self.named
        self.fields |= {name: _box(name) for name in query if name.startswith(selection.PARAM)}
        state = query.get("state", "")
        states = {state: state.replace(",", ", ").capitalize()} if state not in STATES else {}
        self.fields["state"].widget = forms.Select({"aria-label": "State"}, [*STATES.items(), *states.items()])
        self.zone = wording.zone_of(self.scheduler.zone_name if self.scheduler else None).key
        self.fields["since"].help_text = self.fields["until"].help_text = f"In {self.zone}, unless it has an offset."

    @classmethod
    def reads(cls, name: str) -> bool:
        return name in cls.base_fields or name.startswith(selection.PARAM)

    @property
    def more_filters(self) -> list[forms.BoundField]:
        return [self[name] for name in self.fields if name != "state"]

    @property
    def is_open(self) -> bool:
        return any(box.value() for box in self.more_filters)

    def page(self, rows: Executions, sort: Sort | None) -> Listed[SchedulerExecution]:
        """It is empty if the form has errors."""
        if not self.is_valid():
            return Results([])
        with refusals(self, {"parent_id": "parent_id"}):
            rows = self._within(rows)
            if sort:
                return self._by_slot(rows, sort) if sort.is_indexed else self._scanned(rows, sort)
            if not self.is_open and "," not in self.cleaned_data["state"]:
                # One index answers this, in either direction.
                return Page(rows & selection.executions(self._wanted()), self.query)
            if self.query.get("after"):
                raise invalid("after", "A search goes only towards older runs.")
            found = search.find(self._wanted(self.query.get("before")), PAGE_SIZE, rows)
            return Results(_with_lines(found.rows, found), found.cursor, found.searched_back_to)
        return Results([])

    def _by_slot(self, rows: Executions, sort: Sort) -> ResultsBySlot:
        if self.query.get("before"):
            raise BadAddress("before cannot be used with this order.")
        wanted = self._wanted(sort.after, search.LatestFirst if sort.descending else search.EarliestFirst)
        found = search.find(wanted, sorting.PAGE_SIZE, rows)
        runs = _with_lines(found.rows, found)
        return ResultsBySlot(runs, found.cursor, found.searched_back_to, newer=sort.after, ascending=wanted.ascending)

    def _scanned(self, rows: Executions, sort: Sort) -> ScannedPage[SchedulerExecution]:
        wanted = self._wanted(self.query.get("before"))
        start = Position.parse(wanted.cursor) if wanted.cursor else None
        if not wanted.log:
            return ScannedPage(rows, sort, search.windows(wanted, rows), start, search.time_at)
        # Logs are slow to read, so what is sorted is one page of the search.
        found = search.find(wanted, sorting.PAGE_SIZE, rows)
        end = Position.parse(found.cursor) if found.cursor else None
        window = Window([rows.filter(pk__in=[run.pk for run in found.rows])], end)
        page = ScannedPage(rows, sort, [window], start, search.time_at)
        _with_lines(page.rows, found)
        return page

    def matching(self, rows: Executions, *, selected: bool) -> Executions:
        """What a bulk action may touch: the rows on every page, from which some may then be `selected`."""
        if not self.is_valid():
            raise Conflict("The filters cannot be used.")
        wanted = self._wanted()
        if wanted.log and not selected:
            raise Conflict("After a search of logs, select the runs one by one.")
        return self._within(rows) & selection.executions(wanted)

    def _wanted(self, cursor: str | None = None, order: type[search.Query] = search.Query) -> search.Query:
        values = {name: value for name, value in self.cleaned_data.items() if value}
        if pair := values.pop("param", None):
            name, value = selection.param_filter(pair)
            values[name] = value
        if values.get("state") == "dead":
            values["state"] = "failed"
        values["scheduler_id"] = self.scheduler and self.scheduler.pk
        return parsing.parse(order, values | {"cursor": cursor or None})

    def _within(self, rows: Executions) -> Executions:
        if self.named and self.scheduler and self.named.pk != self.scheduler.pk:
            return rows.none()
        return rows.filter(DEAD_LETTER) if self.cleaned_data["state"] == "dead" else rows


def _with_lines(runs: list[SchedulerExecution], found: search.Found) -> list[SchedulerExecution]:
    for run in runs:
        vars(run)["log_lines"] = found.lines.get(run.pk)
    return runs
