"""Values as every format gets them: each is a kind and an exact text.

A report may have millions of cells, so they are converted a column's batch at a time, and never one by one.
"""

import json
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum, StrEnum
from itertools import compress, repeat
from numbers import Integral, Real
from operator import eq
from types import NoneType
from typing import Any, TypeVar

from workers.reports.document import Column
from workers.reports.sources.base import QueryColumn

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
V = TypeVar("V")


class Kind(StrEnum):
    """Each is one letter, so that the kinds of a batch make a string. The comments show a text of each."""

    EMPTY = "e"
    BOOLEAN = "b"  # TRUE
    INTEGER = "i"  # 12
    DECIMAL = "n"  # 12.50
    FLOAT = "f"  # 12.5, or 1e-07
    DATE = "d"  # 2030-01-02
    DATETIME = "s"  # 2030-01-02 08:00:00.25
    MOMENT = "m"  # 2030-01-02 08:00:00+01:00, in the report's zone
    TIME = "t"  # 08:00:00
    TEXT = "x"


NUMBERS: dict[str, Callable[[str], int | float | Decimal]] = {
    Kind.INTEGER: int,
    Kind.DECIMAL: Decimal,
    Kind.FLOAT: float,
}
SIMPLE = {NoneType: Kind.EMPTY, bool: Kind.BOOLEAN, int: Kind.INTEGER, date: Kind.DATE}
TYPES = {*SIMPLE, float, Decimal, datetime, time, str}
NOT_FINITE = {"inf": "Infinity", "-inf": "-Infinity", "Infinity": "Infinity", "-Infinity": "-Infinity"}
NOT_FINITE |= {"nan": "NaN", "NaN": "NaN", "-NaN": "NaN", "sNaN": "NaN"}
DATED = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(?:\.\d{1,6})?([+-]\d\d:\d\d(?::\d\d)?)?)?", re.ASCII)
OFFSET = re.compile(r"[+-][\d:]+$")
ANY_DATE = re.compile(r"\n\d{4}-")


@dataclass(frozen=True)
class Cells:
    kinds: str
    texts: Sequence[str]

    def convert(self, convert: Callable[[Kind, Sequence[str]], Sequence[T]]) -> Sequence[T]:
        """`convert` is given all the texts of one kind at once. Its results are put back in the cells' order."""
        return _by_group(self.kinds, self.texts, lambda kind, texts: convert(Kind(kind), texts)) if self.kinds else []

    def numbers(self) -> list[int | float | Decimal | None]:
        return [NUMBERS[k](text) if k in NUMBERS else None for k, text in zip(self.kinds, self.texts, strict=True)]

    def plain(self) -> Sequence[str]:
        return self.convert(plain)


def text(words: str) -> Cells:
    return Cells(Kind.TEXT, [words])


def plain(kind: Kind, texts: Sequence[str]) -> Sequence[str]:
    """As a person or a spreadsheet reads them, with no offsets."""
    return [OFFSET.sub("", text) for text in texts] if kind == Kind.MOMENT else texts


def read(values: Sequence[object], zone: tzinfo, column: Column | None = None) -> Cells:
    types = list(map(type, values))
    if not TYPES.issuperset(types[:1] if _alike(types) else types):
        values = [value if type(value) in TYPES else _standard(value) for value in values]
        types = list(map(type, values))
    # In a database NaN is a value. From Python it is how pandas and NumPy mark a missing one.
    not_finite = (
        NOT_FINITE if isinstance(column, QueryColumn) else {k: v.replace("NaN", "") for k, v in NOT_FINITE.items()}
    )
    text_dates = isinstance(column, QueryColumn) and column.text_dates
    texts = _by_group(types, values, lambda kind, group: _texts(kind, group, zone, not_finite))
    kinds = _by_group(types, texts, lambda kind, group: _kinds(kind, group, text_dates))
    return Cells(kinds if isinstance(kinds, str) else "".join(kinds), texts)


def _alike(keys: Sequence[object]) -> bool:
    return keys.count(keys[0]) == len(keys)


def _by_group(keys: Sequence[K], items: Sequence[V], convert: Callable[[K, Sequence[V]], Sequence[T]]) -> Sequence[T]:
    if _alike(keys):
        return convert(keys[0], items)
    groups = {key: iter(convert(key, list(compress(items, map(eq, keys, repeat(key)))))) for key in set(keys)}
    return list(map(next, map(groups.__getitem__, keys)))


def _standard(value: object) -> object:
    """Any value as one of TYPES."""
    match value:
        case Enum():
            return _standard(value.value)
        case None | bool():
            return value
        case Integral():
            return int(value)
        case Decimal():
            return Decimal(value)
        case Real():
            return float(value)
        case datetime():
            # pandas marks a missing time with one that differs from itself.
            return None if value != value else datetime.combine(value.date(), value.timetz())
        case date():
            return date(value.year, value.month, value.day)
        case timedelta():
            return f"-{-value}" if value < timedelta() else str(value)
        case bytes() | bytearray() | memoryview():
            return bytes(value).hex()
        case dict() | list() | tuple():
            return json.dumps(value, default=lambda item: str(_standard(item)), ensure_ascii=False)
    # A subclass of str may give itself back.
    return "".join(str(value))


def _texts(kind: type, values: Sequence[Any], zone: tzinfo, not_finite: dict[str, str]) -> Sequence[str]:
    if kind is str:
        # Half of a surrogate pair cannot be written to any file.
        return values if "".join(values).isascii() else [text.encode(errors="replace").decode() for text in values]
    if kind is int:
        return list(map(repr, values))
    if kind is float or kind is Decimal:
        texts = list(map(repr if kind is float else "{:f}".format, values))
        return texts if _finite(texts) else list(map(not_finite.get, texts, texts))
    if kind is datetime:
        return [_in_zone(value, zone) for value in values]
    if kind is bool:
        return ["TRUE" if value else "FALSE" for value in values]
    return [""] * len(values) if kind is NoneType else list(map(str, values))


def _finite(texts: Sequence[str]) -> bool:
    return "n" not in "".join(texts).lower()


def _in_zone(value: datetime, zone: tzinfo) -> str:
    try:
        return str(value.astimezone(zone) if value.tzinfo else value)
    except OverflowError:
        return f"{value.replace(tzinfo=None)} {value.tzname()}"


def _kinds(kind: type, texts: Sequence[str], text_dates: bool) -> str:
    if kind in SIMPLE:
        return SIMPLE[kind] * len(texts)
    if kind is float or kind is Decimal:
        number = Kind.FLOAT if kind is float else Kind.DECIMAL
        if _finite(texts) and all(texts):
            return number * len(texts)
        return "".join(Kind.TEXT if text in NOT_FINITE else number if text else Kind.EMPTY for text in texts)
    if kind is time:
        return "".join(Kind.TEXT if OFFSET.search(text) else Kind.TIME for text in texts)
    if kind is datetime or (text_dates and ANY_DATE.search("\n" + "\n".join(texts))):
        found = {text: _kind_of_date(text, kind is datetime) for text in set(texts)}
        return "".join(map(found.__getitem__, texts))
    return Kind.TEXT * len(texts)


def _kind_of_date(text: str, in_zone: bool) -> Kind:
    """Text that has an offset of its own stays text."""
    found = DATED.fullmatch(text)
    if not found or (found[2] and not in_zone):
        return Kind.TEXT
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return Kind.TEXT
    return Kind.MOMENT if found[2] else Kind.DATETIME if found[1] else Kind.DATE
