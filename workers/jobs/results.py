"""What a job or a step returned or raised, as it is stored."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from django.utils.functional import Promise
from pydantic_core import PydanticSerializationError, from_json, to_json

from schedulers import conf
from workers.jobs.errors import PermanentError, log

MOST_ERROR_BYTES = 64 * 1024


def encode(value: object, what: str = "The result", limit: int | None = None) -> str | None:
    """As JSON. A value with no faithful JSON form is a permanent error, so that the work is not done again."""
    if value is None:
        return None
    try:
        encoded = to_json(value, fallback=_plain, by_alias=True)
        if b"NaN" in encoded or b"Infinity" in encoded:
            from_json(encoded, allow_inf_nan=False)
        if b"{" in encoded:
            _key_checker.decode(encoded.decode())
    except (PydanticSerializationError, TypeError) as error:
        raise PermanentError(f"{what} cannot be stored as JSON: {str(error).rpartition('Error: ')[2]}.") from None
    except ValueError as error:
        cause = "it holds itself, or is nested too deeply" if "ircular" in str(error) else "it holds NaN or an infinity"
        raise PermanentError(f"{what} cannot be stored as JSON: {cause}.") from None
    if len(encoded) > (limit := limit or conf.MAX_RESULT_BYTES):
        raise PermanentError(f"{what} is {len(encoded):,} bytes of JSON, more than the limit of {limit:,}.")
    return encoded.decode()


def _refuse_repeats(pairs: list[tuple[str, object]]) -> None:
    """JSON's keys are text, so 1 and "1" become one key, and a reader would drop a value."""
    if len(dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise TypeError(f"two of its keys are both written as {key[:100]!r}")


_key_checker = json.JSONDecoder(object_pairs_hook=_refuse_repeats, parse_int=str)


def _plain(value: object) -> object:
    if isinstance(value, Promise):
        return str(value)
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(f"it holds a {type(value).__name__}. Give plain values, such as a list of ids")


def leniently(value: object) -> object:
    """For a Celery task, whose result nobody may want. What JSON cannot hold becomes text, or is dropped."""
    try:
        encoded = to_json(value, fallback=repr, inf_nan_mode="strings")
    except Exception as error:
        log.warning("The result was not stored: %s", error)
        return None
    if len(encoded) > conf.MAX_RESULT_BYTES:
        log.warning("The result was not stored: it is past the limit of %d bytes.", conf.MAX_RESULT_BYTES)
        return None
    return from_json(encoded)


def encode_error(error: BaseException) -> str:
    """Its classes, its text, and as much of its arguments and attributes as JSON can hold."""
    text = ""
    with suppress(Exception):
        text = str(error)
    classes = [[kind.__module__, kind.__qualname__] for kind in type(error).__mro__]
    attributes = {}
    for name, value in vars(error).items():
        with suppress(TypeError, ValueError, RecursionError):
            attributes[name] = json.loads(json.dumps(value, allow_nan=False))
    with suppress(TypeError, ValueError, RecursionError):
        # An OSError's `args` leave out its file names.
        args = error.__reduce__()[1] if isinstance(error, OSError) else error.args
        members = list(map(encode_error, error.exceptions)) if isinstance(error, BaseExceptionGroup) else []
        whole = {"classes": classes, "text": text, "args": args, "attributes": attributes, "members": members}
        if len(encoded := json.dumps(whole, default=str, allow_nan=False)) <= MOST_ERROR_BYTES:
            return encoded
    return json.dumps({"classes": classes, "text": text[:2000], "args": [text[:2000]], "attributes": {}, "members": []})


def decode_error(text: str) -> BaseException:
    """An error of the same class or, if that is not loaded or is local to a function, of the nearest base that is."""
    stored = json.loads(text)
    args = [stored["args"][0], list(map(decode_error, stored["members"]))] if stored["members"] else stored["args"]
    for module, name in stored["classes"]:
        # Its own `__init__` may take other arguments than it stores, and its `__str__` need what JSON could not hold.
        for make in (_constructed, _restored, partial(_with_text, stored["text"])):
            with suppress(Exception):
                error = make(reduce(getattr, name.split("."), sys.modules[module]), args)
                vars(error).update(stored["attributes"])
                if isinstance(error, BaseException) and str(error) == stored["text"]:
                    return error
    return Exception(stored["text"])


def _constructed(kind: Any, args: list[Any]) -> object:
    return kind(*args)


def _restored(kind: Any, args: list[Any]) -> object:
    error = kind.__new__(kind, *args)
    error.args = tuple(args)
    return error


def _with_text(text: str, kind: Any, args: list[Any]) -> object:
    return _restored(type(kind.__name__, (kind,), {"__str__": lambda _: text, "__module__": kind.__module__}), args)
