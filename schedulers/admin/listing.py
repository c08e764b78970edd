"""Lists of any length: nothing is counted, and a page starts at an id, not at an offset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from django.contrib.admin.utils import label_for_field, lookup_field
from django.db.models import Q, QuerySet
from django.forms import Form
from django.http import HttpRequest, HttpResponse, QueryDict
from django.utils.safestring import SafeString
from django.utils.text import Truncator, capfirst

from schedulers import db, permissions
from schedulers.admin import bulk
from schedulers.admin.addresses import BadAddress, check_names, given_id, id_in_address, number
from schedulers.admin.pages import FORM, Pages, Route
from schedulers.db import paging
from schedulers.errors import Conflict
from schedulers.resources import M

PAGE_SIZE = 50
CELL_LENGTH = 120

EVERY_ROW = Q()


def searched(rows: QuerySet[M], fields: Sequence[str], text: str, *, by_id: bool = True) -> QuerySet[M]:
    """The rows that hold each word in one of the fields, and the row with that id."""
    words = Q()
    for word in text.split()[:10]:
        words &= Q(*((f"{field}__icontains", word) for field in fields), _connector=Q.OR)
    return rows.filter(words | Q(pk=text) if by_id and number(text) else words)


@dataclass(frozen=True)
class Filter:
    """A select box above a list. Only the conditions written here ever reach the database."""

    name: str
    label: str
    #: By the value in the URL: its label, and what gives its condition.
    choices: Mapping[str, tuple[str, Callable[[], Q]]]
    #: What applies when nothing is chosen.
    blank: str = "any"

    @classmethod
    def of(cls, field: str, label: str, values: list[str]) -> "Filter":
        return cls(field, label, {value: (value.capitalize(), Q(**{field: value}).copy) for value in values})


@dataclass(frozen=True)
class Action:
    """A button above a list. The method `NAME_chosen` is given the rows."""

    name: str
    label: str
    needs: permissions.Right = permissions.OPERATE
    #: Which of the chosen rows it changes.
    changes: Q = EVERY_ROW
    #: Its method shows a page of its own, which lists the rows.
    asks: bool = False


class Listed(Generic[M]):
    """The rows on one page of a list."""

    rows: list[M]
    #: The slugs of the headings that are links.
    sortable: Sequence[str] = ()
    #: The list's own search form, if it has one.
    form: Form | None = None


class Page(Listed[M]):
    """The newest rows before the id `before`, or the oldest after the id `after`; newest first either way."""

    def __init__(self, rows: QuerySet[M], query: QueryDict, size: int = PAGE_SIZE) -> None:
        before, after = given_id(query, "before"), given_id(query, "after")
        if after is None:
            page = paging.by_id(rows, size, before)
            self.rows, newer, older = page.rows, before is not None, page.last is not None
        else:
            page = paging.by_id(rows, size, after, newest_first=False)
            self.rows, newer, older = page.rows[::-1], page.last is not None, True
        self.newer = self.rows[0].pk if newer and self.rows else None
        self.older = self.rows[-1].pk if older and self.rows else None


class ListPages(Pages, Generic[M]):
    routes: tuple[Route, ...] = (Route("", "changelist", methods=FORM),)
    list_template = "list"
    #: A sentence below the title.
    lead = ""
    filters: tuple[Filter, ...] = ()
    #: The query parameters by which links from other pages narrow the list.
    scopes: tuple[str, ...] = ()
    bulk: tuple[Action, ...] = ()

    def changelist_page(self, request: HttpRequest) -> HttpResponse:
        asked = {name: value.replace("\0", "").strip() for name, value in request.GET.dict().items()}
        self.check_address(request.GET, asked)
        rows = self.get_queryset(request)
        for chooser in self.filters:
            if choice := chooser.choices.get(asked.get(chooser.name, "")):
                rows = rows.filter(choice[1]())
        scopes = [(name, asked[name]) for name in self.scopes if asked.get(name)]
        for name, value in scopes:
            rows = self.scope(rows, name, value)
        if asked.get("q") and self.search_help_text:
            rows = self.search(rows, asked["q"])
        if request.method == "POST":
            return self._act(request, self.matching(request, rows))

        listed = self.page(request, self.shown(rows))
        for row in listed.rows:
            vars(row)["page_url"] = self.url(self.row_page, row.pk) if self.row_page else ""
        return self.render(
            request,
            self.list_template,
            capfirst(self.opts.verbose_name_plural),
            listed=listed,
            lead=self.lead,
            narrowed=any(asked.values()),
            search_help=self.search_help_text,
            filters=[(chooser, asked.get(chooser.name)) for chooser in self.filters],
            scopes=scopes,
            actions=[action for action in self.bulk if action.needs.held_by(request.user)],
            add_url=self.url("add") if self.may(request, "add") else "",
            **self.describe(request, listed.rows),
        )

    def check_address(self, query: QueryDict, asked: dict[str, str]) -> None:
        choices = {chooser.name: chooser.choices for chooser in self.filters}
        known = [*choices, *self.scopes, *(["q"] if self.search_help_text else [])]
        check_names(query, [*known, "before", "after", *filter(self.reads, asked)])
        for name, value in asked.items():
            if self.reads(name):
                continue
            if value and (name in ("before", "after") or name.endswith("_id")):
                id_in_address(name, value)
            if value and name in choices and value not in choices[name]:
                raise BadAddress(f"{name} must be one of: {', '.join(choices[name])}.")

    def reads(self, name: str) -> bool:
        """Whether the list has a use of its own for this part of the address, and checks it itself."""
        return False

    def page(self, request: HttpRequest, rows: QuerySet[M]) -> Listed[M]:
        return Page(rows, request.GET)

    def matching(self, request: HttpRequest, rows: QuerySet[M]) -> QuerySet[M]:
        """The rows of every page, for a list whose `page` narrows them further."""
        return rows

    def scope(self, rows: QuerySet[M], name: str, value: str) -> QuerySet[M]:
        return rows.filter(**{name: value})

    def search(self, rows: QuerySet[M], text: str) -> QuerySet[M]:
        return searched(rows, self.search_fields, text)

    def shown(self, rows: QuerySet[M]) -> QuerySet[M]:
        """The query for one page of them."""
        return rows

    def describe(self, request: HttpRequest, rows: list[M]) -> dict[str, object]:
        """Set on each row what the template shows of it. Returns extra template context."""
        columns: Any = self.get_list_display(request)
        headers = [label_for_field(name, self.model, self) for name in columns]
        for row in rows:
            cells = (lookup_field(name, row, self)[2] for name in columns)
            vars(row)["cells"] = [(header, _cell(cell)) for header, cell in zip(headers, cells, strict=True)]
        return {"headers": headers}

    def _act(self, request: HttpRequest, rows: QuerySet[M]) -> HttpResponse:
        action = next((action for action in self.bulk if action.name == request.POST.get("action")), None)
        if action is None:
            raise Conflict("There is no such action.")
        action.needs.require(request.user)
        rows = rows.filter(action.changes)
        if request.POST.get("select_across") != "1":
            chosen = ",".join(request.POST.getlist("_selected_action")).split(",")
            if not (ids := list(filter(None, map(number, chosen)))):
                raise Conflict("Select some rows first.")
            rows = rows.filter(pk__in=db.numbers(ids))
        elif not action.asks:
            page = {"trail": self.trail(), "button": action.label, **bulk.listing(request, rows)}
            return self.render(request, "confirm", f"{action.label}?", **page)
        return getattr(self, f"{action.name}_chosen")(request, rows)


def _cell(value: object) -> object:
    """Long text is cut, unless it is markup."""
    if isinstance(value, str) and not isinstance(value, SafeString):
        return Truncator(value[: CELL_LENGTH + 1]).chars(CELL_LENGTH)
    return "" if value is None else value
