"""Input types that operations share, and pydantic's errors in the form that every interface shows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from datetime import datetime
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

import pydantic
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field
from pydantic_core import ErrorDetails

from schedulers import conf
from schedulers.errors import invalid
from schedulers.timing.errors import TimingError

YEAR = 366 * 86400
QUEUE_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]*$"
# In a query string, a + that was not escaped arrives as a space.
LOST_PLUS = re.compile(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d$)")


def _storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("May not contain a NUL character")
    return text


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Must be a number")
    return value


def _iso_time(value: Any) -> Any:
    try:
        moment = value
        if not isinstance(value, datetime):
            moment = datetime.fromisoformat(LOST_PLUS.sub(r"\1+", value.strip().upper()))
    except (AttributeError, TypeError, ValueError):
        raise ValueError("Must be an ISO 8601 time, such as 2030-12-15T15:00:00Z") from None
    if not 1970 < moment.year < 9000:
        raise ValueError("Must be between the years 1971 and 8999")
    return moment


Text = Annotated[str, AfterValidator(_storable)]
Name = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_storable)]
Id = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_not_a_flag)]
Count = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_not_a_flag)]
Seconds = Annotated[float, Field(ge=0, le=YEAR), BeforeValidator(_not_a_flag)]
Duration = Annotated[float, Field(gt=0, le=YEAR), BeforeValidator(_not_a_flag)]
#: Without an offset, it is still to be read in the scheduler's zone.
Time = Annotated[datetime, BeforeValidator(_iso_time)]


class Fields(pydantic.BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    def given(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set}


F = TypeVar("F", bound=Fields)


def parse(fields: type[F], values: object) -> F:
    if not isinstance(values, Mapping):
        raise invalid(NON_FIELD_ERRORS, "Expected an object of fields.")
    try:
        return fields.model_validate(values)
    except pydantic.ValidationError as error:
        causes = defaultdict(list)
        for detail in error.errors(include_url=False):
            field, *inner = [str(part) for part in detail["loc"]] or [NON_FIELD_ERRORS]
            # For a field of several types, pydantic adds the name of each, such as "bool" or "list[str]".
            inner = [part for part in inner if part != "bool" and not part.startswith("list[")]
            cause = _cause(detail)
            if detail["type"] == "extra_forbidden":
                close = [] if inner else get_close_matches(field, fields.model_fields, n=1)
                cause = "Unknown field." + (f" Did you mean {close[0]}?" if close else "")
            causes[field].append(f"{'.'.join(inner)}: {cause}" if inner else cause)
        raise ValidationError(dict(causes)) from None


def _cause(detail: ErrorDetails) -> str:
    """Pydantic's own words, except where they quote a pattern or count the "items" of a text."""
    if detail.get("ctx", {}).get("pattern") == QUEUE_NAME:
        return "Must start with a letter or a digit, and hold only those and _ . or -."
    if isinstance(detail["input"], str):
        if detail["type"] in ("too_long", "string_too_long"):
            return f"Longer than the limit of {detail['ctx']['max_length']:,} characters."
        if detail["type"] in ("too_short", "string_too_short") and not detail["input"]:
            return "May not be empty."
    return str(detail["msg"]).removeprefix("Value error, ").replace("Input should", "Must").rstrip(".") + "."


@contextmanager
def timing_errors() -> Iterator[None]:
    try:
        yield
    except TimingError as error:
        raise invalid(error.field, str(error)) from None


class InvalidItem(ValidationError):
    """One item of a list was refused, and so the whole list was."""

    def __init__(self, index: int, error: ValidationError) -> None:
        super().__init__({f"[{index}].{field}": causes for field, causes in error.message_dict.items()})
        self.index = index
        self.item_error = error


@contextmanager
def item(index: int) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InvalidItem(index, error) from None


@contextmanager
def only_item() -> Iterator[None]:
    """For one item that is given to an operation on lists. Its errors are named without an index."""
    try:
        yield
    except InvalidItem as error:
        raise error.item_error from None


def check_length(items: Sized) -> None:
    if len(items) > conf.MAX_LIST_ITEMS:
        raise invalid(NON_FIELD_ERRORS, f"A list may hold at most {conf.MAX_LIST_ITEMS:,} items.")
