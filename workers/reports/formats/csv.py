import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from workers.reports import cells
from workers.reports.cells import Cells, Kind
from workers.reports.content import Content, Headline
from workers.reports.document import Text
from workers.reports.sheets import Batch, Sheet

# Finds text that a spreadsheet would read as a formula. It searches many texts at once, each with a NUL in front.
FORMULA = re.compile(r"\0(?:[\t\r]|\s*[=+@-])")


def write(content: Content, folder: Path) -> Iterator[tuple[str, Path]]:
    """A file for each table, the first under the plain name. A document with none gives its figures and text."""
    sheets = content.all(Sheet)
    for number, sheet in enumerate(sheets, 1):
        suffix = (sheet.title or str(number)) if number > 1 else ""
        yield suffix, _file(folder / f"{number}.csv", sheet.names, sheet)
    if not sheets:
        rows = [[cells.text(headline.label), headline.value] for headline in content.all(Headline)]
        rows += [[cells.text(text.title), cells.text(text.text)] for text in content.all(Text)]
        yield "", _file(folder / "0.csv", ["Name", "Value"], rows)


def _file(path: Path, names: list[str], batches: Iterable[Batch]) -> Path:
    # Without the byte order mark, Excel reads the file in the machine's legacy encoding.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        file.write(_lines(list(map(cells.text, names))))
        file.writelines(map(_lines, batches))
    return path


def _lines(batch: list[Cells]) -> str:
    """The csv module looks at each character in turn, and would take a third of a large report's time."""
    columns = [column.convert(_fields) for column in batch]
    # A line with nothing on it would be skipped by readers.
    lines = map(",".join, zip(*columns, strict=True)) if len(columns) > 1 else [field or '""' for field in columns[0]]
    return "\r\n".join(lines) + "\r\n"


def _fields(kind: Kind, texts: Sequence[str]) -> Sequence[str]:
    if kind != Kind.TEXT:
        return cells.plain(kind, texts)
    joined = "\0" + "\0".join(texts)
    if FORMULA.search(joined):
        texts = [f"'{text}" if FORMULA.match(f"\0{text}") else text for text in texts]
    if _needs_quotes(joined):
        texts = ['"' + text.replace('"', '""') + '"' if _needs_quotes(text) else text for text in texts]
    return texts


def _needs_quotes(text: str) -> bool:
    return '"' in text or "," in text or "\n" in text or "\r" in text
