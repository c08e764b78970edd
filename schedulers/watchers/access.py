"""Connecting to a location, with the credentials that a watcher names."""

import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from django.conf import settings
from django.db import Error as DatabaseFailure

from schedulers.errors import missing_extra
from schedulers.text import json_input
from schedulers.text.json_types import JsonObject
from schedulers.watchers.stores import buckets, ftp
from schedulers.watchers.stores.base import LocationError, Store

#: The extra that each protocol needs, if any.
PROTOCOLS = {"file": "", "s3": "s3", "gs": "gcs", "gcs": "gcs", "sftp": "sftp", "ftp": ""}
BUCKETS = ("s3", "gs", "gcs")
PORTS = {"sftp": 22, "ftp": 21}


def protocol_of(location: str) -> str:
    return urlsplit(location).scheme if "://" in location else "file"


def place_of(location: str) -> Hashable:
    """Equal for two spellings of one folder."""
    protocol, root = protocol_of(location), _root(location)
    if protocol in BUCKETS:
        # In an object's name, a doubled slash or a dot is a character like any other.
        return PROTOCOLS[protocol], root
    folder = PurePosixPath("/", root.lstrip("/"))
    if protocol == "file":
        return protocol, folder
    url = urlsplit(location)
    return protocol, url.username, url.hostname, url.port or PORTS[protocol], folder


def credentials(name: str) -> JsonObject:
    """The options for connecting, from the setting for that name."""
    if not name:
        return {}
    setting = "ONBEAT_CREDENTIALS_" + re.sub(r"\W", "_", name).upper()
    if (value := getattr(settings, setting, None)) is None:
        raise LocationError(f"{setting} is not set.")
    # The reader's own message may quote a secret.
    with suppress(json_input.BadJSON):
        options = json_input.parse(value) if isinstance(value, str) else value
        if isinstance(options, Mapping):
            return dict(options)
    raise LocationError(f"{setting} must be a JSON object, with no repeated key.")


@contextmanager
def connect(location: str, credentials_name: str) -> Iterator[tuple[Store, str]]:
    """The store and the folder's path on it. Whatever goes wrong inside is a LocationError with no secret."""
    options, protocol = credentials(credentials_name), protocol_of(location)
    try:
        with _store(protocol, location, options) as store:
            yield store, _root(location)
    except (LocationError, DatabaseFailure):
        raise
    except ImportError as error:
        raise LocationError(missing_extra(PROTOCOLS[protocol], by=f"{protocol}://")) from error
    except FileNotFoundError as error:
        raise LocationError(f"{error.filename or location} does not exist.") from None
    except Exception as error:
        text = " ".join(f"{type(error).__name__}: {error}".split())
        for secret in _secrets(options):
            text = text.replace(secret, "…")
        raise LocationError(f"{location} cannot be read. {text}") from None


def _store(protocol: str, location: str, options: JsonObject) -> AbstractContextManager[Store]:
    if protocol in BUCKETS:
        return nullcontext(buckets.connect(protocol, options))
    if protocol == "ftp":
        return ftp.connect(location, options)
    if protocol == "sftp":
        from schedulers.watchers.stores import sftp

        return sftp.connect(location, options)
    import fsspec

    return nullcontext(Store(fsspec.filesystem("file", skip_instance_cache=True)))


def _root(location: str) -> str:
    """The folder's path, after its bucket if it has one."""
    path = location.split("://", 1)[-1]
    if protocol_of(location) in PORTS:
        path = "/" + path.partition("/")[2].lstrip("/")
    return path.rstrip("/")


def _secrets(options: JsonObject) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, dict):
            yield from _secrets(value)
        elif isinstance(value, str) and value and re.search("key|secret|token|pass", name):
            yield value
