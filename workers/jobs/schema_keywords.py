"""JSON Schema keywords whose cost is bounded, in place of jsonschema's own.

Those use `re`, which cannot be interrupted and stops every other thread of the process while it backtracks.
"""

import re
import time
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError

from schedulers.text.json_types import JsonObject

#: The time limit for matching all the patterns of one check.
MATCHING_SECONDS = 1.0
#: `regex` compiles `a{3}` to `aaa`, so a short pattern could take gigabytes.
MOST_UNROLLED = 100_000
PIECE = re.compile(r"\{(\d+)(?:,\d*)?\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)

seconds_left: ContextVar[float] = ContextVar("seconds_left")


class BadPattern(Exception):
    """It cannot be compiled, or takes too long to match."""


@lru_cache(maxsize=256)
def compiled(pattern: str) -> "regex.Pattern[str]":
    try:
        if _unrolled(pattern) > MOST_UNROLLED:
            raise ValueError(f"its repeats come to more than the limit of {MOST_UNROLLED:,} characters")
        return regex.compile(pattern, cache_pattern=False)
    except (regex.error, ValueError, RecursionError) as error:
        raise BadPattern(f"The pattern {pattern!r:.200} cannot be used: {error}.") from None


def _unrolled(pattern: str) -> int:
    """Its length, with each repeat written out as many times as it must match."""
    # The length so far of each open group, and that of the piece that a repeat would apply to.
    groups, last = [0], 0
    for piece in PIECE.finditer(pattern):
        if piece[1]:
            groups[-1] += last * max(int(piece[1]) - 1, 0)
        elif piece[0] == "(":
            groups.append(0)
        else:
            last = groups.pop() if piece[0] == ")" and len(groups) > 1 else len(piece[0])
            groups[-1] += last
    return sum(groups)


def _matches(pattern: str, text: str) -> bool:
    search, started = compiled(pattern).search, time.thread_time()
    try:
        if (left := seconds_left.get()) <= 0:
            raise TimeoutError
        found = search(text, timeout=left)
    except TimeoutError:
        cause = f"Matching {text!r:.80} against {pattern!r:.200} passed the limit of {MATCHING_SECONDS:g} s."
        raise BadPattern(cause) from None
    seconds_left.set(left - (time.thread_time() - started))
    return found is not None


def _pattern(validator: Any, pattern: str, instance: object, schema: JsonObject) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not _matches(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Any, patterns: JsonObject, instance: object, schema: JsonObject
) -> Iterator[ValidationError]:
    for key, value in instance.items() if isinstance(instance, dict) else ():
        for pattern, inner in patterns.items():
            if _matches(pattern, key):
                yield from validator.descend(value, inner, path=key, schema_path=pattern)


def _additional_properties(
    validator: Any, allowed: object, instance: object, schema: JsonObject
) -> Iterator[ValidationError]:
    """jsonschema's own check, after the keys that match a pattern have been listed under `properties`."""
    keys, patterns = instance if isinstance(instance, dict) else (), schema.get("patternProperties", ())
    matched = [key for key in keys if any(_matches(pattern, key) for pattern in patterns)]
    named = {"properties": {*schema.get("properties", ()), *matched}}
    yield from Draft202012Validator.VALIDATORS["additionalProperties"](validator, allowed, instance, named)


def _unique_items(validator: Any, unique: bool, instance: object, schema: JsonObject) -> Iterator[ValidationError]:
    """jsonschema compares every object with every other."""
    if unique and isinstance(instance, list) and len(set(map(_identity, instance))) < len(instance):
        yield ValidationError(f"{instance!r} has non-unique elements")


def _identity(value: Any) -> Hashable:
    """As JSON Schema compares values: 1 is 1.0 but not true, and the order of keys does not count."""
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    return ("list", *map(_identity, value)) if isinstance(value, list) else (isinstance(value, bool), value)


KEYWORDS = {
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "uniqueItems": _unique_items,
}
