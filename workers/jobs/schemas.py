"""A worker's JSON Schema for its params. Nothing is ever fetched for a `$ref`."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from django.core.exceptions import ValidationError
from jsonschema import Draft202012Validator, SchemaError, validators
from jsonschema import ValidationError as Violation
from jsonschema.protocols import Validator
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from schedulers.errors import invalid
from schedulers.text.json_types import JsonObject
from workers.jobs import schema_keywords
from workers.jobs.schema_keywords import BadPattern

MOST_CAUSES = 20


def check_schema(schema: JsonObject) -> None:
    try:
        _dialect(schema).check_schema(schema)
        _check_patterns(schema)
    except SchemaError as error:
        raise invalid("params_schema", _cause(error)) from None
    except BadPattern as error:
        raise invalid("params_schema", str(error)) from None
    except (OverflowError, ValueError) as error:
        raise invalid("params_schema", f"A pattern cannot be used: {error}.") from None
    except RecursionError:
        raise invalid("params_schema", "It, or a pattern in it, is nested too deeply.") from None
    for reference in _references(schema):
        if not reference.startswith("#"):
            raise invalid("params_schema", f"The $ref {reference!r:.200} points outside the schema.")
    _errors(schema, {}, "params_schema")


def check_params(schema: JsonObject, params: JsonObject, *, complete: bool) -> None:
    errors = (e for e in _errors(schema, params, "params") if complete or e.path or e.validator != "required")
    if causes := [_cause(error) for error in islice(errors, MOST_CAUSES)]:
        raise ValidationError({"params": causes})


def _check_patterns(schema: JsonObject) -> None:
    dialect = _dialect(schema)
    parts = list(_parts(specification_with(dialect.ID_OF(dialect.META_SCHEMA)).create_resource(schema)))
    for part in parts:
        for pattern in (part.get("pattern", ""), *part.get("patternProperties", ())):
            schema_keywords.compiled(pattern)
    # For unevaluatedProperties, jsonschema matches those patterns itself, where no time limit can reach.
    if any(part.get("patternProperties") for part in parts) and any("unevaluatedProperties" in part for part in parts):
        raise BadPattern("With patternProperties, use additionalProperties in place of unevaluatedProperties.")


def _parts(resource: Resource[Any]) -> Iterator[JsonObject]:
    if isinstance(resource.contents, dict):
        yield resource.contents
        for inner in resource.subresources():
            yield from _parts(inner)


def _errors(schema: JsonObject, params: JsonObject, field: str) -> list[Violation]:
    schema_keywords.seconds_left.set(schema_keywords.MATCHING_SECONDS)
    try:
        return list(_validator(json.dumps(schema)).iter_errors(params))
    except BadPattern as error:
        raise invalid(field, str(error)) from None
    except (Unresolvable, RecursionError):
        raise invalid(field, "A $ref in the worker's params_schema leads nowhere, or to itself.") from None


@lru_cache(maxsize=256)
def _validator(text: str) -> Validator:
    dialect = _dialect(json.loads(text))
    # At any part that names its dialect, jsonschema would go back to its own keywords.
    schema = json.loads(text, object_hook=lambda part: {k: v for k, v in part.items() if not _names_dialect(k, v)})
    bounded = validators.extend(dialect, schema_keywords.KEYWORDS)
    return bounded(schema, registry=Registry(), format_checker=dialect.FORMAT_CHECKER)


def _names_dialect(key: str, value: object) -> bool:
    return key == "$schema" and isinstance(value, str)


def _dialect(schema: JsonObject) -> Any:
    named = _names_dialect("$schema", schema.get("$schema"))
    return validators.validator_for(schema, default=Draft202012Validator) if named else Draft202012Validator


def _references(part: object) -> Iterator[str]:
    if isinstance(part, dict) and isinstance(part.get("$ref"), str):
        yield part["$ref"]
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _references(inner)


def _cause(error: Violation | SchemaError) -> str:
    # The message starts with the value, which may be long.
    message = error.message if len(error.message) <= 200 else f"{error.message[:80]}…{error.message[-120:]}"
    return f"{'.'.join(map(str, error.path))}: {message}." if error.path else f"{message}."
