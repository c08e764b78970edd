"""Python functions as workers. This module is imported before Django's models are ready."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from workers.jobs.job import Job

P = TypeVar("P")


@dataclass(frozen=True)
class Handler(Generic[P]):
    name: str
    function: Callable[[Job[P]], Any]
    #: Retry and timeout options, under the scheduler's names for them.
    defaults: dict[str, Any]
    isolated: bool

    def __call__(self, job: Job[P]) -> Any:
        return self.function(job)


registered: dict[str, Handler[Any]] = {}


def handler(
    name: str,
    *,
    max_retries: int | None = None,
    retry_delay: float | None = None,
    retry_backoff: float | None = None,
    timeout: float | None = None,
    isolated: bool = False,
) -> Callable[[Callable[[Job[P]], Any]], Handler[P]]:
    options = {
        "max_retries": max_retries,
        "retry_delay": retry_delay,
        "retry_backoff": retry_backoff,
        "timeout": timeout,
    }

    def register(function: Callable[[Job[P]], Any]) -> Handler[P]:
        defaults = {option: value for option, value in options.items() if value is not None}
        registered[name] = Handler(name, function, defaults, isolated)
        return registered[name]

    return register
