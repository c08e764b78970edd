"""Attempts, or steps and children, on one time line."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

TONES = {"timed out": "failed", "lost": "failed"}
THINNEST = 0.6


def spans(rows: Sequence[Mapping[str, Any]], now: datetime, state: str = "ending") -> list[dict[str, Any]]:
    """Each row, which has `started_at` and `finished_at`, with its duration and its place in percent."""
    times = [(row["started_at"], row["finished_at"] or now) for row in rows if row["started_at"]]
    first = min((start for start, _ in times), default=now)
    whole = (max((end for _, end in times), default=now) - first).total_seconds() or 1
    placed = []
    for row in rows:
        placed.append({**row, "duration": None, "tone": TONES.get(row[state], row[state])})
        if start := row["started_at"]:
            duration = max(((row["finished_at"] or now) - start).total_seconds(), 0)
            width = max(duration / whole * 100, THINNEST)
            x = min((start - first).total_seconds() / whole * 100, 100 - width)
            placed[-1] |= {"duration": duration, "x": f"{x:.2f}%", "width": f"{width:.2f}%"}
    return placed
