"""JSON in and out, whatever a request's headers claim."""

import json
from typing import IO, Any

from django.core.exceptions import NON_FIELD_ERRORS
from pydantic_core import from_json
from rest_framework import exceptions, negotiation, parsers, renderers

from schedulers import limits
from schedulers.errors import invalid
from schedulers.operations import records


class TooLarge(exceptions.APIException):
    status_code = 413
    default_detail = f"The request is larger than the limit of {limits.REQUEST_BYTES // 2**20} MB."


class Parser(parsers.BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[bytes], media_type: str | None = None, parser_context: Any = None) -> Any:
        body = stream.read(limits.REQUEST_BYTES + 1)
        if len(body) > limits.REQUEST_BYTES:
            raise TooLarge
        try:
            # Editors on Windows save JSON with a byte order mark, or as UTF-16.
            return from_json(body.decode(json.detect_encoding(body)), allow_inf_nan=False)
        except UnicodeDecodeError as error:
            cause = f"The body is not UTF-8: see byte {error.start}."
        except ValueError as error:
            cause = f"The body is not JSON: {error}."
            if "recursion limit" in cause:
                cause = f"The body is nested deeper than the limit of {limits.PARAMS_DEPTH} levels."
        raise invalid(NON_FIELD_ERRORS, cause)


class Renderer(renderers.BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, accepted_media_type: str | None = None, renderer_context: Any = None) -> bytes:
        return b"" if data is None else records.as_json(data).encode() + b"\n"


class AlwaysJSON(negotiation.BaseContentNegotiation):
    """`curl -d` calls its body a form, and a browser asks for HTML. Both mean JSON here."""

    def select_parser(self, request: Any, parsers: Any) -> Any:
        return parsers[0]

    def select_renderer(self, request: Any, renderers: Any, format_suffix: str | None = None) -> Any:
        return renderers[0], renderers[0].media_type
