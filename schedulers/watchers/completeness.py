"""Whether a file, or a feed, has arrived whole."""

import posixpath
import re
from dataclasses import asdict
from typing import NamedTuple

from schedulers.models import Watcher
from schedulers.process import clock
from schedulers.triggers import topics
from schedulers.watchers import manifests
from schedulers.watchers.folders import Folder, Listing

SETTLING = "its size and time have not settled yet."


class FileCheck(NamedTuple):
    #: What it waits for. Nothing, if it is complete.
    reason: str = ""
    #: What its cause tells beyond the file itself.
    details: dict[str, object] | None = None
    #: See `WatchedFile.rejected`.
    rejected: str = ""


def of_file(watcher: Watcher, listing: Listing, name: str, settled: bool) -> FileCheck:
    if watcher.marker:
        folder, base = posixpath.split(name)
        names = [watcher.marker.replace("*", part) for part in (base, posixpath.splitext(base)[0])]
        markers = [entry for marker in names if (entry := listing.files.get(posixpath.join(folder, marker)))]
        if not markers:
            return FileCheck(f"its marker, {names[0]}, is not there.")
        # A marker from an earlier delivery says nothing about this one, which must then settle.
        if max(marker.arrived for marker in markers) >= listing.files[name].arrived > 0:
            return FileCheck()
    return FileCheck("" if settled else SETTLING)


def of_feed(folder: Folder, listing: Listing, name: str, settled: bool, last: FileCheck) -> FileCheck:
    if name.endswith(".fin"):
        return FileCheck(details={"records": None, "files": _beside(folder, listing, name)})
    try:
        manifests.check_size(size := listing.files[name].size)
        manifest = manifests.parse(folder.read(name, size))
    except manifests.ManifestError as error:
        return FileCheck(f"{error}.")
    if not (manifest.adds_up or settled):
        return FileCheck(SETTLING)

    files = {posixpath.join(posixpath.dirname(name), file.name): file for file in manifest.files}
    for path, file in files.items():
        if (entry := listing.files.get(path)) is None:
            return FileCheck(f"{file.name} is missing.")
        if entry.link:
            return FileCheck(f"{file.name} is a link, which could lead out of the folder.")
        if entry.size != file.size:
            return FileCheck(f"{file.name} has {entry.size} bytes, and the manifest says {file.size}.")
    entries = [folder.timed(path, listing.files[path]) for path in (name, *files)]
    versions = topics.digest([(entry.version, entry.arrived) for entry in entries])
    if versions == last.rejected:
        return last
    for path, file in files.items():
        if (md5 := folder.md5(path, file.size)) != file.md5:
            # A file may yet change within the second that its time shows, so a fresh one is read again.
            newest = max(entry.arrived for entry in entries[1:])
            rejected = versions if clock.timestamp() - newest > 60 else ""
            return FileCheck(f"{file.name} has the MD5 digest {md5}, and the manifest says {file.md5}.", None, rejected)
    listed = [{"path": folder.address(path), **asdict(file)} for path, file in files.items()]
    return FileCheck(details={"records": manifest.records, "files": listed})


def _beside(folder: Folder, listing: Listing, marker: str) -> list[dict[str, object]]:
    """A .fin file lists nothing, so its feed is the files that carry its name."""
    parent, stem = posixpath.split(marker.removesuffix(".fin"))
    own = re.compile(rf"(\d+-)?{re.escape(stem)}(?P<lookup>-lookup_data)?(\.(tar|tsv|gz|tgz|zip))+")
    files: list[dict[str, object]] = []
    for path in sorted(path for path in listing.files if stem in path and posixpath.dirname(path) == parent):
        if match := own.fullmatch(posixpath.basename(path)):
            file = {"name": match[0], "kind": "lookup" if match["lookup"] else "data", "size": listing.files[path].size}
            files.append({"path": folder.address(path), **file, "md5": None, "records": None})
    return files
