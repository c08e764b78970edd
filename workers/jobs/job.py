"""What a running job knows and can do. This module is imported before Django's models are ready."""

import json
import logging
import threading
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

if TYPE_CHECKING:
    from schedulers.lifecycle.records import Claim

P = TypeVar("P")


class PermanentError(Exception):
    """Raise it when trying again cannot help: the run becomes a dead letter at once."""


class JobFailed(Exception):
    """A failure whose message says it all, so no traceback is kept."""

    def __init__(self, reason: str, *, permanent: bool = False) -> None:
        super().__init__(reason)
        self.permanent = permanent


@dataclass(frozen=True)
class Preparation:
    """How a target is to be run."""

    #: For a scheduler that sets none.
    timeout: float | None = None
    #: Several runs may be claimed at once, if it proves quick.
    batchable: bool = False
    #: Each run gets a new process, which ends with it.
    isolated: bool = False


class Cancellation(threading.Event):
    """True once the job has been cancelled or has timed out. It can also be waited on."""

    def __bool__(self) -> bool:
        return self.is_set()


class Output(Protocol):
    """The attempt's log."""

    def write(self, data: bytes) -> None: ...

    def begin_step(self, name: str) -> None:
        """What follows belongs to this step, or to none if the name is empty."""


class Job(Generic[P]):
    log = logging.getLogger("onbeat_job")

    def __init__(self, claim: "Claim", cancelled: Cancellation, output: Output) -> None:
        self.claim = claim
        self.cancelled = cancelled
        self.output = output

    @property
    def id(self) -> int:
        """The execution's id, which is the same for every attempt."""
        return self.claim.id

    @property
    def scheduler_id(self) -> int:
        return self.claim.scheduler_id

    @property
    def attempt(self) -> int:
        """Counted from 1."""
        return self.claim.attempt

    @property
    def scheduled_for(self) -> datetime:
        return self.claim.scheduled_for

    @cached_property
    def params(self) -> dict[str, Any]:
        return json.loads(self.claim.params)

    @cached_property
    def payload(self) -> P:
        return self.params  # type: ignore[return-value]
