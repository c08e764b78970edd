"""The interface that every protocol has, and its plain form over fsspec."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, TypedDict

BLOCK = 4 * 1024 * 1024
TIMEOUT = 20

Sink = Callable[[bytes], object]


class Info(TypedDict, total=False):
    """A file or a folder, under fsspec's keys. Each protocol tells only some of them."""

    name: str
    #: "file", "directory", "link" or "other".
    type: str
    size: int
    mtime: float | datetime
    # A local disk.
    islink: bool
    ino: int
    created: float
    # FTP's LIST.
    stamp: str
    # S3.
    LastModified: datetime
    ETag: str
    # Google Cloud Storage.
    generation: str
    ctime: datetime


class LocationError(Exception):
    """A location cannot be read. The message is fit to show."""


class Store:
    """In names and paths, bytes that are not text are kept as surrogates, as `os.fsdecode` does."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def ls(self, path: str) -> Iterable[Info]:
        return self.client.ls(path, detail=True)

    def info(self, path: str) -> Info:
        """Follows a link. Raises an OSError if there is nothing to tell."""
        return self.client.info(path)

    def exact_time(self, path: str) -> float:
        """For a file that was listed with only a rough time. 0 if the server does not tell."""
        return 0

    def stream(self, path: str, size: int, sink: Sink) -> None:
        """Give `sink` the whole file, block by block. `size` is what the listing said."""
        with self.client.open(path, "rb", block_size=BLOCK) as file:
            while block := file.read(BLOCK):
                sink(block)
