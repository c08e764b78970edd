"""A task's arguments, as the params of a run."""

from collections.abc import Sequence
from typing import NamedTuple

from schedulers.text.json_types import JsonObject


class Call(NamedTuple):
    args: list[object]
    kwargs: JsonObject


def of(params: JsonObject) -> Call:
    """Params are keyword arguments, unless they are only `args`, a list, and `kwargs`, an object."""
    args, kwargs = params.get("args", []), params.get("kwargs", {})
    if params.keys() <= {"args", "kwargs"} and isinstance(args, list) and isinstance(kwargs, dict):
        return Call(args, kwargs)
    return Call([], params)


def as_params(args: Sequence[object], kwargs: JsonObject) -> JsonObject:
    """The plain form wherever it is unambiguous, so that `key`, `unique` and searches can see the arguments."""
    return kwargs if not args and of(kwargs).kwargs is kwargs else {"args": list(args), "kwargs": kwargs}
