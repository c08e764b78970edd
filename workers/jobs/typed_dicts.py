"""`typing.TypedDict` on Python 3.11, where pydantic takes only the one from `typing_extensions`."""

import dataclasses
import sys
from contextlib import suppress
from functools import cache
from types import new_class
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints, is_typeddict

import typing_extensions
from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema

#: pydantic's documented way for a class to supply its own schema.
HOOK = "__get_pydantic_core_schema__"


def allow_within(declared: object) -> None:
    """Have each `typing.TypedDict` in a type, however deep, validated as its twin from `typing_extensions`."""
    if sys.version_info >= (3, 12):
        return
    # By id, since the metadata of an `Annotated` may be unhashable.
    unread, read = [declared], {}
    while unread:
        if id(found := unread.pop()) in read:
            continue
        read[id(found)] = found
        if is_typeddict(found) and not hasattr(found, HOOK):
            setattr(found, HOOK, _schema)
        # pydantic reports a name that is not defined.
        with suppress(NameError):
            unread += _parts(found)


def _parts(found: Any) -> list[Any]:
    if origin := get_origin(found):
        return [origin, *get_args(found)]
    if isinstance(found, TypeVar):
        return [found.__bound__, *found.__constraints__]
    if isinstance(found, type) and (dataclasses.is_dataclass(found) or issubclass(found, dict | tuple)):
        classes = {name: value for name, value in vars(found).items() if isinstance(value, type)}
        return list(get_type_hints(found, localns={found.__name__: found} | classes).values())
    # What a `NewType` or a `TypeAliasType` stands for.
    return [getattr(found, name) for name in ("__supertype__", "__value__") if hasattr(found, name)]


def _schema(source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    twin = _twin(get_origin(source) or source)
    return handler(twin[get_args(source)] if get_args(source) else twin)


@cache
def _twin(original: Any) -> Any:
    generic = [Generic[original.__parameters__]] if issubclass(original, Generic) else []  # type: ignore[index]
    twin = new_class(original.__name__, (typing_extensions.TypedDict, *generic))
    for name in vars(original).keys() - {HOOK, "__dict__", "__weakref__", "__orig_bases__"}:
        setattr(twin, name, vars(original)[name])
    return twin
