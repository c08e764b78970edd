"""A table's rows, read once into a file, so that memory stays flat for any number of them."""

import marshal
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, tzinfo
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from schedulers import db
from workers.jobs.errors import JobFailed
from workers.reports import cells
from workers.reports.cells import Cells, Kind
from workers.reports.document import Column, Table
from workers.reports.profiles import Profile
from workers.reports.values import Number

BATCH_CELLS = 20_000
LENGTH_BYTES = 8

#: Some rows, as the cells of each column.
Batch = list[Cells]


class Sheet:
    """Iterating gives the batches of rows, as often as is needed."""

    def __init__(self, table: Table, path: Path, zone: tzinfo, stopped: Callable[[], bool]) -> None:
        self.title = str(table.title)
        self.columns = [column if isinstance(column, Column) else Column(str(column)) for column in table.columns]
        self.count = 0
        self._path = path
        if not self.columns:
            raise JobFailed("A table needs at least one column.", permanent=True)
        with path.open("wb") as spool:
            for rows in db.batches(table.rows, max(1, BATCH_CELLS // len(self.columns))):
                if stopped():
                    raise JobFailed("Stopped while the report was being built.")
                if not {tuple, list}.issuperset(map(type, rows)) or set(map(len, rows)) != {len(self.columns)}:
                    rows = [self._in_order(row, number) for number, row in enumerate(rows, self.count + 1)]
                # Slicing is much quicker than zip(*rows), whose iterators keep the garbage collector busy.
                flat, width = list(chain.from_iterable(rows)), len(self.columns)
                batch = [cells.read(flat[index::width], zone, column) for index, column in enumerate(self.columns)]
                data = marshal.dumps([(found.kinds, _packed(found.texts)) for found in batch])
                spool.writelines([len(data).to_bytes(LENGTH_BYTES), data])
                self.count += len(rows)

    def __iter__(self) -> Iterator[Batch]:
        with self._path.open("rb") as spool:
            while length := int.from_bytes(spool.read(LENGTH_BYTES)):
                stored = marshal.loads(spool.read(length))
                yield [Cells(kinds, texts.split("\0") if isinstance(texts, str) else texts) for kinds, texts in stored]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def profiles(self) -> list[Profile]:
        return profiles_of(self.columns, self)

    @property
    def totals(self) -> Batch:
        """The last row, or nothing if no column asks for one."""
        if not self.count or not any(column.total for column in self.columns):
            return []
        row = [profile.total if profile.column.total else Cells(Kind.EMPTY, [""]) for profile in self.profiles]
        return row if self.columns[0].total else [Cells(Kind.TEXT, ["Total"]), *row[1:]]

    def _in_order(self, row: Any, number: int) -> Sequence[object]:
        if isinstance(row, Mapping):
            if missing := [name for name in self.names if name not in row]:
                raise JobFailed(f"Row {number:,} has no value for the column {missing[0]!r}.", permanent=True)
            return [row[name] for name in self.names]
        row = [row] if isinstance(row, str | Number | date) else list(row)
        if len(row) != len(self.columns):
            cause = f"Row {number:,} has {len(row)} values, and the table has {len(self.columns)} columns."
            raise JobFailed(cause, permanent=True)
        return row


def _packed(texts: Sequence[str]) -> str | Sequence[str]:
    """One string is quicker to store and to load than many."""
    joined = "\0".join(texts)
    return joined if joined.count("\0") < len(texts) else texts


def profiles_of(columns: list[Column], batches: Sheet | list[Batch]) -> list[Profile]:
    profiles = [Profile(column) for column in columns]
    for batch in batches:
        for profile, column in zip(profiles, batch, strict=True):
            profile.take(column)
    return profiles


def rows_of(batch: Batch, start: int, end: int) -> Batch:
    return [Cells(column.kinds[start:end], column.texts[start:end]) for column in batch]
