"""Reading the query in a page's address."""

from collections.abc import Collection

from django.http import QueryDict

from schedulers.errors import Conflict


class BadAddress(Conflict):
    """The query in a page's address cannot be honoured."""


def number(text: str | None) -> int | None:
    """An id from a URL or a form, if it is one that a database can hold."""
    return int(text) if text and text.isascii() and text.isdecimal() and len(text) < 19 else None


def id_in_address(name: str, text: str) -> int:
    if (key := number(text)) is None:
        raise BadAddress(f"{name} must be an id.")
    return key


def given_id(query: QueryDict, name: str) -> int | None:
    return id_in_address(name, text) if (text := query.get(name, "").strip()) else None


def check_names(query: QueryDict, known: Collection[str]) -> None:
    """Refuse a filter that would be ignored, since the page would show, and act on, other rows than were meant."""
    for name, values in query.lists():
        if len(values) > 1:
            raise BadAddress(f"{name[:50]} may be given only once.")
        if name not in known:
            raise BadAddress(f"This page has no filter named {name[:50]!r}.")
    if query.get("before") and query.get("after") and not query.get("sort"):
        raise BadAddress("Give before or after, but not both.")
