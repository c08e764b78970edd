"""Fitting a table to a page's width. Lengths are points."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise, zip_longest
from typing import Literal, TypedDict

from workers.reports.drawing import text_width
from workers.reports.glyphs import RIGHT_TO_LEFT, printable
from workers.reports.profiles import Profile
from workers.reports.sheets import Sheet

SIZES = (8.5, 8, 7.5, 7, 6.5)
COMFORTABLE = 7.5
# In ems: a cell's padding on both sides, and how narrow a column of long text may get by wrapping.
PADDING = 1.1
GAP = 2
WRAPPED = 14
WIDEST = 80
LONGEST_WORD = 24
BOLD = 1.08
BREAK_HERE = "\u200b"
# A longer text goes on in another row or paragraph, since a PDF is cut into segments only between those.
LONGEST = 5000
PIECE = re.compile(rf"(?s).{{1,{LONGEST}}}(?:\Z|\n)|.{{1,{LONGEST}}} |.{{1,{LONGEST}}}")


class Block(TypedDict, total=False):
    """One thing that report.typ shows. Its `kind` decides which of the other keys it has."""

    kind: Literal["figures", "text", "chart", "table"]
    title: str

    figures: list[dict[str, str]]
    #: How many figures stand in a row.
    across: int

    text: str
    rtl: bool

    svg: str

    #: A table's font size.
    size: float
    widths: list[float]
    gaps: list[float]
    wraps: bool
    #: For each column, whether it is aligned to the right.
    right: list[bool]
    header: list[str]
    rows: list[tuple[str, ...]]
    totals: list[str]
    #: In a table that was cut: how many of its last rows report which page they are on.
    marked: int


@dataclass
class Span:
    """A column's cells, and its widths in ems."""

    name: str
    cells: list[str]
    total: str
    numeric: bool
    rtl: bool
    least: float
    most: float
    #: Some cell takes several lines, even at the column's widest.
    wraps: bool


class Grid:
    def __init__(self, sheet: Sheet, most_rows: int) -> None:
        self.title = printable(sheet.title)
        self.totalled = bool(sheet.totals)
        rows = (
            row
            for batch in sheet
            for whole in zip(*map(Profile.show, sheet.profiles, batch), strict=True)
            for row in (zip_longest(*map(pieces, whole), fillvalue="") if len("".join(whole)) > LONGEST else [whole])
        )
        columns = list(zip(*islice(rows, most_rows), strict=True)) or [()] * len(sheet.columns)
        #: Its rows as they are printed, of which a very long cell takes several.
        self.count = len(columns[0])
        totals = list(chain(*map(Profile.show, sheet.profiles, sheet.totals))) or [""] * len(columns)
        self.spans = [
            _span(profile.name, cells, total, profile.numeric)
            for profile, cells, total in zip(sheet.profiles, columns, totals, strict=True)
        ]

    def fits(self, width: float) -> bool:
        return _least(self.spans) * COMFORTABLE <= width

    def tables(self, width: float) -> list[Block]:
        """One table; or, if even small print is too wide, several that each repeat the first column."""
        first, *others = self.spans
        size = next((size for size in SIZES if _least(self.spans) * size <= width), None)
        if size:
            return [self._table(self.spans, width, size, self.title)]
        bands, size = [[first]], COMFORTABLE
        for span in others:
            if _least([*bands[-1], span]) * size > width and len(bands[-1]) > 1:
                bands.append([first])
            bands[-1].append(span)
        titles = [f"{self.title or 'Columns'}, part {n} of {len(bands)}" for n in range(1, len(bands) + 1)]
        return [self._table(band, width, size, title) for band, title in zip(bands, titles, strict=True)]

    def _table(self, spans: list[Span], width: float, size: float, title: str) -> Block:
        spare, wanted = width / size - _least(spans), sum(span.most - span.least for span in spans)
        share = max(0, min(1, spare / wanted)) if wanted else 0
        # Spare room first goes between a right-aligned column and a left-aligned one after it.
        gap = max(0, min(GAP, (spare - wanted) / len(spans)))
        gaps = [
            0,
            *(
                gap if (left.numeric or left.rtl) and not (right.numeric or right.rtl) else 0
                for left, right in pairwise(spans)
            ),
        ]
        widths = [span.least + (span.most - span.least) * share for span in spans]
        return {
            "kind": "table",
            "title": title,
            "size": size,
            "widths": [own + extra for own, extra in zip(widths, gaps, strict=True)],
            "gaps": gaps,
            "wraps": spare < wanted or any(span.wraps for span in spans),
            "right": [span.numeric or span.rtl for span in spans],
            "header": [span.name for span in spans],
            "rows": list(zip(*(span.cells for span in spans), strict=True)),
            "totals": [span.total for span in spans] if self.totalled else [],
        }


def pieces(text: str) -> list[str]:
    return PIECE.findall(text) or [""]


def mostly_rtl(texts: Sequence[str]) -> bool:
    return 2 * sum(text.startswith(RIGHT_TO_LEFT) for text in texts) > sum(map(bool, texts))


def _least(spans: list[Span]) -> float:
    return sum(span.least for span in spans)


def _span(name: str, cells: tuple[str, ...], total: str, numeric: bool) -> Span:
    fitted = {cell: _breakable(printable(cell)) for cell in set(cells)}
    name = _breakable(printable(name))
    whole = max(text_width(total) * BOLD, *map(text_width, fitted.values()), 1)
    least = whole if whole <= WRAPPED else max(WRAPPED, text_width(total) * BOLD, *map(_longest_word, fitted.values()))
    least = max(least, _longest_word(name) * BOLD)
    most = max(least, min(whole, WIDEST), text_width(name) * BOLD)
    wraps = whole > WIDEST or any("\n" in text for text in (name, *fitted))
    texts = [fitted[cell] for cell in cells]
    return Span(name, texts, total, numeric, mostly_rtl(texts), least + PADDING, most + PADDING, wraps)


def _longest_word(text: str) -> float:
    return max(map(text_width, text.replace(BREAK_HERE, " ").split()), default=0)


def _breakable(text: str) -> str:
    """A very long word may be broken anywhere, or it would run over the next column."""
    if len(text) < LONGEST_WORD:
        return text
    words = text.split(" ")
    return " ".join(
        BREAK_HERE.join(word[n : n + 8] for n in range(0, len(word), 8)) if text_width(word) > LONGEST_WORD else word
        for word in words
    )
