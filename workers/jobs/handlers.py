"""Python functions as workers. This module is imported before Django's models are ready."""

import inspect
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import cached_property
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypedDict, TypeVar, Unpack, cast, overload

from django.core.exceptions import ImproperlyConfigured, ValidationError

from schedulers.errors import error_message
from schedulers.operations import handlers
from schedulers.text.json_types import JsonObject
from workers.jobs.errors import JobFailed
from workers.jobs.job import AsyncJob, Job

if TYPE_CHECKING:
    from schedulers.models import Worker
    from workers.jobs.payloads import PayloadType

P = TypeVar("P")

R = TypeVar("R")

registered = cast(dict[str, "Handler[object, object]"], handlers.registered)


class Options(TypedDict, total=False):
    """Defaults, which a scheduler's fields of the same names override. Only a handler has `limit` and `per_process`."""

    max_retries: int | None
    retry_delay: float | None
    retry_backoff: float | None
    retry_cap: float | None
    retry_jitter: float | None
    timeout: float | None
    queue: str | None
    priority: int | None
    key: str | None
    concurrency: int | None
    rate: str | None
    unique: bool | list[str] | None
    debounce: float | None
    expires: float | None
    limit: str | None
    per_process: int | None


@dataclass(eq=False)
class Handler(handlers.Named[P], Generic[P, R]):
    name: str
    function: Callable[[Job[P]], object]
    defaults: JsonObject
    isolated: bool

    def __call__(self, job: Job[P]) -> Any:
        return self.function(job)

    @cached_property
    def payload_type(self) -> "PayloadType | None":
        """Worked out on first use, by when the names in a postponed annotation exist."""
        from workers.jobs.payloads import PayloadType

        return PayloadType.of(self.function)

    @cached_property
    def read_result(self) -> Callable[[str | None], R] | None:
        """What turns a stored result into the function's declared type, if that is more than JSON."""
        from workers.jobs.payloads import result_reader

        return result_reader(self.function)


class Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[[AsyncJob[P]], Coroutine[Any, Any, R]], /) -> Handler[P, R]: ...
    @overload
    def __call__(self, function: Callable[[Job[P]], R], /) -> Handler[P, R]: ...


@overload
def handler(name: Callable[[AsyncJob[P]], Coroutine[Any, Any, R]], /) -> Handler[P, R]: ...
@overload
def handler(name: Callable[[Job[P]], R], /) -> Handler[P, R]: ...
@overload
def handler(name: str | None = None, *, isolated: bool = False, **options: Unpack[Options]) -> Decorator: ...
def handler(name: Any = None, *, isolated: bool = False, **options: Any) -> Any:
    """Register a plain or async function that takes a `Job`, under `name` or else its own.

    With `isolated`, each run has a process to itself.
    """
    if callable(name):
        return handler()(name)

    def register(function: Callable[[Job[object]], object]) -> Handler[object, object]:
        chosen = function.__name__ if name is None else name
        _check_function(chosen, function)
        defaults = _checked_options(chosen, {option: value for option, value in options.items() if value is not None})
        if isolated and "per_process" in defaults:
            raise ImproperlyConfigured(f"The handler {chosen!r} cannot both be isolated and share a process.")
        registered[chosen] = Handler(chosen, function, defaults, isolated)
        return registered[chosen]

    return register


def _check_function(name: str, function: Callable[..., object]) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ImproperlyConfigured(f"The handler {name!r} is a generator, so calling it would run nothing.")
    try:
        inspect.signature(function).bind("job")
    except TypeError:
        raise ImproperlyConfigured(f"The handler {name!r} must take one argument: the job.") from None
    # A module may be imported twice, and a test may define a handler again.
    if name in registered and (taken := _origin(registered[name].function)) != _origin(function):  # noqa: SIM102
        if "<" not in taken + _origin(function) and "__main__" not in taken:
            raise ImproperlyConfigured(f"The handler name {name!r} is already taken by {taken}.")


def _origin(function: Callable[..., object]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', type(function).__qualname__)}"


def _checked_options(name: str, options: JsonObject) -> JsonObject:
    if not options:
        return {}
    from schedulers.operations import fields
    from schedulers.text import parsing

    if unknown := [option for option in options if option not in Options.__optional_keys__]:
        known = ", ".join(Options.__annotations__)
        raise ImproperlyConfigured(f"The handler {name!r} has no option {unknown[0]}. There are {known}.")
    try:
        return parsing.parse(fields.HandlerFields, options).given()
    except ValidationError as error:
        raise ImproperlyConfigured(f"The handler {name!r} has a bad option. {error_message(error)}") from None


def is_typed(name: str) -> bool:
    return name in registered and registered[name].payload_type is not None


def check_params(worker: "Worker", name: str, params: str, *, complete: bool) -> None:
    """A handler that this process lacks is checked when it runs. A worker's steps share its params."""
    if name in registered and (declared := registered[name].payload_type):
        declared.read(params, complete=complete, exact=not worker.steps)


def run(worker: "Worker", name: str, job: Job[object]) -> object:
    known = registered.get(name)
    if known is None:
        raise JobFailed(f"This Celery worker has no handler named {name!r}; is its module in ONBEAT_MODULES?")
    if declared := known.payload_type:
        try:
            job.payload = declared.read(job.claim.params)
        except ValidationError as error:
            raise JobFailed(error_message(error), permanent=True) from None
    value = known.function(job)
    if type(value) is CoroutineType:
        from workers.jobs import coroutines

        # A shared runner calls this on its event loop, and awaits the result itself.
        return value if coroutines.loop_is_running() else coroutines.complete(value, job.cancelled)
    return value
