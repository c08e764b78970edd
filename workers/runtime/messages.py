"""What a Celery worker and its runners say on their sockets. Jobs' output and endings go by `pipe`."""

import pickle
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from schedulers.lifecycle.records import Claim
from schedulers.models import Target

#: A target's kind and id.
TargetKey = tuple[str, int]


class Assignment(NamedTuple):
    claims: Sequence[Claim]
    #: The targets that the runner does not have yet.
    targets: Mapping[TargetKey, Target]
    clock_offset: float
    #: On the monotonic clock. No job but the first starts after it.
    cutoff: float = 0.0
    #: "async" or "threads" makes it a shared runner, which starts every job at once.
    sharing: str = ""

    def __reduce__(self) -> tuple[object, ...]:
        # Plain tuples pickle several times faster than named ones.
        return _assignment, (self._asdict() | {"claims": list(map(tuple, self.claims))},)


def _assignment(fields: dict[str, Any]) -> Assignment:
    fields["claims"] = list(map(Claim._make, fields["claims"]))
    return Assignment(**fields)


class Stop(NamedTuple):
    """Tells a shared runner to stop one of its runs."""

    run_id: int


class Request(NamedTuple):
    """The function is called with the run's claim, and then these arguments."""

    function: Callable[..., object]
    args: tuple[object, ...]
    named: dict[str, object]


class Reply(NamedTuple):
    call_id: int
    value: object = None
    error: BaseException | None = None


def pack(message: Assignment | Stop | Reply) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)


#: What a runner, or the fork server on its behalf, tells the Celery worker: one of the kinds below, and a number.
NOTE = struct.Struct("!Bi")
(
    FORKED,  # With its process id.
    HELLO,  # It is ready for jobs.
    LOOK,  # The pipe holds a frame that cannot wait.
    DONE,  # With the flags below.
    EXITED,  # With its exit status, once all that it started has ended too.
    LAPSED,  # The fork server killed it because its lease ran out.
) = range(6)
HAS_CHILDREN, WORN_OUT = 1, 2
