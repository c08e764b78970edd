"""SFTP, with many requests in flight at once.

It sends paramiko's requests itself. paramiko's own listing fails on a name that is not UTF-8, and its read-ahead
either holds the whole file in memory or falls back to one round trip for each 32 KB.
"""

import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import fsspec
import paramiko
from paramiko.sftp import CMD_CLOSE, CMD_OPEN, CMD_OPENDIR, CMD_READ, CMD_READDIR, CMD_STATUS, SFTP_FLAG_READ, int64

from schedulers.text.json_types import JsonObject
from schedulers.watchers.stores.base import BLOCK, TIMEOUT, Info, LocationError, Sink, Store

#: The most that every server must give for one request.
CHUNK = 32768
#: A server answers each request for names with up to about a hundred.
PAGES_AT_ONCE = 50
TYPES = {stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}


class Sftp(Store):
    def ls(self, path: str) -> Iterator[Info]:
        with self._handle(CMD_OPENDIR, path) as handle:
            while True:
                pages = self._ask([(CMD_READDIR, handle)] * PAGES_AT_ONCE)
                for page in filter(None, pages):
                    for _ in range(page.get_int()):
                        name, _long_name = page.get_string().decode(errors="surrogateescape"), page.get_string()
                        yield _info(name, paramiko.SFTPAttributes._from_msg(page))
                if not all(pages):
                    return

    def info(self, path: str) -> Info:
        return _info(path, self.client.stat(_raw(path)))

    def stream(self, path: str, size: int, sink: Sink) -> None:
        offset, chunk = 0, CHUNK
        with self._handle(CMD_OPEN, path, SFTP_FLAG_READ, paramiko.SFTPAttributes()) as handle:
            while True:
                starts = range(offset, max(offset, size) + 1, chunk)[: BLOCK // CHUNK]
                for reply in self._ask([(CMD_READ, handle, int64(start), chunk) for start in starts]):
                    if not (data := reply and reply.get_string()):
                        return
                    sink(data)
                    offset += len(data)
                    if len(data) < chunk:
                        # The later replies would leave a gap, so ask again, for no more than this server gives.
                        chunk = len(data) if offset < size else chunk
                        break

    @contextmanager
    def _handle(self, command: int, path: str, *more: object) -> Iterator[bytes]:
        try:
            handle = self.client._request(command, _raw(path), *more)[1].get_binary()
        except (FileNotFoundError, PermissionError) as error:
            raise OSError(error.errno, error.strerror, path) from None
        yield handle
        self.client._request(CMD_CLOSE, handle)

    def _ask(self, requests: list[tuple[Any, ...]]) -> list[Any]:
        """The replies, in one round trip. A request that is past the end has None."""
        replies = _Replies()
        numbers = [self.client._async_request(replies, *request) for request in requests]
        while len(replies.by_number) < len(numbers):
            self.client._read_response()
        return [self._checked(*replies.by_number[number]) for number in numbers]

    def _checked(self, kind: int, message: Any) -> Any:
        if kind != CMD_STATUS:
            return message
        with suppress(EOFError):
            self.client._convert_status(message)
        return None


class _Replies:
    def __init__(self) -> None:
        self.by_number: dict[int, tuple[int, Any]] = {}

    def _async_response(self, kind: int, message: Any, number: int) -> None:
        """paramiko calls this with each reply, in any order."""
        self.by_number[number] = kind, message


@contextmanager
def connect(location: str, options: JsonObject) -> Iterator[Store]:
    clients = []

    class Pinned(paramiko.MissingHostKeyPolicy):
        def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
            # fsspec leaves the connection open when logging in fails.
            clients.append(client)
            if key.fingerprint != options.get("host_key"):
                raise LocationError(
                    f"{hostname} shows the key {key.fingerprint}. If that is the server's own, give it as"
                    ' "host_key" in the credentials.'
                )

    # Only the named credentials are offered, never the keys of the user that beat runs as.
    defaults = {"timeout": TIMEOUT, "channel_timeout": TIMEOUT, "allow_agent": False, "look_for_keys": False}
    given = {name: value for name, value in options.items() if name != "host_key"}
    try:
        sftp, _ = fsspec.url_to_fs(location, skip_instance_cache=True, host_key_policy=Pinned, **defaults | given)
        sftp.ftp.get_channel().settimeout(TIMEOUT)
        yield Sftp(sftp.ftp)
    finally:
        for client in clients:
            client.close()


def _raw(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _info(name: str, attributes: Any) -> Info:
    return {
        "name": name,
        "type": TYPES.get(stat.S_IFMT(attributes.st_mode or 0), "file"),
        "size": attributes.st_size or 0,
        "mtime": datetime.fromtimestamp(attributes.st_mtime or 0, UTC),
    }
