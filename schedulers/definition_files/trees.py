"""JSON values that remember their lines, built from either syntax."""

from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError

from schedulers.text.json_input import DEEPEST, TOO_DEEP

# Aliases can make a small file stand for an endless one.
MOST_REPEATED_VALUES = 2_000_000


class FileError(ValidationError):
    def __init__(self, path: object, line: int | None, cause: str) -> None:
        super().__init__(f"{path}:{line}: {cause}" if line else f"{path}: {cause}")


class Object(dict[str, Any]):
    line = 1

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


@dataclass
class _Open:
    value: Any
    line: int
    anchor: str | None
    size_before: int
    key: str | None = None


class Builder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.documents: list[object] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[object, int]] = {}
        self._size = self._repeated = 0

    @property
    def wants_key(self) -> bool:
        return bool(self._open) and isinstance(self._open[-1].value, dict) and self._open[-1].key is None

    @property
    def keys(self) -> list[str]:
        """The path of keys to the next value."""
        return [level.key for level in self._open if level.key is not None]

    def open(self, container: Object | list[object], line: int, anchor: str | None = None) -> None:
        if len(self._open) >= DEEPEST:
            raise FileError(self.path, line, TOO_DEEP)
        if isinstance(container, Object):
            container.line = line
        self._open.append(_Open(container, line, anchor, self._size))

    def close(self) -> None:
        done = self._open.pop()
        if done.anchor:
            self._anchors[done.anchor] = done.value, self._size - done.size_before
        self.add(done.value, done.line)

    def repeat(self, anchor: str, line: int) -> None:
        if anchor not in self._anchors:
            raise FileError(
                self.path, line, f"Nothing above is marked &{anchor}. Put text that starts with * in quotes."
            )
        value, size = self._anchors[anchor]
        self._size, self._repeated = self._size + size, self._repeated + size
        if self._repeated > MOST_REPEATED_VALUES:
            raise FileError(self.path, line, f"Aliases repeat more than the limit of {MOST_REPEATED_VALUES:,} values.")
        self.add(value, line)

    def add(self, value: object, line: int, anchor: str | None = None) -> None:
        self._size += 1
        if anchor:
            self._anchors[anchor] = value, 0
        if not self._open:
            self.documents.append(value)
            return
        level = self._open[-1]
        if isinstance(level.value, list):
            level.value.append(value)
        elif level.key is not None:
            level.value[level.key], level.key = value, None
        elif not isinstance(value, str):
            raise FileError(self.path, line, "A key must be text. Put a value that starts with {{ in quotes.")
        elif value in level.value.lines:
            raise FileError(self.path, line, f"{value}: Already given on line {level.value.lines[value]}.")
        else:
            level.key, level.value.lines[value] = value, line

    def merge(self) -> None:
        """YAML's `<<`, for the object that is about to close. Its own keys win, and then the earlier source's."""
        target = self._open[-1].value
        sources = target.pop("<<", [])
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, Object):
                raise FileError(self.path, target.lines["<<"], "<< takes an object, or a list of objects.")
            target.update({key: value for key, value in source.items() if key not in target})
            target.lines = source.lines | target.lines
