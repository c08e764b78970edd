"""Reading a report's SQL just enough to find its :name placeholders and to see that it is one query."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from schedulers.errors import invalid

STANDARD_QUOTES = r"""'[^']*'|"[^"]*\""""
QUOTES = {
    "sqlite": rf"{STANDARD_QUOTES}|`[^`]*`|\[[^\]]*\]",
    "postgresql": rf"[eE]'(?:[^'\\]|\\.|'')*'|{STANDARD_QUOTES}|\$(?P<tag>[^\W\d]\w*|)\$.*?\$(?P=tag)\$",
    "mysql": r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`""",
}
COMMENTS = r"--[^\n]*|/\*.*?(?:\*/|\Z)"
# MySQL runs what is inside /*! */, so that is no comment.
MYSQL_COMMENTS = r"(?:--(?=\s)|#)[^\n]*|/\*(?!M?!).*?(?:\*/|\Z)"
QUERY_STARTS = {"select", "with", "values", "table", "("}


@cache
def _scanner(vendor: str) -> re.Pattern[str]:
    blank = rf"[\s\ufeff]+|{MYSQL_COMMENTS if vendor == 'mysql' else COMMENTS}"
    kinds = rf"(?P<blank>{blank})|(?P<quoted>{QUOTES[vendor]})|(?P<name>(?<!\w):[^\W\d]\w*)|(?P<code>::|[\w$]+|.)"
    return re.compile(kinds, re.DOTALL)


def _tokens(query: str, vendor: str) -> Iterator[tuple[str, str]]:
    return ((found.lastgroup or "", found[0]) for found in _scanner(vendor or "sqlite").finditer(query))


def names(query: str, vendor: str) -> list[str]:
    return [text[1:] for kind, text in _tokens(query, vendor) if kind == "name"]


def check(query: str, vendor: str) -> None:
    """For an early, clear refusal. What keeps a query from writing is its read-only connection."""
    words = [text.lower() for kind, text in _tokens(query, vendor) if kind != "blank"]
    while words[-1:] == [";"]:
        words.pop()
    if ";" in words:
        raise invalid("query", "Must be one statement.")
    if not words or words[0] not in QUERY_STARTS or "into" in words:
        raise invalid("query", "Must be a SELECT that only reads.")


def bind(query: str, vendor: str, given: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """The statement and its values, as the vendor's driver takes them. A list fills `IN (:name)`."""
    mark = "?" if vendor == "sqlite" else "%s"
    pieces: list[str] = []
    bound: list[Any] = []
    for kind, text in _tokens(query, vendor):
        if kind == "name":
            value = given[text[1:]]
            items = (value or [None]) if isinstance(value, list) else [value]
            bound += [json.dumps(item) if isinstance(item, dict | list) else item for item in items]
            pieces.append(", ".join([mark] * len(items)))
        elif kind == "blank" and not text.startswith(("-", "/", "#")):
            # Editors leave non-breaking spaces and byte order marks, which no database skips.
            pieces.append(re.sub(r"[^\n]", " ", text))
        elif text != ";":
            pieces.append(text if vendor == "sqlite" else text.replace("%", "%%"))
    return "".join(pieces), bound
