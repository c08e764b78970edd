import json
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import typst
from django.core.exceptions import ImproperlyConfigured

from schedulers import db
from schedulers.conf import Setting
from workers.jobs.errors import JobFailed
from workers.reports import drawing, glyphs, layout, profiles
from workers.reports.content import NO_ROWS, CheckedChart, Content, Headline
from workers.reports.document import Text
from workers.reports.formats import pdf_segments
from workers.reports.formats.pdf_segments import Segment
from workers.reports.glyphs import printable
from workers.reports.layout import Block, Grid
from workers.reports.sheets import Sheet

PAPER = Setting("ONBEAT_PAPER", "a4")
FONT_FOLDERS: Setting[list[str]] = Setting("ONBEAT_FONT_FOLDERS", [])

MOST_CELLS = 150_000
MOST_TEXT_BYTES = 10_000_000
MOST_COLUMNS = 30_000
MOST_PARTS = 10_000
MOST_CHARTS = 1000
MOST_CHART_VALUES = 500_000
# A chart is one image, which no segment can divide. Each of its values takes a kilobyte while it is printed.
MOST_SERIES = 100
# A PDF is cut into segments only between blocks. This many figures fill whole rows.
FIGURES_IN_BLOCK = 120
PAPERS = {"a4": (595.0, 842.0), "letter": (612.0, 792.0)}
MARGIN = 40
# Any other font that the machine has is used for what these lack. The last one is bundled with Typst.
FONTS = ["Noto Sans", "Liberation Sans", "Helvetica Neue", "Arial", "Noto Sans Arabic", "Libertinus Serif"]
TEMPLATE = Path(__file__).with_name("report.typ")


def write(content: Content, folder: Path) -> Iterator[tuple[str, Path]]:
    _check_size(content)
    if PAPER().lower() not in PAPERS:
        raise ImproperlyConfigured(f"{PAPER.name} must be a4 or letter, not {PAPER()!r}.")
    width, height = PAPERS[PAPER().lower()]
    grids = _grids(content)
    if not all(grid.fits(width - 2 * MARGIN) for grid in grids.values()):
        width, height = height, width
    press = Press(content, width, height)
    path = folder / "report.pdf"
    pdf_segments.print_all(list(_parts(content, grids, width - 2 * MARGIN)), press, path)
    if press.replacements.note:
        content.notes.append(f"In the PDF, {press.replacements.note}")
    yield "", path


class Press:
    """Runs the template. Users' text reaches it as data, so it is never read as markup."""

    def __init__(self, content: Content, width: float, height: float) -> None:
        self.fonts = typst.Fonts(font_paths=list(FONT_FOLDERS()))
        self.replacements = glyphs.Replacements(self._lacking, own_fonts=bool(FONT_FOLDERS()))
        self.compiler: Any = None
        self.shared = {
            "title": printable(content.title),
            "period": printable(content.period),
            "made": content.made,
            "page": {"width": width, "height": height, "margin": MARGIN},
            "fonts": FONTS,
            "no_rows": NO_ROWS,
        }

    def print(self, segment: Segment) -> bytes:
        while True:
            data = self.replacements.apply(self.shared | vars(segment))
            try:
                return self._compile(data | {"note": self.replacements.note})
            except typst.TypstError as error:
                if not self.replacements.learn(glyphs.missing_in(error.diagnostic)):
                    raise

    def marks(self) -> list[list[int]]:
        """For the segment that was just printed: each marked row's number, with a page that it is on."""
        return json.loads(self.compiler.eval("query(<row>).map(mark => (mark.value, mark.location().page()))"))

    def _compile(self, data: Mapping[str, object]) -> bytes:
        # Typst keeps what it has laid out until ten more documents have been compiled.
        for _ in range(11 if self.compiler else 0):
            typst.compile(b"", font_paths=self.fonts)
        inputs = {"report": json.dumps(data, ensure_ascii=False)}
        self.compiler = typst.Compiler(TEMPLATE, font_paths=self.fonts, sys_inputs=inputs)
        # PDF/A refuses a character that no font has, where a plain PDF would print an empty box.
        return self.compiler.compile(pdf_standards="a-2b", pdf_tags=False)

    def _lacking(self, text: str) -> set[str]:
        sample = Segment([{"kind": "text", "text": text, "rtl": False}])
        try:
            self._compile(self.shared | vars(sample) | {"title": "", "period": "", "note": ""})
        except typst.TypstError as error:
            return glyphs.missing_in(error.diagnostic)
        return set()


def _check_size(content: Content) -> None:
    sheets, charts = content.all(Sheet), content.all(CheckedChart)
    fewer = "use Excel, or make the report smaller"
    counts = [
        (sum(sheet.count * len(sheet.columns) for sheet in sheets), MOST_CELLS, "cells", "use Excel or CSV"),
        (sum(len(sheet.columns) for sheet in sheets), MOST_COLUMNS, "columns", "use CSV"),
        (len(content.parts), MOST_PARTS, "tables, figures, texts and charts", fewer),
        (len(charts), MOST_CHARTS, "charts", fewer),
        (sum(len(chart.labels) * len(chart.series) for chart in charts), MOST_CHART_VALUES, "values in charts", fewer),
        (max((len(chart.series) for chart in charts), default=0), MOST_SERIES, "series in one chart", fewer),
    ]
    for count, most, what, remedy in counts:
        if count > most:
            cause = f"A PDF holds at most {most:,} {what}, and this report has {count:,}; {remedy}."
            raise JobFailed(cause, permanent=True)
    size = sum(profile.size for sheet in sheets for profile in sheet.profiles)
    if size + sum(map(profiles.size_of, _other_texts(content))) > MOST_TEXT_BYTES:
        cause = f"A PDF holds at most {MOST_TEXT_BYTES:,} bytes of text, and this report has more; use Excel or CSV."
        raise JobFailed(cause, permanent=True)


def _other_texts(content: Content) -> Iterator[str]:
    """All but the tables' cells."""
    for part in content.parts:
        match part:
            case Sheet():
                yield from (part.title, *(column.name for column in part.columns))
            case Headline():
                yield "".join(map(str, part.shown.values()))
            case Text():
                yield from (str(part.title), part.text)
            case CheckedChart():
                yield from (part.title, *part.labels, *map(str, part.series))


def _grids(content: Content) -> dict[Sheet, Grid]:
    """A very long cell goes on in further rows. Their other cells are empty, but still take memory."""
    grids, room = {}, 2 * MOST_CELLS
    for sheet in content.all(Sheet):
        grids[sheet] = Grid(sheet, most_rows=room // len(sheet.columns) + 1)
        if (room := room - grids[sheet].count * len(sheet.columns)) < 0:
            cause = "A PDF cannot hold cells this long in a table this wide; use Excel or CSV."
            raise JobFailed(cause, permanent=True)
    return grids


def _parts(content: Content, grids: dict[Sheet, Grid], width: float) -> Iterator[Block]:
    for _, group in groupby(content.parts, type):
        parts = list(group)
        shown = [{k: printable(str(v)) for k, v in part.shown.items()} for part in parts if isinstance(part, Headline)]
        for figures in db.batches(shown, FIGURES_IN_BLOCK):
            yield {"kind": "figures", "figures": figures, "across": 3 if len(shown) in (1, 2, 3, 5, 6, 9) else 4}
        for part in parts:
            match part:
                case Sheet():
                    yield from grids[part].tables(width)
                case Text():
                    for number, piece in enumerate(map(printable, layout.pieces(part.text))):
                        title = "" if number else printable(part.title)
                        yield {"kind": "text", "title": title, "text": piece, "rtl": layout.mostly_rtl([piece])}
                case CheckedChart():
                    yield {"kind": "chart", "title": printable(part.title), "svg": drawing.svg(part, width, FONTS)}
