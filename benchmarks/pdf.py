"""Peak memory of a PDF at each corner of what is allowed. One alone: `python -m benchmarks.pdf CORNER`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import reports
from benchmarks.reports import Figures
from workers import Chart, Document, Figure, Table, Text

# The limits of workers.reports.formats.pdf, which can be imported only once Django is set up.
# A little of the text is left for headers.
CELLS, COLUMNS, TEXT_BYTES, PARTS = 150_000, 30_000, 9_990_000, 10_000
CHARTS, CHART_VALUES, LABELS, SERIES = 1000, 500_000, 1000, 100
WORDS = "the quick brown fox jumps over a lazy dog "


def text(size: int) -> str:
    return (WORDS * (size // len(WORDS) + 1))[:size]


def table(rows: int, columns: int, cell_bytes: int = 0) -> Table:
    """Every cell differs, since Typst lays equal ones out only once."""

    def cell(number: int) -> object:
        return f"{number:06} {text(cell_bytes - 7)}" if cell_bytes else number

    cells = ([cell(row * columns + column) for column in range(columns)] for row in range(rows))
    return Table([f"c{column}" for column in range(columns)], cells)


def chart(number: int, labels: int, series: int = 1) -> Chart:
    values = {f"s{name}": [(number + name + label) % 97 + 1 for label in range(labels)] for name in range(series)}
    return Chart(f"Chart {number}", [f"l{label}" for label in range(labels)], values)


CORNERS: dict[str, Callable[[], list[Table | Text | Chart | Figure]]] = {
    "most rows": lambda: [table(CELLS, 1)],
    "most columns": lambda: [table(CELLS // COLUMNS, COLUMNS)],
    "most cells and text": lambda: [table(CELLS // 6, 6, TEXT_BYTES // CELLS)],
    "long cells": lambda: [table(TEXT_BYTES // 50_000, 10, 5000)],
    "one long cell": lambda: [table(1, 1, TEXT_BYTES)],
    "one long text": lambda: [Text(text(TEXT_BYTES))],
    "short lines": lambda: [Text("a\n" * (TEXT_BYTES // 42))],
    "many tables": lambda: [table(CELLS // COLUMNS, COLUMNS // PARTS) for _ in range(PARTS)],
    "many charts": lambda: [chart(number, CHART_VALUES // CHARTS) for number in range(CHARTS)],
    "large charts": lambda: [chart(number, LABELS, SERIES) for number in range(CHART_VALUES // LABELS // SERIES)],
    "many figures": lambda: [Figure(f"Figure {number}", number) for number in range(PARTS)],
    "all at once": lambda: [
        *(table(CELLS // (PARTS - CHARTS), 1, TEXT_BYTES // CELLS - 6) for _ in range(PARTS - CHARTS)),
        *(chart(number, CHART_VALUES // CHARTS // 2) for number in range(CHARTS - 2)),
        *(chart(number, LABELS, SERIES) for number in range(2)),
    ],
}


def measure(corner: str, home: Path) -> Figures:
    reports.set_up(home)
    from schedulers.models import Report
    from workers import Job, ReportController

    class Corner(ReportController):
        def build(self, job: Job[object]) -> Document:
            return Document(CORNERS[corner]())

    figures, failure = reports.whole_run("pdf", lambda: Report.objects.create(name=corner, controller="Corner").pk)
    if failure:
        sys.exit(failure)
    return figures


def in_new_process(corner: str) -> Figures:
    command = [sys.executable, "-m", "benchmarks.pdf", corner]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(sys.argv[1], Path(folder))))
