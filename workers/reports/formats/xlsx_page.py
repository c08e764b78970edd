"""A worksheet's cells. XlsxWriter makes the rest of the workbook, but spends too long on each cell to write these."""

import re
import shutil
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from xml.sax.saxutils import escape

from xlsxwriter.format import Format
from xlsxwriter.utility import xl_col_to_name
from xlsxwriter.worksheet import Worksheet

from workers.reports import cells, glyphs
from workers.reports.cells import Cells, Kind

#: A number keeps this many digits in Excel.
DIGITS = 15
#: In UTF-16 units, so some characters count twice.
CELL_CHARACTERS = 32_767
#: A text that is longer is cut into pieces that surely fit.
PIECE = 16_000
# Excel counts days from here. Its count is wrong before March 1900, and its last second of 9999 rounds up to nothing.
EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001
FIRST_TIME, LAST_TIME = "1900-03-01", "9999-12-31 23:59:59"
DAY = timedelta(days=1)
# What XML cannot hold, and text that would be read as Excel's escape for it.
UNSAFE = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
SPECIAL = re.compile(f"[&<>\r]|{UNSAFE.pattern}")
#: The key, among a `Look`'s formats, for text whose first letter is Arabic or Hebrew.
RIGHT_TO_LEFT = "rtl"


class Look:
    """The formats for each kind of cell in a column."""

    def __init__(self, formats: dict[str, Format], *, amounts: bool = False) -> None:
        self.styles = {kind: f' s="{format._get_xf_index()}"' for kind, format in formats.items()}
        #: Whether its numbers stay numbers even if Excel then drops their last decimals.
        self.amounts = amounts


class Page(Worksheet):
    """Rows go to a file as they are added, so they are added from the top."""

    def begin(self, rows: Path, long_texts: Callable[[], "Page"]) -> None:
        """`long_texts` gives the page that holds what is too long for a cell."""
        self.rows_path, self.long_texts = rows, long_texts
        self.next_row = self.width = 0
        rows.touch()

    def add(self, batch: Sequence[Cells], looks: Sequence[Look], height: float | None = None) -> None:
        """The next rows, as the cells of each column."""
        self.add_xml([self.xml(index, *pair) for index, pair in enumerate(zip(batch, looks, strict=True))], height)

    def add_xml(self, columns: Sequence[Sequence[str]], height: float | None = None) -> None:
        sized = f' ht="{height}" customHeight="1"' if height else ""
        tags = "".join(f'<c r="{xl_col_to_name(index)}{{0}}"{{{index + 1}}}' for index in range(len(columns)))
        first, self.next_row = self.next_row, self.next_row + len(columns[0])
        numbers = map(str, range(first + 1, self.next_row + 1))
        with self.rows_path.open("a", encoding="utf-8") as file:
            file.write("".join(map(f'<row r="{{0}}"{sized}>{tags}</row>'.format, numbers, *columns)))
        self.width = max(self.width, len(columns))

    def xml(self, index: int, column: Cells, look: Look) -> Sequence[str]:
        """For each cell, the XML that follows its reference, such as A1."""
        if max(map(len, column.texts)) > PIECE:
            texts = [self._fitted(text, index, row) for row, text in enumerate(column.texts, self.next_row + 1)]
            kinds = (
                kind if new is old else Kind.TEXT
                for kind, old, new in zip(column.kinds, column.texts, texts, strict=True)
            )
            column = Cells("".join(kinds), texts)
        return column.convert(partial(_cells, look))

    def _fitted(self, text: str, index: int, row: int) -> str:
        if len(text.encode("utf-16-le", "replace")) <= 2 * CELL_CHARACTERS:
            return text
        page, place = self.long_texts(), cells.text(f"{self.name}!{xl_col_to_name(index)}{row}")
        for start in range(0, len(text), PIECE):
            page.add([place, cells.text(text[start : start + PIECE])], [Look({})] * 2)
        return f"{text[:PIECE]}… (all of it is on the sheet {page.name})"

    def end(self, any_format: Format) -> None:
        """XlsxWriter states a sheet's size by the cells that it was given, and some readers trust that."""
        self.write_blank(0, 0, None, any_format)
        self.write_blank(max(self.next_row - 1, 0), max(self.width - 1, 0), None, any_format)

    def _write_sheet_data(self) -> None:
        self.fh.write("<sheetData>")
        with self.rows_path.open(encoding="utf-8") as rows:
            shutil.copyfileobj(rows, self.fh)
        self.fh.write("</sheetData>")


def fits_a_number(text: str, amounts: bool) -> bool:
    """Whether to write it as a number. One whose last digits Excel would change is written as text."""
    number = Decimal(text)
    if not number:
        return True
    digits = len(text.replace(".", "").strip("-0") if "." in text else text.lstrip("-"))
    return -300 < number.adjusted() < DIGITS and (digits <= DIGITS or (amounts and number.adjusted() < DIGITS - 2))


def formula(text: str, value: str, look: Look) -> str:
    return f"{look.styles[Kind.DECIMAL]}><f>{text}</f><v>{value}</v></c>"


def _cells(look: Look, kind: Kind, texts: Sequence[str]) -> Sequence[str]:
    style = look.styles.get(kind, "")
    if kind == Kind.EMPTY:
        return [f"{style}/>"] * len(texts)
    if kind == Kind.BOOLEAN:
        return [f'{style} t="b"><v>{int(text == "TRUE")}</v></c>' for text in texts]
    if kind == Kind.TEXT:
        tags = _strings(style, texts)
        if RIGHT_TO_LEFT in look.styles and not "".join(texts).isascii():
            turned = _strings(look.styles[RIGHT_TO_LEFT], texts)
            return [turned[n] if glyphs.is_right_to_left(text) else tags[n] for n, text in enumerate(texts)]
        return tags
    texts = cells.plain(kind, texts)
    numbers: Sequence[str | float | None] = texts
    if kind not in cells.NUMBERS:
        serials = {text: _serial(kind, text) for text in set(texts)}
        numbers = [serials[text] for text in texts]
    elif kind != Kind.FLOAT and max(map(len, texts)) > DIGITS:
        numbers = [text if fits_a_number(text, look.amounts) else None for text in texts]
    return [
        _strings(style, [text])[0] if number is None else f"{style}><v>{number}</v></c>"
        for text, number in zip(texts, numbers, strict=True)
    ]


def _strings(style: str, texts: Sequence[str]) -> list[str]:
    """A string cell is never read as a formula, a link or a number."""
    if SPECIAL.search("".join(texts)):
        texts = [escape(UNSAFE.sub(lambda found: f"_x{ord(found[0]):04X}_", text), {"\r": "&#13;"}) for text in texts]
    return [f'{style} t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>' for text in texts]


def _serial(kind: Kind, text: str) -> float | None:
    if kind == Kind.TIME:
        return (datetime.combine(EPOCH, time.fromisoformat(text)) - EPOCH) / DAY
    if not FIRST_TIME <= text <= LAST_TIME:
        return None
    return (
        (date.fromisoformat(text) - EPOCH.date()).days
        if kind == Kind.DATE
        else (datetime.fromisoformat(text) - EPOCH) / DAY
    )
