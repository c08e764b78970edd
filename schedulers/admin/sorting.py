"""Lists that can be sorted by their columns."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from html import unescape
from typing import Any, NamedTuple

from django.contrib.admin import AdminSite
from django.contrib.admin.utils import label_for_field
from django.core.signing import BadSignature, Signer
from django.db.models import (
    Case,
    CharField,
    Expression,
    F,
    JSONField,
    Model,
    OrderBy,
    Q,
    QuerySet,
    TextField,
    Value,
    When,
)
from django.db.models.functions import Cast, Coalesce, Concat, Left, Lower, NullIf
from django.http import HttpRequest, QueryDict
from django.utils.html import strip_tags
from django.utils.safestring import SafeString
from django.utils.text import capfirst, slugify

from schedulers.admin.addresses import BadAddress
from schedulers.admin.listing import PAGE_SIZE, Filter, Listed, ListPages, Page
from schedulers.db import paging
from schedulers.resources import M

#: Only so many characters of a text are compared, since MySQL sorts by no more.
COMPARED = 200
PAGING = "onbeat/admin/parts/sorted_paging.html"
DIRECTIONS = {"": "ascending", "-": "descending"}


def alphabetical(text: str | Expression) -> Expression:
    """Blank text counts as empty."""
    return NullIf(Lower(Left(text, COMPARED)), Value(""), output_field=TextField())


def scheduler_label(prefix: str = "") -> Expression:
    """What `str` shows of a scheduler. `prefix` is the relation that leads to it."""
    numbered = Concat(Value("scheduler "), Cast(f"{prefix}id", TextField()), output_field=TextField())
    return Coalesce(alphabetical(f"{prefix}name"), alphabetical(f"{prefix}description"), numbered)


def first_of(conditions: Iterable[tuple[str, Q]]) -> Expression:
    """The first of these words whose condition a row meets."""
    return Case(*(When(condition, then=Value(word)) for word, condition in conditions), output_field=TextField())


@dataclass(frozen=True)
class Cell:
    """Sorts by a function of each row, in Python. Every row is read, so it is only for a short list."""

    of: Callable[[Any], object]

    def value(self, row: Model) -> int | str | None:
        value = self.of(row)
        if isinstance(value, SafeString):
            value = unescape(strip_tags(value))
        return value if isinstance(value, int) else str(value or "")[:COMPARED].lower() or None


#: A row's sort value and its id.
Place = tuple[object, int]
#: By a column's heading in lower case, what it is sorted by. A function is called for each request.
Orders = Mapping[str, Expression | F | Cell | Callable[[], Expression]]


class Cursor(NamedTuple):
    """Where a page starts: after the row that had this sort value and id."""

    value: object
    pk: int
    #: The position of the oldest row that is sorted, in a list that there was no time to sort whole.
    floor: str = ""


class Sort:
    """The order that an address asks for, from its cursor `after` on. Empty values come last in either direction.

    A cursor holds the last row's sort value and id, since that row may have changed or gone by the next request.
    """

    def __init__(self, pages: "SortedPages[M]", asked: str, query: QueryDict) -> None:
        self.name, self.descending = asked.removeprefix("-"), asked.startswith("-")
        key = pages.sort_keys[self.name]
        self.key: Any = key() if callable(key) else key
        self.is_indexed = self.name in pages.indexed_orders
        #: The order among equal values. With an index it follows the sort, since an index is read one way.
        self.newest_first = self.descending if self.is_indexed else pages.newest_first
        self.after = query.get("after", "").strip()
        # Signed for one list, order and set of filters, so that only a value of the right type reaches the database.
        filters = sorted((name, value) for name, value in query.items() if value and name != "after")
        self.signer = Signer(salt=f"onbeat.sorting {pages.opts.label} {filters}")

    @cached_property
    def start(self) -> Cursor | None:
        """None on the first page."""
        try:
            return Cursor(*self.signer.unsign_object(self.after)) if self.after else None
        except BadSignature:
            raise BadAddress("after is not from a Next link of this list, order and filters.") from None

    def cursor(self, last: Place, floor: str) -> str:
        value, pk = last
        return self.signer.sign_object(Cursor(_as_json(value), pk, floor), compress=True)

    def first(self, rows: QuerySet[Model]) -> list[Place]:
        """Those of one page, and one more if there is one."""
        places = self._in_python(rows) if isinstance(self.key, Cell) else self._in_database(rows)
        return list(places[: PAGE_SIZE + 1])

    def _in_database(self, rows: QuerySet[Any, Any]) -> QuerySet[Model, Place]:
        # No database reads an index for an order that says where NULL goes.
        order = OrderBy(F("sort_key"), descending=self.descending, nulls_last=None if self.is_indexed else True)
        rows = rows.annotate(sort_key=self.key).order_by(order, "-pk" if self.newest_first else "pk")
        # Select only the key and the id, since PostgreSQL would work out every column of every row before it sorts.
        rows = rows.values_list("sort_key", "pk")
        if not self.start:
            return rows
        value, pk = self.start.value, self.start.pk
        next_id, past = Q(pk__lt=pk) if self.newest_first else Q(pk__gt=pk), "lt" if self.descending else "gt"
        if value is None:
            return rows.filter(next_id, sort_key=None)
        following = Q((f"sort_key__{past}e", value)) & (next_id | Q((f"sort_key__{past}", value)))
        return rows.filter(following if self.is_indexed else following | Q(sort_key=None))

    def _in_python(self, rows: QuerySet[Model]) -> list[Place]:
        def rank(place: Place | Cursor) -> tuple[bool, Any, int]:
            value, pk = place[:2]
            return (value is None) != self.descending, value, pk if self.newest_first == self.descending else -pk

        places = sorted(((self.key.value(row), row.pk) for row in rows), key=rank, reverse=self.descending)
        follows = operator.lt if self.descending else operator.gt
        return [place for place in places if not self.start or follows(rank(place), rank(self.start))]


class SortedPage(Listed[M]):
    paging = PAGING

    def __init__(self, rows: QuerySet[M], sort: Sort, floor: str = "") -> None:
        page = paging.first(sort.first(rows), PAGE_SIZE)
        found = rows.order_by().in_bulk([pk for _, pk in page.rows])
        self.rows = [found[pk] for _, pk in page.rows if pk in found]
        self.newer, self.older = sort.after, page.last and sort.cursor(page.last, floor)


def _as_json(value: object) -> object:
    """A time becomes text, which Django's lookups read back."""
    return value if isinstance(value, int | float | None) else str(value)


class SortedPages(ListPages[M]):
    #: A column that is a field needs no entry, unless it is a relation or JSON.
    orders: Orders = {}
    #: The orders that an index gives. Their columns are never NULL.
    indexed_orders: tuple[str, ...] = ()
    #: Whether rows with equal values are newest first.
    newest_first = False
    #: In a short list, a column that a method works out needs no entry in `orders`, and is sorted by what it shows.
    is_short = False

    def __init__(self, model: type[Model], admin_site: AdminSite) -> None:
        super().__init__(model, admin_site)
        orders = {**self._column_orders(), **self.orders}
        self.sort_keys = {slugify(heading): key for heading, key in orders.items()}
        # A select box too, because a phone shows no headings. It narrows nothing.
        choices = {
            sign + slugify(heading): (f"{capfirst(heading)}, {direction}", Q)
            for heading in orders
            for sign, direction in DIRECTIONS.items()
        }
        self.filters = (*self.filters, Filter("sort", "Order", choices, "newest first")) if choices else self.filters

    def _column_orders(self) -> Orders:
        fields = {field.name: field for field in self.opts.fields}
        columns: Any = self.list_display
        orders: dict[str, Expression | F | Cell] = {}
        for name in columns:
            heading = str(label_for_field(name, self.model, self)).lower()
            if field := fields.get(name):
                if not field.is_relation and not isinstance(field, JSONField):
                    orders[heading] = alphabetical(name) if isinstance(field, CharField | TextField) else F(name)
            elif self.is_short and hasattr(self, name):
                orders[heading] = Cell(getattr(self, name))
        return orders

    def reads(self, name: str) -> bool:
        return name in ("before", "after")

    def page(self, request: HttpRequest, rows: QuerySet[M]) -> Listed[M]:
        asked = request.GET.get("sort", "").replace("\0", "").strip()
        listed = self.ordered(request, rows, Sort(self, asked, request.GET) if asked else None)
        listed.sortable = list(self.sort_keys)
        return listed

    def ordered(self, request: HttpRequest, rows: QuerySet[M], sort: Sort | None) -> Listed[M]:
        if sort and request.GET.get("before"):
            raise BadAddress("before cannot be used with this order.")
        return SortedPage(rows, sort) if sort else Page(rows, request.GET)
