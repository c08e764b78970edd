"""What passes between the lifecycle and a Celery worker. They are named tuples, because thousands pass each second."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, TypedDict

from schedulers.text.json_types import JsonObject

#: The `id` in the claim of a job that has no execution: an always-on service, or a preview.
NO_EXECUTION = 0


class Position(NamedTuple):
    """Where a run stands in its queue."""

    precedence: int
    place: int
    id: int


class ClaimRequest(NamedTuple):
    """A request for runs from the front of a queue, as many as the Celery worker can start at once."""

    queue: str
    lease_id: int
    claimed_by: str
    #: Unique to this request. No finish is written without it.
    token: int
    most: int = 1
    #: Each run needs a free runner of its own, except those of the `quick` and `shared` workers.
    free_runners: int = 1
    #: The ids of workers so quick that one runner takes all their `batchable` runs.
    quick: Collection[int] = ()
    #: The ids of workers that have a shared runner with room.
    shared: Collection[int] = ()
    #: Take only runs that a job is waiting for.
    awaited_only: bool = False
    #: Leave out the front of the queue, up to here. Only PostgreSQL is ever asked to.
    after: Position | None = None


class Claim(NamedTuple):
    id: int
    scheduler_id: int
    kind: str
    target_id: int
    attempt: int
    #: Like every time here, in seconds since 1970.
    slot: float
    #: As JSON.
    params: str
    #: As JSON.
    inputs: str | None = None
    #: The scheduler's current `timeout`, if it sets one.
    timeout: float | None = None
    scheduler_exists: bool = True
    token: int = 0
    #: A first attempt with retries left, which can afford to be lost in a batch without having started.
    batchable: bool = False
    #: Its start counts towards a rate.
    rated: bool = False
    #: For a resume: how long the attempt has run so far.
    ran_for: float | None = None
    retry_count: int = 0
    due: float = 0.0
    #: Set if its key's next run may join the queue now that this one has left it.
    key_hash: int | None = None
    #: It may have been given steps of the run that it repeats.
    is_rerun: bool = False
    #: As JSON.
    trace: str | None = None

    @property
    def scheduled_for(self) -> datetime:
        return datetime.fromtimestamp(self.slot, UTC)

    @property
    def resumed(self) -> bool:
        return self.ran_for is not None


class Progress(TypedDict):
    """How far a job says that it is."""

    done: float
    total: float | None
    message: str


class WaitDetail(TypedDict, total=False):
    """What a step waits for. Each kind has its own keys."""

    # A call or a map.
    target: str | int
    is_handler: bool
    concurrency: int | None
    # An event.
    event: str
    match: JsonObject
    # An approval.
    question: str
    group: str | None


class Wait(NamedTuple):
    """A step that a run suspends on."""

    number: int
    name: str
    #: A `Step.Kind`.
    kind: str
    #: Stored as the step's `wait`. None for a step that is stored and still waiting.
    detail: WaitDetail | None = None
    until: float | None = None
    #: The payload of each child, as JSON.
    payloads: Sequence[str] = ()


class Outcome(NamedTuple):
    """How an attempt ended, or that it suspended."""

    claim: Claim
    started: float
    finished: float
    #: As JSON.
    result: str | None = None
    #: An `Attempt.Ending`, or nothing for a success or a suspension.
    ending: str | None = None
    reason: str = ""
    traceback: str = ""
    permanent: bool = False
    #: The job's own choice of when to run again, in seconds, and with which params, as JSON.
    retry_in: float | None = None
    retry_params: str | None = None
    #: The step whose failure ended the attempt.
    failed_step: str | None = None
    #: The job's process has told an error tracker of the failure.
    reported: bool = False
    #: As JSON: the span of a success, which is stored with it.
    trace: str | None = None
    waits: Sequence[Wait] = ()
    #: Of a pass that suspends: the seconds that it spent in short waits.
    waited: float = 0.0


class Group(NamedTuple):
    """The runs of one scheduler that have one key, or that have none."""

    scheduler_id: int
    key_hash: int = 0


@dataclass
class Lines:
    """Lines of waiting runs in which there may be room now."""

    groups: set[Group] = field(default_factory=set)
    limits: set[int] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.groups or self.limits)

    def add(self, other: "Lines") -> None:
        self.groups |= other.groups
        self.limits |= other.limits


@dataclass
class Exchange:
    """What one round trip to the database did."""

    #: The executions whose outcomes were recorded.
    recorded: set[int] = field(default_factory=set)
    #: Those whose rows somebody else has locked. Their outcomes must be offered again.
    locked: set[int] = field(default_factory=set)
    claims: list[Claim] = field(default_factory=list)
    #: How many runs became ready, by queue.
    ready: Counter[str] = field(default_factory=Counter)
    #: Still to be admitted from.
    lines: Lines = field(default_factory=Lines)
    #: It left follow-ups.
    followed: bool = False
    #: On PostgreSQL: where the last of the claims stood, and how long the server took to find them all.
    last_claimed: Position | None = None
    search_seconds: float = 0.0

    def add(self, other: "Exchange") -> None:
        self.recorded |= other.recorded
        self.locked |= other.locked
        self.claims += other.claims
        self.ready += other.ready
        self.lines.add(other.lines)
        self.followed |= other.followed
        self.last_claimed = other.last_claimed or self.last_claimed
        self.search_seconds += other.search_seconds
