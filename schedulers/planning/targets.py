"""The three kinds of target. `workers` registers how each one is checked; this app never runs them."""

from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from schedulers.text.json_types import JsonObject

if TYPE_CHECKING:
    from schedulers.models import Scheduler, Target

T = TypeVar("T", bound="Target")
T_contra = TypeVar("T_contra", bound="Target", contravariant=True)


class Kind(Protocol[T_contra]):
    """The checks raise a ValidationError that names the field at fault."""

    def check_definition(self, target: T_contra) -> None: ...

    def check_params(self, target: T_contra, params: JsonObject, *, complete: bool) -> None: ...

    def check_references(self, params: JsonObject, scheduler: "Scheduler", *, saving: bool = False) -> None:
        """Only for params that somebody has just given: a recipient who is deleted later must stop nothing."""


#: By the `kind` of the model that each one takes. Read it through `of`, whose type says so.
registered: dict[str, Kind[Any]] = {}


def of(target: T) -> Kind[T]:
    return registered[target.kind]
