"""A runner's one pipe carries its jobs' raw output and, between them, small frames that say how each one ended.

Sharing the pipe keeps the two in order, so output is credited to the right attempt even if the runner is killed.
"""

import marshal
import os
import select
import threading
from collections.abc import Iterator

from workers.runtime import frames
from workers.runtime.frames import Frame

MARK_SIZE = 16
HEADER_SIZE = MARK_SIZE + 3
# Only a write this small cannot be interleaved with another writer's.
PAYLOAD_SIZE = select.PIPE_BUF - HEADER_SIZE
# Room for a step's name and the rest of an `Output` frame.
OUTPUT_BYTES = max(PAYLOAD_SIZE - 900, 64)
#: A frame's kind is the place of its type in `frames.TYPES`, or this for a part of the next frame.
MORE = 255
KINDS = {frame_type: kind for kind, frame_type in enumerate(frames.TYPES)}


def new_mark() -> bytes:
    """What starts a frame. It is random, so no output holds it, and its first byte is never part of UTF-8 text."""
    return b"\xff" + os.urandom(MARK_SIZE - 1).replace(b"\xff", b"\0")


class Writer:
    def __init__(self, descriptor: int, mark: bytes) -> None:
        self.descriptor = descriptor
        self.mark = mark
        self.lock = threading.RLock()

    def write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self.descriptor, data) :]
            except BlockingIOError:
                # A job's child process may have made the shared pipe non-blocking.
                os.set_blocking(self.descriptor, True)

    def send(self, frame: Frame) -> None:
        kind, payload = KINDS[type(frame)], _packed(frame)
        with self.lock:
            for start in range(0, len(payload) - PAYLOAD_SIZE, PAYLOAD_SIZE):
                self._frame(MORE, payload[start : start + PAYLOAD_SIZE])
            self._frame(kind, payload[(len(payload) - 1) // PAYLOAD_SIZE * PAYLOAD_SIZE :])

    def send_output(self, run_id: int | None, step: str, data: bytes) -> None:
        """Each piece is a whole frame, so a process that the job has forked can write too."""
        for start in range(0, len(data), OUTPUT_BYTES):
            piece = frames.Output(run_id, step, data[start : start + OUTPUT_BYTES])
            self._frame(KINDS[frames.Output], _packed(piece))

    def _frame(self, kind: int, payload: bytes) -> None:
        self.write(b"%b%c%b%b" % (self.mark, kind, len(payload).to_bytes(2), payload))


def _packed(frame: Frame) -> bytes:
    return marshal.dumps(tuple(frame))  # type: ignore[arg-type]


class Reader:
    def __init__(self, mark: bytes) -> None:
        self.mark = mark
        self._unread = b""
        self._parts: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[Frame | bytes]:
        """The frames, and the raw output between them."""
        data, at = self._unread + data, 0
        while (start := data.find(self.mark, at)) >= 0:
            body = start + HEADER_SIZE
            end = body + int.from_bytes(data[body - 2 : body])
            if end > len(data):
                break
            if start > at:
                yield data[at:start]
            at, kind = end, data[start + MARK_SIZE]
            if kind == MORE:
                self._parts.append(data[body:end])
                continue
            frame_type, payload = frames.TYPES[kind], data[body:end]
            # Output is never in parts, and may come between those of another frame.
            if self._parts and frame_type is not frames.Output:
                payload, self._parts = b"".join([*self._parts, payload]), []
            yield frame_type._make(marshal.loads(payload))
        else:
            # The data may end in the middle of a mark.
            start = data.rfind(b"\xff", max(at, len(data) - MARK_SIZE))
            if start < 0 or not self.mark.startswith(data[start:]):
                start = len(data)
        self._unread = data[start:]
        if start > at:
            yield data[at:start]
