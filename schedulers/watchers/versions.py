"""Telling whether a file has changed. A version is stored as `size:time:tag`, and older forms must still compare.

| Where | time | tag |
|---|---|---|
| A disk, SFTP, FTP with MLSD | Seconds | |
| S3 | Seconds | The ETag, which tells two uploads of one second apart |
| Google Cloud Storage | None, as it moves with the metadata. Release 0.1.0 stored it | The generation |
| FTP with only LIST | The stamp as shown | Seconds by MDTM, if the server has it. Release 0.1.0 stored none |
"""

import re
from datetime import date, datetime, timedelta
from typing import NamedTuple, Self

#: The tag of a file from LIST, until its exact time is asked for. That takes a round trip for each file.
UNASKED = "?"
#: The minute that LIST shows, and another for a server whose clock is a little off.
FRESH_SECONDS = 120
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class Version(NamedTuple):
    size: str
    time: str
    tag: str

    @classmethod
    def parse(cls, text: str) -> Self:
        size, _, rest = text.partition(":")
        return cls(size, *rest.rpartition(":")[::2])

    @property
    def stamped(self) -> bool:
        return " " in self.time

    @property
    def seconds(self) -> str:
        return self.tag.strip(UNASKED) if self.stamped else self.time


def text(size: int, time: object, tag: object) -> str:
    return f"{size}:{time}:{tag}"[:255]


def is_current(stored: str, seen: str) -> bool:
    """Whether the listing alone shows that there is nothing to ask or to store."""
    if seen.endswith(UNASKED):
        return stored.startswith(seen[:-1]) and stored[-1].isdecimal()
    return stored == seen


def is_fresh(version: str, at: datetime | None) -> bool:
    """Whether a file from LIST was so new at this time that a replacement could be listed with the same minute."""
    parsed = Version.parse(version)
    return bool(
        at and parsed.stamped and parsed.seconds and abs(at.timestamp() - float(parsed.seconds)) < FRESH_SECONDS
    )


def same(stored: str, seen: str, today: date, *, link: bool = False) -> bool:
    """Whether two versions, which may be written differently, are of the same content."""
    old, new = Version.parse(stored), Version.parse(seen)
    if link and old.stamped and not old.tag:
        # Release 0.1.0 stored the size and time of an FTP link itself, which say nothing about its target.
        return True
    if old.size != new.size:
        return False
    if not new.time:
        return old.tag == new.tag
    if not (old.stamped or new.stamped):
        return old == new
    if old.seconds and new.seconds:
        return old.seconds == new.seconds
    return _same_stamp(old.time, new.time, today)


def _same_stamp(old: str, new: str, today: date) -> bool:
    """LIST shows "Jan 05 12:34" for the last six months, and "Jan 05 2030" for older files and for future ones."""
    (old_day, _, old_end), (new_day, _, new_end) = old.rpartition(" "), new.rpartition(" ")
    if old_day != new_day or (":" in old_end) == (":" in new_end):
        return old == new
    if ":" in old_end or not (match := re.fullmatch(rf"({'|'.join(MONTHS)}) (\d+)", new_day.lower())):
        return True
    # From a year to a time of day: a file from the future has become the present, or this is a later year's file.
    latest = today + timedelta(days=1)
    was_last_year = (MONTHS.index(match[1]) + 1, int(match[2])) > (latest.month, latest.day)
    return old_end == str(latest.year - was_last_year)
