"""The three kinds of target. `workers` registers how each one is checked; this app never runs them."""

from typing import TYPE_CHECKING, Any, Protocol

from schedulers.text.json_types import JsonObject

if TYPE_CHECKING:
    from schedulers.models import Scheduler, Target


class Kind(Protocol):
    """The checks raise a ValidationError that names the field at fault."""

    def check_definition(self, target: Any) -> None: ...

    def check_params(self, target: Any, params: JsonObject, *, complete: bool) -> None: ...

    def check_references(self, params: JsonObject, scheduler: "Scheduler", *, saving: bool = False) -> None:
        """Only for params that somebody has just given: a recipient who is deleted later must stop nothing."""


registered: dict[str, Kind] = {}


def of(target: "Target") -> Kind:
    return registered[target.kind]
