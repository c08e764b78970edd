"""Hiding secrets in a stream of output, wherever its pieces are cut."""

import os
import re
from collections.abc import Iterable

MASK = b"***"


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        # A shell drops the whitespace around a value, such as the newline of the file that it was read from.
        self.secrets = sorted({os.fsencode(s.strip()) for s in secrets} - {b""}, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self.secrets)))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """What can be shown so far. An end that may be the start of a secret is held back."""
        if not self.secrets:
            return data
        data = self._held + data
        undecided = min(_partial_start(data, secret) for secret in self.secrets)
        shown, at = [], 0
        for match in self._pattern.finditer(data):
            if match.start() >= undecided:
                break
            shown += [data[at : match.start()], MASK]
            at = match.end()
        cut = max(at, undecided)
        self._held = data[cut:]
        return b"".join([*shown, data[at:cut]])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(MASK, held) if held else b""


def _partial_start(data: bytes, secret: bytes) -> int:
    """Where the longest end of the data that is an unfinished copy of the secret starts."""
    at = max(0, len(data) - len(secret) + 1)
    while (at := data.find(secret[:1], at)) >= 0:
        if secret.startswith(data[at:]):
            return at
        at += 1
    return len(data)
