"""Attempts, or steps and children, on one time line."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict

TONES: dict[object, str] = {"timed out": "failed", "lost": "failed"}
THINNEST = 0.6


class Timed(TypedDict):
    started_at: datetime | None
    finished_at: datetime | None


def spans(rows: Sequence[Timed], now: datetime, state: str = "ending") -> list[dict[str, object]]:
    """Each row, with its duration and its place in percent. Its key `state` gives its tone."""
    times = [(row["started_at"], row["finished_at"] or now) for row in rows if row["started_at"]]
    first = min((start for start, _ in times), default=now)
    whole = (max((end for _, end in times), default=now) - first).total_seconds() or 1
    placed: list[dict[str, object]] = []
    for row in rows:
        placed.append({**row, "duration": None, "tone": TONES.get(row.get(state), row.get(state))})
        if start := row["started_at"]:
            duration = max(((row["finished_at"] or now) - start).total_seconds(), 0)
            width = max(duration / whole * 100, THINNEST)
            x = min((start - first).total_seconds() / whole * 100, 100 - width)
            placed[-1] |= {"duration": duration, "x": f"{x:.2f}%", "width": f"{width:.2f}%"}
    return placed
