"""Bar charts, laid out here and drawn as SVG by parts/chart.html.

x is in percent and y in pixels, so a chart fills any width and its text keeps its size.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

HEIGHT = 110
#: The longest time that is still shown in seconds, in minutes and in hours, with that unit.
TIME_UNITS = ((1, 0.001, "ms"), (120, 1, "s"), (7200, 60, "min"), (float("inf"), 3600, "h"))


@dataclass(frozen=True)
class Bar:
    #: Shown on hover, and read by screen readers.
    title: str
    #: From the bottom up: each part's tone and size.
    parts: Sequence[tuple[str, float]]
    #: Below the axis.
    label: str = ""
    url: str = ""


def of_counts(name: str, bars: Sequence[Bar]) -> dict[str, object]:
    top = _round_up(max(_tallest(bars), 2))
    return _laid_out(name, bars, top, _short)


def of_seconds(name: str, bars: Sequence[Bar], places: int = 0) -> dict[str, object]:
    tallest = _tallest(bars) or 1
    size, unit = next((size, unit) for limit, size, unit in TIME_UNITS if tallest < limit)
    return _laid_out(name, bars, _round_up(tallest / size) * size, lambda value: f"{value / size:g} {unit}", places)


def _tallest(bars: Sequence[Bar]) -> float:
    return max((sum(size for _, size in bar.parts) for bar in bars), default=0)


def _round_up(value: float) -> float:
    """Round up to an axis limit whose half is a round number too."""
    step = 2 * 10 ** floor(log10(value / 2))
    return ceil(value / step) * step


def _short(count: float) -> str:
    return f"{count / 1e6:g}M" if count >= 1e6 else f"{count / 1e3:g}k" if count >= 1e3 else f"{count:g}"


def _laid_out(
    name: str, bars: Sequence[Bar], top: float, words: Callable[[float], str], places: int = 0
) -> dict[str, object]:
    width = 100 / max(len(bars), places, 1)
    drawn = []
    for index, bar in enumerate(bars):
        floor_y, parts = float(HEIGHT), []
        for tone, size in bar.parts:
            if size:
                # One failure among a million runs must still be seen.
                height = max(size / top * HEIGHT, 2)
                floor_y -= height
                parts.append({"tone": tone, "y": f"{floor_y:.1f}", "height": f"{height:.1f}"})
        drawn.append({"bar": bar, "x": f"{(index + 0.12) * width:.2f}%", "parts": parts})
    lines = [{"y": HEIGHT - HEIGHT * half // 2, "label": words(top * half / 2) if half else "0"} for half in range(3)]
    return {"name": name, "bars": drawn, "width": f"{width * 0.76:.2f}%", "lines": lines, "height": HEIGHT}
