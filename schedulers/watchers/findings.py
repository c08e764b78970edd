"""Comparing a listing with what a watcher remembers."""

import hashlib
import math
import posixpath
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, TypedDict

from schedulers import db
from schedulers.models import WatchedFile, Watcher
from schedulers.triggers.types import Cause
from schedulers.watchers import completeness, versions
from schedulers.watchers.completeness import SETTLING, FileCheck
from schedulers.watchers.folders import Entry, Folder, Listing
from schedulers.watchers.patterns import Selector, shown

State = WatchedFile.State

# A batch waits for files that are still being written, but not for ever.
BATCH_PATIENCE = 10
BATCH_ARRIVING = FileCheck("its batch is still arriving.")


class Row(TypedDict):
    """The columns of a `WatchedFile` that a poll writes."""

    watcher_id: int
    name: str
    name_digest: str
    version: str
    state: str
    since: datetime
    reason: str
    rejected: str


class Handled(NamedTuple):
    """A file that has fired, or was there from the start."""

    name_digest: str
    version: str
    pk: int
    gone: bool
    name: str


class Ready(NamedTuple):
    """A file that is complete, but may have to wait for its batch."""

    name: str
    since: datetime
    check: FileCheck


def digest(text: str) -> str:
    return hashlib.md5(text.encode(errors="surrogatepass"), usedforsecurity=False).hexdigest()


def row(watcher: Watcher, name: str, entry: Entry, state: str, since: datetime, check: FileCheck | None = None) -> Row:
    return {
        "watcher_id": watcher.pk,
        "name": shown(name),
        "name_digest": digest(name),
        "version": entry.version,
        "state": str(state),
        "since": since,
        "reason": db.storable(check.reason, 2000) if check else "",
        "rejected": check.rejected if check else "",
    }


class Memory:
    """A watcher's files, by the digests of their names. Handled ones are many, so they are not read as models."""

    def __init__(self, watcher: Watcher) -> None:
        columns = db.columns_of(Handled, pk="id", gone="gone_at IS NOT NULL")
        rows = db.query(
            f"SELECT {columns} FROM {db.table(WatchedFile)} e WHERE watcher_id = %s AND state <> 'waiting'",
            [watcher.pk],
        )
        self.handled = {known.name_digest: known for known in map(Handled._make, rows)}
        self.waiting = {file.name_digest: file for file in watcher.files.filter(state=State.WAITING)}


@dataclass
class Findings:
    #: Rows to write for files that do not fire.
    rows: list[Row] = field(default_factory=list)
    complete: list[tuple[Row, Cause]] = field(default_factory=list)
    #: Ids of handled files that have left the location, or are back; and of waiting ones that have left.
    gone: list[int] = field(default_factory=list)
    back: list[int] = field(default_factory=list)
    dropped: list[int] = field(default_factory=list)
    #: By id, the new form of the version of a file that has not changed.
    restated: dict[int, str] = field(default_factory=dict)
    #: The next poll must compare again even if the listing is the same.
    look_again: bool = False


def compare(
    watcher: Watcher,
    folder: Folder,
    listing: Listing,
    selector: Selector,
    memory: Memory,
    span: tuple[datetime, datetime],
) -> Findings:
    """`span` is when the listing began and ended. It empties `memory`."""
    found = Findings()
    changed = []
    for name, entry in listing.files.items():
        known = memory.handled.pop(key := digest(name), None)
        is_listed_alike = known and versions.is_current(known.version, entry.version)
        if known and is_listed_alike and not versions.is_fresh(known.version, watcher.polled_at):
            found.back += [known.pk] if known.gone else []
        elif selector.matches(name) and not _has_manifest(watcher, listing, selector, name):
            entry = listing.files[name] = folder.timed(name, entry)
            found.look_again |= versions.is_fresh(entry.version, span[0])
            # Until a new location has been polled, the remembered files are those of the old location.
            first_sight = key not in memory.waiting and not (known and watcher.polled_at)
            if known and versions.same(known.version, entry.version, span[1].date(), link=entry.link):
                found.back += [known.pk] if known.gone else []
                found.restated |= {known.pk: entry.version} if known.version != entry.version else {}
            elif first_sight and _was_there(watcher, entry):
                found.rows.append(row(watcher, name, entry, State.EXISTING, span[1]))
            else:
                changed.append((entry.modified, name))
    _judge(watcher, folder, listing, [name for _, name in sorted(changed)], memory, span, found)
    found.gone = [file.pk for file in memory.handled.values() if not file.gone and listing.lacks(file.name)]
    found.dropped = [file.pk for file in memory.waiting.values()]
    return found


def _judge(
    watcher: Watcher,
    folder: Folder,
    listing: Listing,
    names: list[str],
    memory: Memory,
    span: tuple[datetime, datetime],
    found: Findings,
) -> None:
    began, ended = span
    ready: list[Ready] = []
    settling = False
    for name in names:
        entry = listing.files[name]
        known = memory.waiting.pop(digest(name), None)
        known = known if known and versions.same(known.version, entry.version, ended.date()) else None
        since = known.since if known else ended
        settled = not watcher.settle or (began - since).total_seconds() >= watcher.settle
        last = FileCheck(known.reason, None, known.rejected) if known else FileCheck()
        if watcher.kind == Watcher.Kind.FILE:
            check = completeness.of_file(watcher, listing, name, settled)
        else:
            check = _of_feed(folder, listing, name, settled, last)
        if not check.reason:
            ready.append(Ready(name, since, check))
            continue
        found.look_again, settling = True, settling or check.reason == SETTLING
        if check != last:
            found.rows.append(row(watcher, name, entry, State.WAITING, since, check))

    patience = timedelta(seconds=BATCH_PATIENCE * max(watcher.settle, watcher.interval))
    held_back = watcher.batch and settling and all(began - file.since < patience for file in ready)
    for file in ready:
        name, entry = file.name, listing.files[file.name]
        if held_back:
            found.rows.append(row(watcher, name, entry, State.WAITING, file.since, BATCH_ARRIVING))
        else:
            cause = _cause(watcher, folder, name, entry) | (file.check.details or {})
            found.complete.append((row(watcher, name, entry, State.FIRED, ended), cause))


def _of_feed(folder: Folder, listing: Listing, name: str, settled: bool, last: FileCheck) -> FileCheck:
    try:
        return completeness.of_feed(folder, listing, name, settled, last)
    except (FileNotFoundError, PermissionError) as error:
        # One feed's trouble holds up no other.
        return FileCheck(f"{posixpath.basename(str(error.filename or 'one of its files'))} cannot be read.")


def _has_manifest(watcher: Watcher, listing: Listing, selector: Selector, name: str) -> bool:
    """A feed that comes with both a manifest and a .fin file fires once, by its manifest."""
    if watcher.kind == Watcher.Kind.FILE or not name.endswith(".fin"):
        return False
    manifest = name.removesuffix(".fin") + ".txt"
    return manifest in listing.files and selector.matches(manifest)


def _was_there(watcher: Watcher, entry: Entry) -> bool:
    """Whether the file is older than the watcher. Only for a location that could not be listed on saving."""
    start = watcher.watching_since.timestamp()
    # Servers give whole seconds, so a file from the same second as the watcher counts as new.
    return not watcher.surveyed and entry.arrived < (start if entry.arrived % 1 else math.floor(start))


def _cause(watcher: Watcher, folder: Folder, name: str, entry: Entry) -> Cause:
    return {
        "type": "watcher",
        "watcher_id": watcher.pk,
        "watcher": watcher.name,
        "path": folder.address(name),
        "name": shown(name),
        "size": entry.size,
        "modified_at": datetime.fromtimestamp(entry.modified, UTC).isoformat() if entry.modified else None,
    }
