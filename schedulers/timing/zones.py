"""Time zones by name, and times read in one."""

from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from schedulers.timing.errors import TimingError


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def zone(name: str) -> ZoneInfo:
    if name == "UTC":
        return ZoneInfo(name)
    if known := _names().get(name.strip().lower()):
        return ZoneInfo(known)
    close = get_close_matches(name.lower(), _names(), n=1)
    hint = f"Did you mean {_names()[close[0]]}?" if close else "Use an IANA name such as Europe/Berlin."
    raise TimingError("timezone", f"{name!r} is not a time zone. {hint}")


def moment(value: datetime, where: ZoneInfo) -> datetime:
    """In UTC. A time without an offset is read in the given zone."""
    return (value if value.tzinfo else value.replace(tzinfo=where)).astimezone(UTC)
