"""What a runner writes among its jobs' output. `pipe` carries them, with `marshal`, so they hold only plain values.

A frame with no `run_id` is about an unshared runner's current job.
"""

from typing import NamedTuple, get_args

from schedulers.lifecycle.records import Claim, Outcome, Progress, Wait
from schedulers.process.tracing import Carrier


class Output(NamedTuple):
    """Output that names its run and its step."""

    run_id: int | None
    step: str
    data: bytes


class RawStep(NamedTuple):
    """The step that raw output belongs to from here on."""

    name: str


class StepBegun(NamedTuple):
    run_id: int | None
    number: int
    name: str
    started: float


class Progressed(NamedTuple):
    run_id: int | None
    progress: Progress


class Traced(NamedTuple):
    """The attempt's span, which the run's retries, children and triggered runs continue."""

    run_id: int | None
    trace: Carrier


class Started(NamedTuple):
    """When a run that counts towards a rate really started."""

    run_id: int | None
    at: float


class Call(NamedTuple):
    """A request that the Celery worker call a function, and reply with its result."""

    run_id: int | None
    call_id: int
    #: A `messages.Request`, pickled.
    request: bytes


class ChildCall(NamedTuple):
    """A run would suspend for a `job.call`, unless the reply is that its child has succeeded."""

    run_id: int | None
    call_id: int
    #: The `Wait`, pickled.
    wait: bytes


class Waiting(NamedTuple):
    """A run gives its slot back."""

    run_id: int | None


class Waking(NamedTuple):
    """A run asks for a slot again, and gets a reply once it has one."""

    run_id: int | None
    call_id: int


class Responsive(NamedTuple):
    """A shared runner acknowledges a `Stop`, which shows that it is not stuck."""


class Retiring(NamedTuple):
    """A shared runner asks to be given no more runs."""


#: An `Outcome`'s fields but for the claim, which the Celery worker has already.
PackedOutcome = tuple[object, ...]
CLAIM = Outcome._fields.index("claim")


class Endings(NamedTuple):
    #: By execution id.
    outcomes: dict[int, PackedOutcome]


def pack_outcome(outcome: Outcome) -> PackedOutcome:
    plain = outcome._replace(waits=list(map(tuple, outcome.waits))) if outcome.waits else outcome  # type: ignore[arg-type]
    return plain[:CLAIM] + plain[CLAIM + 1 :]


def unpack_outcome(claim: Claim, packed: PackedOutcome) -> Outcome:
    outcome = Outcome._make((*packed[:CLAIM], claim, *packed[CLAIM:]))
    return outcome._replace(waits=list(map(Wait._make, outcome.waits))) if outcome.waits else outcome


#: The runner waits for a reply to these.
Question = Call | ChildCall | Waking
AboutARun = Output | StepBegun | Progressed | Traced | Started | Waiting | Question
Frame = AboutARun | RawStep | Responsive | Retiring | Endings
TYPES: tuple[type[Frame], ...] = get_args(Frame)
