"""The OpenAPI schema, made from each method's `@operation` and the pydantic types that check its input."""

import inspect
import re
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from operator import or_
from types import GenericAlias, UnionType
from typing import Any, NamedTuple, get_args, get_origin

from django.db.models import Model
from django.urls import URLPattern, URLResolver
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from schedulers import permissions
from schedulers.api.endpoints import METHODS, Operation, Page
from schedulers.operations import model_fields
from schedulers.text.json_types import JsonObject

TEXT: JsonObject = {"type": "string"}
ERRORS: JsonObject = {
    "Error": {
        "type": "object",
        "properties": {"detail": TEXT},
        "required": ["detail"],
        "examples": [{"detail": "There is no scheduler '7'."}],
    },
    "BadInput": {
        "type": "object",
        "description": "The causes, by field. In a list, a field is named with its item's index, as in `[3].schedule`.",
        "properties": {"detail": TEXT},
        "additionalProperties": {"type": "array", "items": TEXT},
        "examples": [{"shedule": ["Unknown field. Did you mean schedule?"]}],
    },
}
REFUSALS = {
    "400": "Bad input.",
    "401": "No token, or one that is wrong, expired or revoked.",
    "403": "The caller's role does not allow it.",
    "404": "Nothing has this id.",
    "409": "The present state does not allow it.",
    "413": "The request is too large.",
    "503": "The database is out of reach.",
}


class Untitled(GenerateJsonSchema):
    """A title that only repeats the field's name is noise."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Method(NamedTuple):
    path: str
    verb: str
    operation: Operation
    docstring: str


def methods(patterns: Iterable[URLPattern | URLResolver]) -> Iterator[Method]:
    """Everything that `route` serves among these URL patterns."""
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            yield from methods(pattern.url_patterns)
        elif path := getattr(pattern.callback, "onbeat_path", None):
            endpoint = vars(pattern.callback)["cls"]
            for verb in METHODS:
                if function := getattr(endpoint, verb, None):
                    yield Method(path, verb, function.operation, function.__doc__ or "")


@cache
def document(resolver: URLResolver) -> JsonObject:
    found = sorted(methods(resolver.url_patterns), key=lambda method: method.path)
    types = {kind for method in found for kind in (method.operation.body, _returned(method.operation)) if kind}
    adapters: Any = [(kind, "validation", TypeAdapter(_describable(kind))) for kind in types]
    described, shared = TypeAdapter.json_schemas(
        adapters, ref_template="#/components/schemas/{model}", schema_generator=Untitled
    )
    schemas = {kind: schema for (kind, _), schema in described.items()}
    paths: JsonObject = {}
    for method in found:
        paths.setdefault(f"/{method.path}", {})[method.verb] = _operation(method, schemas)
    token = {"type": "apiKey", "in": "header", "name": "Authorization", "description": "`Token KEY`, or `KEY`"}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "onbeat",
            "version": "1",
            "description": "Times are ISO 8601 and durations are seconds. `onbeat token USER` prints a key.",
        },
        "paths": paths,
        "components": {"schemas": shared["$defs"] | ERRORS, "securitySchemes": {"token": token}},
        "security": [{"token": []}],
    }


def _operation(method: Method, schemas: dict[object, JsonObject]) -> JsonObject:
    path, verb, operation = method.path, method.verb, method.operation
    summary, _, details = inspect.cleandoc(method.docstring).partition("\n\n")
    described: JsonObject = {
        "operationId": "_".join([verb, *re.findall(r"\w+", path.replace("{", "by_"))]),
        "tags": [path.split("/")[0]],
        "summary": summary.rstrip("."),
        "description": f"{details}\n\n{_needs(operation.right)}".strip(),
        "parameters": [*_path_parameters(path), *_query_parameters(operation)],
        "responses": {str(operation.status): _success(operation, schemas)},
    }
    if operation.body:
        content = {"schema": schemas[operation.body], "example": operation.example}
        described["requestBody"] = {
            "required": _needs_body(verb, operation.body),
            "content": {"application/json": content},
        }
    if operation.right is None:
        described["security"] = []
        described["responses"]["503"] = described["responses"]["200"] | {"description": "Not healthy."}
        return described
    described["x-role"] = operation.right.role
    left_out = [*([] if "{" in path or operation.body else ["404"]), *(["409", "413"] if verb == "get" else [])]
    for status, meaning in REFUSALS.items():
        if status not in left_out:
            schema = {"$ref": f"#/components/schemas/{'BadInput' if status == '400' else 'Error'}"}
            described["responses"][status] = _json(meaning, schema)
    return described


def _needs_body(verb: str, body: object) -> bool:
    """A request with no body counts as `{}`, which is enough for an action whose fields are all optional."""
    fields = getattr(body, "model_fields", None)
    return verb != "post" or fields is None or any(field.is_required() for field in fields.values())


def _needs(right: permissions.Right | None) -> str:
    return f"Needs {right.holder}." if right else "Open without a login."


def _path_parameters(path: str) -> Iterator[JsonObject]:
    for name in re.findall(r"\{(\w+)\}", path):
        parameter = {"name": name, "in": "path", "required": True}
        if name != "id":
            yield parameter | {"schema": TEXT}
        elif path.startswith("schedulers/"):
            yield parameter | {"schema": TEXT, "example": "1", "description": "The scheduler's id or name."}
        else:
            yield parameter | {"schema": {"type": "integer", "minimum": 1}, "example": 1}


def _query_parameters(operation: Operation) -> Iterator[JsonObject]:
    whole = operation.query.model_json_schema(schema_generator=Untitled) if operation.query else {}
    for name, schema in whole.get("properties", {}).items():
        if schema.get("type") == "object":
            # It is given as one parameter for each key, as in `param.NAME`.
            name, schema = f"{name.removesuffix('s')}.NAME", {**TEXT, "description": schema["description"]}
        # A query has no null: the parameter is left out instead.
        kinds = [kind for kind in schema.pop("anyOf", []) if kind != {"type": "null"}]
        schema |= kinds[0] if len(kinds) == 1 else {"anyOf": kinds} if kinds else {}
        yield {
            "name": name,
            "in": "query",
            "required": name in whole.get("required", []),
            "description": schema.pop("description", ""),
            "schema": {key: value for key, value in schema.items() if value is not None},
        }


def _success(operation: Operation, schemas: dict[object, JsonObject]) -> JsonObject:
    returns = operation.returns
    if returns is None:
        return {"description": "Done."}
    if isinstance(returns, str):
        return {"description": "Done.", "content": {returns: {"schema": TEXT}}}
    schema = schemas[_returned(operation)]
    if not isinstance(returns, Page):
        return _json("Done.", schema)
    following = {"type": ["string", "null"], "description": "The address of the next page.", "examples": [None]}
    properties = {"results": {"type": "array", "items": schema}, "next": following}
    more = returns.more.model_json_schema(schema_generator=Untitled)["properties"] if returns.more else {}
    return _json("One page.", {"type": "object", "properties": properties | more, "required": list(properties)})


def _json(meaning: str, schema: JsonObject) -> JsonObject:
    return {"description": meaning, "content": {"application/json": {"schema": schema}}}


def _returned(operation: Operation) -> object:
    """The type of the JSON that it answers with, or of a page's items."""
    returns = operation.returns
    return returns.item if isinstance(returns, Page) else None if isinstance(returns, str) else returns


@cache
def _describable(kind: Any) -> Any:
    """The type, with each Django model in it replaced by what is shown of its rows."""
    if get_origin(kind) is UnionType:
        return reduce(or_, map(_describable, get_args(kind)))
    if get_origin(kind) is list:
        return GenericAlias(list, _describable(get_args(kind)[0]))
    return model_fields.shown(kind) if isinstance(kind, type) and issubclass(kind, Model) else kind
