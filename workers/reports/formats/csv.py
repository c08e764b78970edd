import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from workers.reports import values
from workers.reports.content import Content
from workers.reports.document import Figure, Text
from workers.reports.sheets import Sheet
from workers.reports.values import Cell

FORMULA_STARTS = ("=", "+", "-", "@")


def write(content: Content, folder: Path) -> Iterator[tuple[str, Path]]:
    """A file for each table, the first under the plain name. A document with none gives its figures and text."""
    sheets = content.all(Sheet)
    for number, sheet in enumerate(sheets, 1):
        suffix = (sheet.title or str(number)) if number > 1 else ""
        yield suffix, _file(folder / f"{number}.csv", sheet.names, sheet)
    if not sheets:
        rows = [(f.label, f.value) for f in content.all(Figure)] + [(t.title, t.text) for t in content.all(Text)]
        yield "", _file(folder / "0.csv", ["Name", "Value"], rows)


def _file(path: Path, names: list[str], rows: Iterable[Sequence[Cell]]) -> Path:
    # Without the byte order mark, Excel reads the file in the machine's legacy encoding.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_field, names))
        writer.writerows(map(_field, row) for row in rows)
    return path


def _field(value: Cell) -> str:
    if not isinstance(value, str):
        return values.plain(value)
    return f"'{value}" if value.lstrip().startswith(FORMULA_STARTS) or value.startswith(("\t", "\r")) else value
