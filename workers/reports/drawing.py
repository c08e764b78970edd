"""Charts as SVG, for the PDF. Lengths are points."""

import math
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from xml.sax.saxutils import escape

from workers.reports import values
from workers.reports.content import CheckedChart
from workers.reports.glyphs import printable

COLOURS = ["#1f4e79", "#e08a1e", "#3f9c8f", "#9b4f96", "#6fa8dc", "#b5482f", "#7a8a3a", "#8894a2"]
INK, QUIET, RULE = "#1c2733", "#5b6775", "#e1e6ec"
HEIGHT = 165
TEXT_SIZE = 7.5
LINE = 13
MOST_LABELLED_BARS = 12


def text_width(text: str) -> float:
    """In ems, and never much too small for a sans-serif font."""
    if text.isascii():
        return 0.575 * len(text) + 0.13 * sum(map(str.isupper, text)) + 0.33 * sum(map(text.count, "mwMW@%"))
    return sum(1.05 if unicodedata.east_asian_width(c) in "WF" else 0.8 if c.isupper() else 0.64 for c in text)


def svg(chart: CheckedChart, width: float, fonts: list[str]) -> str:
    legend = list(_legend(list(chart.series), width)) if len(chart.series) > 1 else []
    shapes = [*(_pie(chart, width) if chart.kind == "pie" else _plot(chart, width)), *(shape for _, shape in legend)]
    height = HEIGHT + (legend[-1][0] + 1) * LINE if legend else HEIGHT
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-size="{TEXT_SIZE}"'
        f' font-family="{", ".join(fonts)}">{"".join(shapes)}</svg>'
    )


def _text(x: float, y: float, text: str, anchor: str = "middle", colour: str = QUIET) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{escape(printable(text))}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.2f}" y="{y:.2f}" width="{width:.2f}" height="{height:.2f}" fill="{colour}"/>'


def _length(text: str) -> float:
    return text_width(text) * TEXT_SIZE


def _shortened(text: str, room: float) -> str:
    return text if _length(text) <= room else text[: max(1, int(len(text) * room / _length(text)) - 1)] + "…"


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def ticks(low: float, high: float) -> list[float]:
    """Round numbers that span zero and both ends."""
    low, high = min(low, 0), max(high, 0)
    rough = max((high - low or 1) / 5, 1e-300)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    return [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _plot(chart: CheckedChart, width: float) -> Iterator[str]:
    numbers = [float(value) for points in chart.series.values() for value in points if value is not None]
    marks = ticks(min(numbers, default=0), max(numbers, default=0))
    step = (marks[1] - marks[0]) * (100 if chart.percent else 1)
    scale = replace(chart, decimals=max(0, -math.floor(math.log10(step) + 1e-9)))
    names = [f"{mark:g}" if values.needs_exponent(marks[1] - marks[0]) else values.shown(mark, scale) for mark in marks]
    left, top, bottom = max(map(_length, names)) + 6, 12, HEIGHT - 16
    slot = (width - left) / len(chart.labels)

    def y(value: values.Number) -> float:
        return bottom - (float(value) - marks[0]) / (marks[-1] - marks[0]) * (bottom - top)

    for mark, name in zip(marks, names, strict=True):
        yield _box(left, y(mark) - 0.25, width - left, 0.5, RULE if mark else QUIET)
        yield _text(left - 5, y(mark) + 2.5, name, "end")
    # A few labels are all shown, cut short if need be. Of many, only every nth is shown.
    few = len(chart.labels) <= MOST_LABELLED_BARS
    every = 1 if few else math.ceil((min(max(map(_length, chart.labels)), 90) + 8) / slot)
    for index in range(0, len(chart.labels), every):
        label = _shortened(chart.labels[index], every * slot)
        yield _text(min(left + (index + 0.5) * slot, width - _length(label) / 2), bottom + 12, label)

    bar = min(slot * 0.72 / len(chart.series), 56)
    for number, points in enumerate(chart.series.values()):
        placed = [(left + (index + 0.5) * slot, value) for index, value in enumerate(points)]
        if chart.kind == "line":
            yield from _line([None if value is None else (x, y(value)) for x, value in placed], _colour(number))
            continue
        shown = ["" if value is None else values.shown(value, chart, 0) for value in points]
        labelled = few and max(map(_length, shown)) <= (slot if len(chart.series) == 1 else bar)
        for (middle, value), name in zip(placed, shown, strict=True):
            if value is not None:
                x, upper = middle + (number - len(chart.series) / 2) * bar, min(y(value), y(0))
                yield _box(x, upper, bar, abs(y(value) - y(0)), _colour(number))
                yield _text(x + bar / 2, upper - 3, name, colour=INK) if labelled else ""


def _line(points: list[tuple[float, float] | None], colour: str) -> Iterator[str]:
    for _, group in groupby(points, bool):
        run = list(filter(None, group))
        if len(run) > 1:
            path = " ".join(f"{x:.1f},{y:.1f}" for x, y in run)
            yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.4"/>'
        if len(run) == 1 or len(points) <= 40:
            yield from (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="1.8" fill="{colour}"/>' for x, y in run)


def _legend(names: list[str], width: float) -> Iterator[tuple[int, str]]:
    """Each entry, with the line that it is on."""
    x, line = 0.0, 0
    for number, name in enumerate(names):
        if x and x + _length(name) + 11 > width:
            x, line = 0, line + 1
        y = HEIGHT + line * LINE + 3
        yield line, _box(x, y, 7, 7, _colour(number)) + _text(x + 11, y + 6.2, name, "start", INK)
        x += _length(name) + 24


def _percent(share: float) -> str:
    return "<1%" if share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _pie(chart: CheckedChart, width: float) -> Iterator[str]:
    [points] = chart.series.values()
    slices = [(label, values.exact(value)) for label, value in zip(chart.labels, points, strict=True) if value]
    if len(slices) > len(COLOURS):
        slices.sort(key=lambda item: -item[1])
        rest = slices[len(COLOURS) - 1 :]
        slices[len(COLOURS) - 1 :] = [(f"{len(rest)} others", values.exact(sum(value for _, value in rest)))]
    whole, centre, radius, start = sum(value for _, value in slices), HEIGHT / 2, 56, 0.0
    around = 2 * math.pi * radius
    for number, (label, value) in enumerate(slices):
        share = float(value / whole)
        # Each slice is one dash of a circle's thick outline. An SVG arc could not draw a slice of 100%.
        yield (
            f'<circle cx="{centre}" cy="{centre}" r="{radius}" fill="none" stroke="{_colour(number)}" stroke-width="34"'
            f' stroke-dasharray="{share * around:.2f} {around:.2f}"'
            f' transform="rotate({start * 360 - 90:.2f} {centre} {centre})"/>'
        )
        start += share
        y = centre + (number - len(slices) / 2) * (LINE + 2)
        entry = f"{_shortened(label, width - HEIGHT - 160)}: {values.shown(value, chart, 0)} ({_percent(share)})"
        yield _box(HEIGHT + 16, y + 3, 7, 7, _colour(number)) + _text(HEIGHT + 27, y + 9.2, entry, "start", INK)
