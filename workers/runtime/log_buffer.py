"""A job's or a service's output on its way to the database, in bounded memory."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from schedulers import conf

CHUNK_BYTES = 128 * 1024


@dataclass
class Chunk:
    position: int
    step: str
    data: bytearray = field(default_factory=bytearray)


class LogBuffer:
    """It keeps the first `head_bytes` and the last megabytes. One thread writes, and another stores."""

    def __init__(self, head_bytes: int) -> None:
        self.head_bytes = head_bytes
        self.size = 0
        self.ends_line = True
        self._head: deque[Chunk] = deque()
        self._tail: deque[Chunk] = deque()
        self._open: Chunk | None = None
        self._lock = threading.Lock()

    def write(self, data: bytes, step: str = "") -> None:
        self.ends_line = data.endswith(b"\n")
        with self._lock:
            while data:
                chunk, in_head = self._open, self.size < self.head_bytes
                if (
                    chunk is None
                    or chunk.step != step
                    or len(chunk.data) >= CHUNK_BYTES
                    or self.size == self.head_bytes
                ):
                    chunk = self._open = Chunk(self.size, step)
                    (self._head if in_head else self._tail).append(chunk)
                room = min(CHUNK_BYTES - len(chunk.data), self.head_bytes - self.size if in_head else CHUNK_BYTES)
                chunk.data += data[:room]
                self.size += min(room, len(data))
                data = data[room:]
            while self._tail and self._tail[0].position < self.tail_start:
                self._tail.popleft()

    @property
    def tail_start(self) -> int:
        """A chunk that starts after the head and before this is no longer kept."""
        return self.size - conf.MAX_LOG_TAIL_BYTES - CHUNK_BYTES

    def __bool__(self) -> bool:
        return bool(self._head or self._tail)

    def unstored(self) -> list[Chunk]:
        """The chunks still to be stored, which are closed to further output. Once committed, give them to `stored`."""
        with self._lock:
            self._open = None
            return [*self._head, *self._tail]

    def stored(self, chunks: Sequence[Chunk]) -> None:
        with self._lock:
            for kept in (self._head, self._tail):
                while chunks and kept and kept[0].position <= chunks[-1].position:
                    kept.popleft()
