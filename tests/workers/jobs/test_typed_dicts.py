"""`typing.TypedDict` as a payload. Python 3.11 needs onbeat's help, and later ones must give the same results."""

import json
import sys
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Generic, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import pydantic
import pytest
import typing_extensions
from django.core.exceptions import ValidationError

from workers.jobs.payloads import PayloadType

T = TypeVar("T")
TEXT, DAY = "2030-02-01", date(2030, 2, 1)


class Tree(TypedDict):
    day: date
    branches: NotRequired[list["Tree"]]


def read(declared, value):
    return PayloadType(declared).read(json.dumps(value))


def holder(base, inner):
    class Holder(base):
        inner_value: inner

    return Holder


@pytest.mark.parametrize(
    "around",
    [
        lambda inner: holder(TypedDict, inner),
        lambda inner: holder(typing_extensions.TypedDict, inner),
        lambda inner: holder(NamedTuple, inner),
        lambda inner: dataclass(holder(object, inner)),
        lambda inner: dict[str, Annotated[inner | None, []]],
        lambda inner: dict[str, NewType("Named", inner)],
        lambda inner: dict[str, typing_extensions.TypeAliasType("Named", inner)],
        lambda inner: dict[str, TypeVar("Bound", bound=inner)],
    ],
)
def test_one_is_checked_inside_any_other_type(around):
    class Inner(TypedDict):
        day: date

    assert repr({"day": DAY}) in repr(read(around(Inner), {"inner_value": {"day": TEXT}}))
    with pytest.raises(ValidationError, match=r"inner_value\.day: Must be a valid date"):
        read(around(Inner), {"inner_value": {"day": "soon"}})


def test_one_may_hold_itself():
    assert read(Tree, {"day": TEXT, "branches": [{"day": TEXT}]}) == {"day": DAY, "branches": [{"day": DAY}]}


def test_one_may_be_generic():
    class Box(TypedDict, Generic[T]):
        item: T

    assert read(tuple[Box[date], Box[str]], [{"item": TEXT}] * 2) == ({"item": DAY}, {"item": TEXT})


def test_one_keeps_its_inherited_and_optional_keys_and_its_config():
    class Strict(Tree, total=False):
        __pydantic_config__ = pydantic.ConfigDict(extra="forbid")
        note: str

    assert read(Strict, {"day": TEXT}) == {"day": DAY}
    with pytest.raises(ValidationError) as raised:
        read(Strict, {"other": 1})
    assert set(raised.value.messages) == {"day: Field required.", "other: Unknown field."}


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="pydantic takes any TypedDict there")
def test_pydantic_itself_is_not_patched():
    class Unrelated(TypedDict):
        day: date

    read(Tree, {"day": TEXT})
    with pytest.raises(pydantic.PydanticUserError, match="typing_extensions"):
        pydantic.TypeAdapter(Unrelated)
