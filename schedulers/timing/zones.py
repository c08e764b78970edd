"""Time zones by name, times read in one, and the stretches between their clock changes."""

import hashlib
import zoneinfo
from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from schedulers.timing.errors import TimingError, quote

# zoneinfo does not list a zone's changes, so they are searched for, about a year at a time.
ERA = 2**25
# No two changes since 1970 are this close together.
PROBE = 2**18


@cache
def _names() -> dict[str, str]:
    # `localtime` is a different zone on each host.
    return {name.lower(): name for name in zoneinfo.available_timezones() - {"localtime", "Factory"}}


def zone(name: str) -> ZoneInfo:
    if name == "UTC":
        return ZoneInfo(name)
    typed = name.strip().lower()
    if known := _names().get(typed):
        return _load(known)
    raise TimingError("timezone", f"{quote(name)} is not a time zone. {_hint(typed[:64].replace(' ', '_'))}")


@cache
def _load(name: str) -> ZoneInfo:
    """ZoneInfo itself keeps only the last eight zones."""
    return ZoneInfo(name)


@lru_cache(maxsize=1000)
def _hint(typed: str) -> str:
    # Etc/GMT+2 is two hours behind Greenwich, so it is a bad guess for anything.
    places = {low: name for low, name in sorted(_names().items()) if not low.startswith(("etc/", "gmt"))}
    cities = {low.rpartition("/")[2]: name for low, name in places.items() if "/" in low}
    for known, wanted in ((places, typed), (cities, typed.rpartition("/")[2])):
        if close := get_close_matches(wanted, known, n=1, cutoff=0.8):
            return f"Did you mean {known[close[0]]}?"
    return "Use an IANA name such as Europe/Berlin."


def moment(value: datetime, where: ZoneInfo) -> datetime:
    """In UTC. A time without an offset is read in the given zone, by the rule for a schedule's fixed times."""
    if value.tzinfo:
        return value.astimezone(UTC)
    late, early = (value.replace(tzinfo=where, fold=fold).astimezone(UTC) for fold in (0, 1))
    if late <= early:
        return late
    after_gap = next(spans(where, int(early.timestamp()), int(late.timestamp()) + 1, backwards=True))
    return datetime.fromtimestamp(after_gap.start, UTC)


class Span(NamedTuple):
    """A stretch, in seconds since 1970, in which a zone's clocks run evenly."""

    start: int
    end: int
    offset: int
    #: The first clock reading that is new: before `start + offset` after a gap, and past it in a repeated hour.
    fresh: int


def spans(where: ZoneInfo, low: int, high: int, *, backwards: bool = False) -> Iterator[Span]:
    """Those that touch the seconds from `low` up to `high`."""
    order = -1 if backwards else 1
    for era in range(low // ERA, (high - 1) // ERA + 1)[::order]:
        for span in _era(where, era)[::order]:
            if span.end > low and span.start < high:
                yield span


@lru_cache(maxsize=8192)
def _era(where: ZoneInfo, era: int) -> tuple[Span, ...]:
    def offset_at(second: int) -> int:
        return int(datetime.fromtimestamp(second, where).utcoffset().total_seconds())  # type: ignore[union-attr]

    found = []
    start, end = era * ERA, (era + 1) * ERA
    offset = offset_at(start - PROBE - 1)
    fresh = start + offset_at(start)
    for probe in range(start - PROBE, end, PROBE):
        if (following := offset_at(probe + PROBE - 1)) == offset:
            continue
        change = probe + bisect_left(range(probe, probe + PROBE), True, key=lambda at: offset_at(at) == following)
        if change > start:
            found.append(Span(start, change, offset, fresh))
        fresh = change + offset if change >= start else max(fresh, change + offset)
        start, offset = max(start, change), following
    return (*found, Span(start, end, offset, fresh))


def database_version() -> str:
    """Changes when the rules do: the system's, which zoneinfo prefers, or the tzdata package's."""
    digest = hashlib.sha256(version("tzdata").encode())
    for folder in zoneinfo.TZPATH:
        for name in sorted(_names().values()):
            if (path := Path(folder, name)).is_file():
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def reload() -> None:
    """Forget the rules that were read."""
    ZoneInfo.clear_cache()
    _names.cache_clear()
    _load.cache_clear()
