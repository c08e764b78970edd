"""Validating a watcher's fields."""

import re
from urllib.parse import urlsplit

from schedulers.errors import invalid
from schedulers.models import Watcher
from schedulers.process import clock
from schedulers.timing import zones
from schedulers.timing.errors import TimingError
from schedulers.watchers import access, patterns


def check(watcher: Watcher) -> None:
    for field in ("name", "location", "pattern", "marker"):
        if not getattr(watcher, field).isprintable():
            raise invalid(field, "May not contain control characters.")
    watcher.location = watcher.location.strip()
    if watcher.location:
        _check_location(watcher.location)
    if not re.fullmatch(r"[A-Za-z0-9_-]*", watcher.credentials):
        raise invalid("credentials", "Must be a name of letters, digits, - and _. The secret belongs in the setting.")
    try:
        zone = zones.zone(watcher.zone_name)
    except TimingError as error:
        raise invalid("timezone", str(error)) from None
    watcher.timezone = watcher.timezone and zone.key
    if watcher.pattern:
        _check_pattern(watcher)
    if watcher.marker and watcher.kind == Watcher.Kind.ADOBE_FEED:
        raise invalid("marker", "A feed's manifest is its marker.")
    if "/" in watcher.marker or watcher.marker.count("*") > 1 or watcher.marker == "*":
        raise invalid("marker", "Must be a name such as _SUCCESS or *.done, in the file's own folder.")


def _check_location(location: str) -> None:
    if "{{" in location or "*" in location:
        raise invalid("location", "Must be a plain folder. Wildcards and dates belong in the pattern.")
    if "://" not in location:
        if not location.startswith("/"):
            raise invalid("location", "Must be an absolute path, or a URL such as s3://bucket/folder.")
        return
    try:
        parts = urlsplit(location)
        host, _ = parts.hostname, parts.port
    except ValueError:
        raise invalid("location", "Is not a URL. A password belongs in the credentials.") from None
    if parts.scheme not in access.PROTOCOLS or not location.startswith(f"{parts.scheme}://"):
        raise invalid("location", f"Must start with /, or one of {', '.join(f'{p}://' for p in access.PROTOCOLS)}.")
    if parts.password is not None or parts.query:
        raise invalid("location", "May not hold a password or options. Put them in the credentials.")
    if bool(host) == (parts.scheme == "file"):
        raise invalid("location", "Must name a bucket or host, or be a path such as file:///data/in.")


def _check_pattern(watcher: Watcher) -> None:
    try:
        parts = patterns.filled(watcher, clock.now()).split("/")
    except TimingError as error:
        raise invalid("pattern", str(error)) from None
    if {"", ".", ".."} & set(parts):
        raise invalid("pattern", "Must be a path below the location, such as *.csv or 2030/*.csv.")
    if any("**" in part and part != "**" for part in parts):
        raise invalid("pattern", "** stands for whole folders, as in **/*.csv.")
