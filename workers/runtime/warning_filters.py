"""Undoing the warning filters that a job sets, but not those of a module that it imports.

A module stays imported, and would never set its filters again.
"""

import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any


class WarningFilters:
    def __init__(self) -> None:
        self._kept: list[object] = [*warnings.filters]
        #: Those that imports have set since the last `restore`, at the front of the list and at its end.
        self._first: list[object] = []
        self._last: list[object] = []
        warnings.filterwarnings = self._noting(warnings.filterwarnings)
        warnings.simplefilter = self._noting(warnings.simplefilter)

    def _noting(self, add_filter: Callable[..., None]) -> Callable[..., None]:
        @wraps(add_filter)
        def noting(*args: Any, **named: Any) -> None:
            before = [*warnings.filters]
            add_filter(*args, **named)
            if _is_importing():
                for place, one in enumerate(warnings.filters):
                    if not _is_among(one, before):
                        (self._last if place else self._first).append(one)

        # Python 3.14 defines these in another module, and pickle finds a function by its module and name.
        noting.__module__ = warnings.__name__
        return noting

    def restore(self) -> None:
        if self._first or self._last or warnings.filters != self._kept:
            # An import may have set one only for a moment, inside `catch_warnings`. That one has gone again.
            first, last = ([f for f in warnings.filters if _is_among(f, added)] for added in (self._first, self._last))
            self._kept = [*first, *(one for one in self._kept if one not in first), *last]
            self._first, self._last = [], []
            warnings.resetwarnings()
            warnings.filters.extend(self._kept)  # type: ignore[attr-defined]


def _is_among(one: object, filters: Sequence[object]) -> bool:
    """By identity, since the job may have set an equal one."""
    return any(one is other for other in filters)


def _is_importing() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_filename == "<frozen importlib._bootstrap>" for frame, _ in frames)
