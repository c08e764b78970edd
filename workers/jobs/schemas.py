"""A worker's JSON Schema for its params. Nothing is ever fetched for a `$ref`."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from django.core.exceptions import ValidationError
from jsonschema import Draft202012Validator, SchemaError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from schedulers.errors import invalid

MOST_CAUSES = 20


def check_schema(schema: dict[str, Any]) -> None:
    try:
        _dialect(schema).check_schema(schema)
    except SchemaError as error:
        raise invalid("params_schema", _cause(error)) from None
    for reference in _references(schema):
        if not reference.startswith("#"):
            raise invalid("params_schema", f"The $ref {reference!r:.200} points outside the schema.")
    _errors(schema, {}, "params_schema")


def check_params(schema: dict[str, Any], params: dict[str, Any], *, complete: bool) -> None:
    errors = (e for e in _errors(schema, params, "params") if complete or e.path or e.validator != "required")
    if causes := [_cause(error) for error in islice(errors, MOST_CAUSES)]:
        raise ValidationError({"params": causes})


def _errors(schema: dict[str, Any], params: dict[str, Any], field: str) -> list[Any]:
    try:
        return list(_validator(json.dumps(schema)).iter_errors(params))
    except (Unresolvable, RecursionError):
        raise invalid(field, "A $ref in the worker's params_schema leads nowhere, or to itself.") from None


@lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    schema = json.loads(text)
    dialect = _dialect(schema)
    return dialect(schema, registry=Registry(), format_checker=dialect.FORMAT_CHECKER)


def _dialect(schema: dict[str, Any]) -> Any:
    named = isinstance(schema.get("$schema"), str)
    return validators.validator_for(schema, default=Draft202012Validator) if named else Draft202012Validator


def _references(part: Any) -> Iterator[str]:
    if isinstance(part, dict) and isinstance(part.get("$ref"), str):
        yield part["$ref"]
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _references(inner)


def _cause(error: Any) -> str:
    # The message starts with the value, which may be long.
    message = error.message if len(error.message) <= 200 else f"{error.message[:80]}…{error.message[-120:]}"
    return f"{'.'.join(map(str, error.path))}: {message}." if error.path else f"{message}."
