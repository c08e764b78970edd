"""From files and folders to entries: one definition each, with the place where it is written."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError

from schedulers.definition_files import syntax
from schedulers.definition_files.trees import FileError, Object
from schedulers.errors import Conflict, error_message


@dataclass(eq=False)
class Entry:
    section: str
    path: str
    #: The file, as pruning knows it.
    source: str
    written: Object
    #: The name that its file gives it, if it is the only scheduler there.
    file_name: str = ""
    #: 0 until it is stored.
    pk: int = 0
    pauses: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return str(self.written.get("name") or self.written.get("key") or self.file_name)

    @property
    def key(self) -> str:
        return "" if self.written.get("name") else str(self.written.get("key") or "")

    def fault(self, error: Exception) -> FileError:
        causes = error.message_dict if isinstance(error, ValidationError) and hasattr(error, "error_dict") else {}
        name, texts = next(iter(causes.items()), (NON_FIELD_ERRORS, [error_message(error)]))
        name = name if name in self.written else name.removesuffix("_id")
        place = [f"{self.section}[{self.label}]" if self.label else self.section]
        place += [] if name == NON_FIELD_ERRORS else [name]
        line = self.written.lines.get(name, self.written.line)
        return FileError(self.path, line, f"{'.'.join(place)}: {' '.join(texts)}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except (ValidationError, Conflict) as error:
            raise self.fault(error) from None


def read(paths: Sequence[str], sections: Collection[str], source: str | None = None) -> list[Entry]:
    """Without a `source`, a file is known by its absolute path."""
    files: dict[str, tuple[str, str]] = {}
    for given in paths:
        for path in _files(given):
            inner = os.path.relpath(path, given) if os.path.isdir(given) else os.path.basename(path)
            whole = os.path.abspath(path)
            files.setdefault(whole, (path, f"{source}/{inner}" if source else whole))
    entries = [entry for path, known_as in files.values() for entry in _of_file(path, known_as, sections)]
    first: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        if entry.label and (other := first.setdefault((entry.section, entry.label.casefold()), entry)) is not entry:
            raise entry.fault(ValidationError(f"Already defined at {other.path}:{other.written.line}."))
    return entries


def _files(given: str) -> Iterator[str]:
    if not os.path.isdir(given):
        yield given
        return

    def refuse(error: OSError) -> None:
        # Skipping an unreadable folder would make `--prune` delete the definitions in it.
        raise FileError(error.filename, None, f"{error.strerror}.")

    for folder, folders, names in os.walk(given, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(syntax.SUFFIXES) and not (name.startswith(".") or name.endswith(".schema.json")):
                yield os.path.join(folder, name)


def _of_file(path: str, source: str, sections: Collection[str]) -> list[Entry]:
    entries = []
    for document in syntax.documents(path):
        for section, items, line in _sections(path, document, sections):
            if not (isinstance(items, list) and all(isinstance(item, Object) for item in items)):
                raise FileError(path, line, f"{section}: Must be a list of objects, each with its fields.")
            entries += [Entry(section, path, source, item) for item in items]
    schedulers = [entry for entry in entries if entry.section == "schedulers"]
    if len(schedulers) == 1:
        # Digits alone would be read as an id.
        schedulers[0].file_name = re.sub(r"^(?=\d+$)", "scheduler-", Path(path).stem)
    for entry in schedulers:
        if not entry.label:
            raise entry.fault(ValidationError("Needs a name, since this file holds several schedulers."))
    return entries


class _Listed(NamedTuple):
    section: str
    items: object
    line: int


def _sections(path: str, document: object, sections: Collection[str]) -> Iterator[_Listed]:
    if not isinstance(document, Object):
        yield _Listed("schedulers", document, line=1)
        return
    # `$schema` is for text editors, and `x-` keys hold YAML's anchors.
    for name in [name for name in document if name == "$schema" or name.startswith("x-")]:
        del document[name]
    lists = [value for name, value in document.items() if name not in ("triggers", "steps")]
    if document.keys().isdisjoint(sections) and not all(isinstance(value, list) for value in lists):
        yield _Listed("schedulers", [document], document.line)
        return
    for name, items in document.items():
        if name not in sections:
            close = get_close_matches(name, sections, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The sections are {', '.join(sections)}."
            raise FileError(path, document.lines[name], f"{name}: Unknown section. {hint}")
        yield _Listed(name, [] if items is None else items, document.lines[name])
