"""A document made ready to be written: titled, with its tables read and its charts checked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from pathlib import Path
from typing import TypeVar

from workers.delivery.message import ShownFigure
from workers.jobs.errors import JobFailed
from workers.reports import cells, suggestion, values
from workers.reports.cells import Cells, Kind
from workers.reports.document import Chart, Document, Figure, Style, Table, Text
from workers.reports.sheets import Sheet

NO_ROWS = "There are no rows to report."
CHART_POINTS = 1000
T = TypeVar("T")


@dataclass(frozen=True)
class Headline:
    """A figure, with its value read."""

    label: str
    value: Cells
    note: str
    style: Figure

    @property
    def shown(self) -> ShownFigure:
        return {"label": self.label, "value": values.show(self.value, self.style)[0] or "–", "note": self.note}


@dataclass(frozen=True)
class CheckedChart(Chart):
    """A chart whose labels have been read as text, and its values as numbers."""

    labels: Sequence[str]
    series: Mapping[str, Sequence[values.Number | None]]


@dataclass
class Content:
    title: str
    period: str
    #: The slot, in the scheduler's zone.
    at: datetime
    parts: list[Sheet | Headline | Text | CheckedChart] = field(default_factory=list)
    #: Where the files differ from what was asked for. They go on the run's record.
    notes: list[str] = field(default_factory=list)

    def all(self, kind: type[T]) -> list[T]:
        return [part for part in self.parts if isinstance(part, kind)]

    @property
    def zone(self) -> tzinfo:
        return self.at.tzinfo or UTC

    @property
    def rows(self) -> int:
        return sum(sheet.count for sheet in self.all(Sheet))

    @property
    def empty(self) -> bool:
        """It has tables and none has a row, or it has nothing at all."""
        return not self.rows and (bool(self.all(Sheet)) or not self.parts)

    @property
    def made(self) -> str:
        return f"{day(self.at)}, {self.at:%H:%M %Z}"


def day(value: date) -> str:
    return f"{value.day} {value:%B %Y}"


def span(start: date, end: date) -> str:
    """Such as "1 to 31 December 2025"."""
    if start == end:
        return day(end)
    if start.year != end.year:
        return f"{day(start)} to {day(end)}"
    return f"{start.day}{'' if start.month == end.month else f' {start:%B}'} to {day(end)}"


def period_of(params: Mapping[str, object], *, exclusive_end: bool = False) -> str:
    """From `report_params.start_date` and `end_date`, or from `date_range`."""
    own, other = (found if isinstance(found := params.get(k), dict) else {} for k in ("report_params", "date_range"))
    ends = [_date(str(own.get(f"{end}_date") or other.get(end) or "")) for end in ("start", "end")]
    if exclusive_end and isinstance(ends[1], date) and ends[1] > date.min:
        ends[1] -= timedelta(days=1)
    if isinstance(ends[0], date) and isinstance(ends[1], date):
        return span(ends[0], ends[1])
    start, end = (day(value) if isinstance(value, date) else value for value in ends)
    return f"{start} to {end}" if start and end else f"From {start}" if start else f"Until {end}" if end else ""


def _date(text: str) -> date | str:
    try:
        return date.fromisoformat(text)
    except ValueError:
        return text


def prepare(
    document: Document, at: datetime, folder: Path, *, charts: bool | None, stopped: Callable[[], bool]
) -> Content:
    """`charts` drops the document's charts if false, and if true draws one for a document that has none."""
    content = Content(str(document.title), str(document.period), at)
    parts, zone = content.parts, content.zone
    for number, part in enumerate(document.parts):
        match part:
            case Table():
                parts.append(Sheet(part, folder / f"{number}.rows", zone, stopped))
            case Figure():
                parts.append(_headline(part, zone))
            case Text():
                text, title = cells.read([part.text, part.title], zone).plain()
                parts.append(Text(text=text, title=title))
            case Chart():
                parts += [_chart(part, zone)] if charts is not False and len(part.labels) else []
            case _:
                cause = f"A document holds tables, figures, text and charts, and not a {type(part).__name__}."
                raise JobFailed(cause, permanent=True)
    if charts and content.rows and not content.all(CheckedChart):
        _add_chart(content)
    return content


def _add_chart(content: Content) -> None:
    reasons = []
    for sheet in content.all(Sheet):
        try:
            content.parts.insert(content.parts.index(sheet), _chart(suggestion.chart_for(sheet), content.zone))
            return
        except suggestion.NoChart as reason:
            reasons.append(f"No chart was drawn for {sheet.title or 'the table'}: {reason}.")
    content.notes += reasons


def _headline(figure: Figure, zone: tzinfo) -> Headline:
    value = cells.read([figure.value], zone)
    [number] = value.numbers()
    # A figure is an amount, with separators, unless its label says that it is a year or an id.
    if number is not None and figure.decimals is None and not values.needs_exponent(number):
        decimals = values.decimals_of(number, figure)
        if decimals or figure.currency or figure.percent or not values.IDENTIFIER.search(str(figure.label)):
            figure = replace(figure, decimals=decimals)
    return Headline(str(figure.label), value, str(figure.note), figure)


def _chart(chart: Chart, zone: tzinfo) -> CheckedChart:
    def refuse(cause: str) -> JobFailed:
        return JobFailed(f"The chart {chart.title!r} {cause}.", permanent=True)

    def numbers(points: Sequence[object]) -> list[values.Number | None]:
        found = cells.read(list(points), zone)
        if not set(found.kinds) <= {*cells.NUMBERS, Kind.EMPTY}:
            raise refuse("has a value that is not a number")
        return found.numbers()

    if chart.kind not in ("bar", "line", "pie"):
        raise refuse("must be of the kind bar, line or pie")
    if len(chart.labels) > CHART_POINTS:
        raise refuse(f"has more than the limit of {CHART_POINTS:,} labels")
    if not chart.series or any(len(points) != len(chart.labels) for points in chart.series.values()):
        raise refuse("needs series with one value for each label")
    series = {str(name): numbers(points) for name, points in chart.series.items()}
    if chart.kind == "pie" and (
        len(series) > 1 or any((value or 0) < 0 for points in series.values() for value in points)
    ):
        raise refuse("is a pie, which takes one series and no negative value")
    labels = cells.read(list(chart.labels), zone).plain()
    style = {each.name: getattr(chart, each.name) for each in fields(Style)}
    return CheckedChart(str(chart.title), labels, series, chart.kind, **style)
