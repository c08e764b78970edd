"""Typed payloads: finding a handler's type, and holding params to it."""

import inspect
import json
from collections.abc import Callable
from typing import Any, get_args, get_origin, get_type_hints

import pydantic
from django.core.exceptions import ImproperlyConfigured, ValidationError
from pydantic_core import ErrorDetails

from workers.jobs import typed_dicts
from workers.jobs.job import Job

MOST_CAUSES = 20


class PayloadType:
    def __init__(self, declared: Any) -> None:
        typed_dicts.allow_within(declared)
        self.adapter: pydantic.TypeAdapter[object] = pydantic.TypeAdapter(declared)
        config = getattr(declared, "model_config", None) or getattr(declared, "__pydantic_config__", {})
        self.decides_on_extras = "extra" in config

    @classmethod
    def of(cls, function: Callable[..., object]) -> "PayloadType | None":
        """From the `Job[...]` that annotates the function's first parameter."""
        annotation = next(iter(inspect.signature(function).parameters.values())).annotation
        try:
            if isinstance(annotation, str) and "[" in annotation:
                annotation = eval(annotation, {"Job": Job} | inspect.unwrap(function).__globals__)
            declared = get_args(annotation)[0] if get_origin(annotation) is Job else Any
            return None if declared is Any else cls(declared)
        except (NameError, pydantic.PydanticUserError) as error:
            cause = str(error).splitlines()[0]
            raise ImproperlyConfigured(f"The payload type of {function.__name__} cannot be used: {cause}") from error

    def read(self, text: str, *, complete: bool = True, exact: bool = False) -> object:
        """Raises a ValidationError that names each bad field. With `exact`, an unknown field is one."""
        try:
            return self.adapter.validate_json(text, extra="forbid" if exact and not self.decides_on_extras else None)
        except pydantic.ValidationError as error:
            # A run's params replace top-level keys, so only those can still be added.
            details = [d for d in error.errors() if complete or d["type"] != "missing" or len(d["loc"]) > 1]
        if details:
            raise ValidationError({"params": [_cause(detail) for detail in details[:MOST_CAUSES]]})
        return None


def _cause(detail: ErrorDetails) -> str:
    cause = detail["msg"].removeprefix("Value error, ").replace("Input should", "Must").rstrip(".")
    if detail["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        cause = "Unknown field"
    return f"{'.'.join(map(str, detail['loc']))}: {cause}." if detail["loc"] else f"{cause}."


def result_reader(function: Callable[..., object]) -> Callable[[str | None], Any] | None:
    """What reads a stored result as the function's return type. One that does not fit the type stays plain JSON."""
    try:
        declared = get_type_hints(function).get("return", Any)
        if declared in (Any, int, str, bool, type(None)):
            return None
        adapter = PayloadType(declared).adapter
    except (NameError, TypeError, pydantic.PydanticUserError):
        return None

    def read(text: str | None) -> Any:
        try:
            return adapter.validate_json(text or "null", strict=True)
        except pydantic.ValidationError:
            return json.loads(text or "null")

    return read
