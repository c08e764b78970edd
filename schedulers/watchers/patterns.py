"""Which names a watcher cares about."""

import posixpath
import re
from collections.abc import Collection
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from schedulers import db
from schedulers.models import Watcher
from schedulers.timing import templates, zones

# What editors, browsers, rsync, FTP clients and Hadoop call a file that they are still writing.
TEMPORARY = re.compile(
    r"(^|/)(\.|~\$|_temporary(/|$))|(~|\.(tmp|temp|part|partial|filepart|crdownload|download|swp|_copying_))$", re.I
)
# RSID_2030-01-07, RSID_20300107-130000 and their older spellings.
FEED = re.compile(r"_\d{4}[-_]?\d\d[-_]?\d\d([-_]\d{2,6})?\.(txt|fin)$")
# It bounds the work if plain SQL has stored an absurd time for the last poll.
LONGEST_OUTAGE = timedelta(days=3653)


def dated(watcher: Watcher) -> bool:
    return "{{" in watcher.pattern


def shown(name: str) -> str:
    """A name as it is stored and shown, with "?" for each byte that is not text."""
    return db.storable(name, 4096)


def filled(watcher: Watcher, moment: datetime) -> str:
    return templates.render(watcher.pattern, templates.Context(moment, zones.zone(watcher.zone_name)), "pattern")


class Selector:
    """The pattern, with its dates filled in for every hour since the last poll, and the files that still wait."""

    def __init__(self, watcher: Watcher, now: datetime, waiting: Collection[str] = ()) -> None:
        from fsspec.utils import glob_translate

        globs = {watcher.pattern}
        if dated(watcher):
            start = max(watcher.polled_at or watcher.watching_since, now - LONGEST_OUTAGE)
            hours = range(int((now - start).total_seconds() // 3600) + 1)
            globs = {filled(watcher, at) for at in (now, *(start + timedelta(hours=hour) for hour in hours))}
        self.globs = sorted(globs)
        self._glob = re.compile("|".join(map(glob_translate, self.globs)))
        self._folder = re.compile("|".join(map(glob_translate, sorted(_folders_of(globs)))) or "(?!)")
        self._waiting = set(waiting)
        self._waiting_folders = {posixpath.dirname(name) + "/" for name in waiting}
        self._marker = watcher.marker
        self._feed = watcher.kind == Watcher.Kind.ADOBE_FEED
        self._any_name = posixpath.basename(watcher.pattern) in ("*", "**")

    def matches(self, name: str) -> bool:
        if not (self._glob.match(name) or shown(name) in self._waiting) or TEMPORARY.search(name):
            return False
        if self._feed:
            return bool(FEED.search(name)) if self._any_name else name.endswith((".txt", ".fin"))
        return not (self._marker and fnmatchcase(posixpath.basename(name), self._marker))

    def enters(self, folder: str) -> bool:
        if any(waiting.startswith(shown(folder) + "/") for waiting in self._waiting_folders):
            return True
        return not TEMPORARY.search(folder) and bool(self._folder.match(folder))


def _folders_of(globs: Collection[str]) -> set[str]:
    """Globs for the folders in which, or below which, these may match a file."""
    found = set()
    for glob in globs:
        parts = glob.split("/")
        # Past a `**`, any folder may lead to a match.
        depth = parts.index("**") + 1 if "**" in parts else len(parts) - 1
        found |= {"/".join(parts[:end]) for end in range(1, depth + 1)}
    return found
