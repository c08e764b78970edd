"""Printing a long PDF a segment at a time, since Typst lays a document out in memory at 8 KB a cell."""

import io
from collections import defaultdict, deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import pypdf

from schedulers import db
from workers.jobs.errors import JobFailed
from workers.reports.layout import Block
from workers.reports.profiles import size_of

#: A segment's size in bytes of text, and the overhead that is counted for each row, cell, figure and part.
SEGMENT, ROW, CELL, FIGURE, PART = 300_000, 60, 40, 200, 2000
#: This many rows at a segment's end report which page they are on. That is more rows than two pages hold.
MARKED_ROWS = 150
FOOTERS_AT_ONCE = 250
#: The segments are joined in memory.
MOST_BYTES = 50_000_000


@dataclass
class Segment:
    parts: list[Block]
    first: bool = True
    last: bool = True
    #: For a segment that holds only footers: their pages' numbers, and how many pages there are in all.
    footers: list[int] = field(default_factory=list)
    pages: int = 0


class Press(Protocol):
    def print(self, segment: Segment) -> bytes: ...

    def marks(self) -> list[list[int]]: ...


def print_all(parts: list[Block], press: Press, path: Path) -> None:
    waiting = deque(parts)
    segment = _take(waiting, first=True)
    if segment.last:
        path.write_bytes(press.print(segment))
        return

    whole, size = None, 0
    while True:
        data = press.print(segment)
        if (size := size + len(data)) > MOST_BYTES:
            raise JobFailed(f"A PDF may take at most {MOST_BYTES // 10**6} MB; use Excel or CSV.", permanent=True)
        with pypdf.PdfReader(io.BytesIO(data)) as printed:
            kept = _give_back_last_page(segment, waiting, press) or len(printed.pages)
            if whole is None:
                # A copy of the first segment has what makes it PDF/A.
                whole = pypdf.PdfWriter(clone_from=printed)
                while len(whole.pages) > kept:
                    whole.remove_page(kept, clean=True)
            else:
                whole.append(printed, pages=(0, kept))
            whole.reset_translation(printed)
        if segment.last:
            break
        segment = _take(waiting, first=False)
    _add_footers(whole, press)
    whole.write(path)


def _add_footers(whole: pypdf.PdfWriter, press: Press) -> None:
    """They come last, because they state the number of pages."""
    count = len(whole.pages)
    for numbers in db.batches(range(1, count + 1), FOOTERS_AT_ONCE):
        data = press.print(Segment([], first=False, last=False, footers=numbers, pages=count))
        with pypdf.PdfReader(io.BytesIO(data)) as footers:
            for number, footer in zip(numbers, footers.pages, strict=True):
                whole.pages[number - 1].merge_page(footer)
                whole.pages[number - 1].compress_content_streams()
            whole.reset_translation(footers)


def _take(waiting: deque[Block], *, first: bool) -> Segment:
    parts: list[Block] = []
    room = SEGMENT
    while waiting and room > 0:
        part = waiting.popleft()
        room -= PART + size_of(part.get("text") or part.get("svg") or "")
        room -= sum(FIGURE + size_of("".join(figure.values())) for figure in part.get("figures", ()))
        for count, row in enumerate(part.get("rows", ())):
            if room <= 0 and count:
                waiting.appendleft(part | {"title": "", "rows": part["rows"][count:]})
                part = part | {"rows": part["rows"][:count], "totals": [], "marked": min(count, MARKED_ROWS)}
                break
            room -= ROW + CELL * len(row) + size_of("".join(row))
        parts.append(part)
    return Segment(parts, first, last=not waiting)


def _give_back_last_page(segment: Segment, waiting: deque[Block], press: Press) -> int | None:
    """A table that was cut leaves its last page half empty, so those rows start the next segment instead.

    Returns how many pages to keep, or None for all.
    """
    if not segment.parts[-1].get("marked"):
        return None
    pages = defaultdict(list)
    for row, page in press.marks():
        pages[row].append(page)
    for row in sorted(pages, reverse=True)[:-1]:
        # A row that runs over two pages cannot be parted from either.
        if min(pages[row]) > (kept := max(pages[row - 1])):
            waiting[0]["rows"] = segment.parts[-1]["rows"][row:] + waiting[0]["rows"]
            return kept
    return None
