"""What a controller returns. This module is imported before Django's models are ready."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Style:
    """How numbers are shown. CSV and JSON always hold the plain value."""

    #: By default, as many as the values have.
    decimals: int | None = None
    #: A sign to put in front, such as "$".
    currency: str = ""
    #: Show 0.25 as 25%.
    percent: bool = False


@dataclass(frozen=True)
class Column(Style):
    name: str
    _: KW_ONLY
    #: Add the column up in a last row, in PDF and Excel.
    total: bool = False


@dataclass(frozen=True)
class Table:
    columns: Sequence[str | Column]
    #: Sequences, or mappings by column name. They are read once, so a generator of any length will do.
    rows: Iterable[Sequence[object] | Mapping[str, object]]
    title: str = ""


@dataclass(frozen=True)
class Figure(Style):
    """A headline number. It is also shown in the mail, the inbox and channels."""

    label: str
    value: object
    _: KW_ONLY
    #: A short line below it, such as "+4% on November".
    note: str = ""


@dataclass(frozen=True)
class Text:
    text: str
    title: str = ""


@dataclass(frozen=True)
class Chart(Style):
    title: str
    labels: Sequence[object]
    #: By name, one value for each label. None leaves a gap.
    series: Mapping[str, Sequence[object]]
    kind: Literal["bar", "line", "pie"] = "bar"


Part = Table | Figure | Text | Chart


@dataclass(frozen=True)
class Document:
    parts: Sequence[Part]
    #: By default, the report's name.
    title: str = ""
    #: By default, from `start_date` and `end_date` of `report_params`.
    period: str = ""
