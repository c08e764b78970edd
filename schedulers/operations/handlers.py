"""What this app knows of handlers: their names, and the payload type that mypy holds a caller to."""

from typing import Generic, Never, TypeVar

from schedulers.text.json_types import JsonObject

P_contra = TypeVar("P_contra", contravariant=True)


class Named(Generic[P_contra]):
    """A handler that takes a payload of the given type."""

    name: str
    #: The options that it declares.
    defaults: JsonObject


#: Filled by `workers.handler`.
registered: dict[str, Named[Never]] = {}
