"""What a parent is given of its children: their results, read a page at a time when there are many."""

import json
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar, overload

from schedulers.lifecycle.steps import Stored
from schedulers.pipelines import children
from workers.jobs.errors import ChildOutcome
from workers.jobs.host import Host

T = TypeVar("T")

PAGE = 200


class Pages(Sequence[T]):
    """A list that holds only the page last read."""

    def __init__(self, host: Host, stored: Stored, make: Callable[[int, children.Ended], T]) -> None:
        self._host, self._make = host, make
        self._wait: children.Children = json.loads(stored.wait or "{}")
        self._start, self._page = -PAGE, list[children.Ended]()

    def __len__(self) -> int:
        return self._wait["count"]

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[position] for position in chosen]
        if not self._start <= chosen < self._start + PAGE:
            start = chosen - chosen % PAGE
            self._page = self._host.call(children.read_page, self._wait, start, min(start + PAGE, len(self)))
            self._start = start
        return self._make(chosen, self._page[chosen - self._start])

    def __iter__(self) -> Iterator[T]:
        return (self[position] for position in range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"<{len(self):,} children of {self._wait['target']}>"


def results_of(host: Host, stored: Stored, target: object) -> Sequence[object]:
    """A plain list, if the results were few and small enough to be stored with the step."""
    read = result_reader(target)
    if stored.result is None:
        return Pages(host, stored, lambda position, child: read(child.result))
    found = json.loads(stored.result)
    return found if read is _as_json else [read(json.dumps(result)) for result in found]


def outcomes_of(host: Host, stored: Stored) -> Sequence[ChildOutcome]:
    def outcome(position: int, child: children.Ended) -> ChildOutcome:
        return ChildOutcome(position, child.id, child.state, _as_json(child.result), child.reason)

    return Pages(host, stored, outcome)


def result_reader(target: object) -> Callable[[str | None], object]:
    """A handler's result comes back as the type that its function is declared to return."""
    return getattr(target, "read_result", None) or _as_json


def _as_json(text: str | None) -> object:
    return json.loads(text or "null")
