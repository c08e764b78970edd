"""What this app knows of handlers: their names, and the payload type that mypy holds a caller to."""

from typing import Any, Generic, TypeVar

P = TypeVar("P")


class Named(Generic[P]):
    """A handler that takes a payload of type `P`."""

    name: str


#: Filled by `workers.handler`.
registered: dict[str, Any] = {}
