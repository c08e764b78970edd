"""How each kind of target is checked and run."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from schedulers import db
from schedulers.lifecycle import control
from schedulers.lifecycle.records import Claim, Outcome
from schedulers.models import TARGETS, Attempt, Target
from schedulers.planning import targets
from schedulers.process import clock
from workers.delivery.reminders import ReminderKind
from workers.jobs.job import Job, Preparation
from workers.jobs.kind import WorkerKind
from workers.reports.kind import ReportKind

T = TypeVar("T", bound=Target)
T_contra = TypeVar("T_contra", bound=Target, contravariant=True)


class Kind(targets.Kind[T_contra], Protocol[T_contra]):
    def prepare(self, target: T_contra) -> Preparation:
        """Called in the Celery worker, before the target is sent to a job's process."""

    def run(self, target: T_contra, job: Job[object]) -> object:
        """Called in the job's process. What it returns is stored as the result."""


#: By the `kind` of the model that each one takes. Read it through `kind_of`, whose type says so.
KINDS: dict[str, Kind[Any]] = {
    "report": ReportKind(),
    "worker": WorkerKind(),
    "reminder": ReminderKind(),
}

# While a backlog is worked off, an edit of a target reaches its runs within this long.
FRESH_SECONDS = 0.5


def kind_of(target: T) -> Kind[T]:
    return KINDS[target.kind]


class Loaded(NamedTuple):
    #: Nothing, if it has been deleted.
    target: Target | None
    needs: Preparation
    at: float
    #: The row's `db.row_version`, and when it was last seen to have that.
    version: object = None
    checked_at: float = 0.0


class Targets:
    """The targets of the runs that a Celery worker claims. A run that is asked for after an edit always sees it."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], Loaded] = {}

    def of(self, claims: Sequence[Claim]) -> dict[tuple[str, int], Loaded]:
        now = clock.timestamp()
        self._known = {key: loaded for key, loaded in self._known.items() if now - loaded.at < FRESH_SECONDS}
        found = {}
        for claim in claims:
            key = claim.kind, claim.target_id
            if (loaded := self._known.get(key)) is None:
                loaded = self._known[key] = load(*key)
            elif loaded.checked_at < min(claim.due, now):
                is_current = _version(*key) == loaded.version
                loaded = self._known[key] = loaded._replace(checked_at=now) if is_current else load(*key)
            found[key] = loaded
        return found


def load(kind: str, target_id: int) -> Loaded:
    at, version = clock.timestamp(), _version(kind, target_id)
    target = TARGETS[kind].objects.filter(pk=target_id).first()
    return Loaded(target, kind_of(target).prepare(target) if target else Preparation(), at, version, at)


def _version(kind: str, target_id: int) -> object:
    model = TARGETS[kind]
    return db.query(f"SELECT {db.row_version(model, 't')} FROM {db.table(model)} t WHERE t.id = %s", [target_id])


def refusal(claim: Claim, target: Target | None) -> Outcome | None:
    """The outcome of a run that has nothing left to run."""
    if claim.scheduler_exists and target is not None:
        return None
    now = clock.timestamp()
    if not claim.scheduler_exists:
        return Outcome(claim, now, now, ending=Attempt.Ending.CANCELLED, reason=control.DELETED)
    reason = f"The {claim.kind} {claim.target_id} no longer exists."
    return Outcome(claim, now, now, ending=Attempt.Ending.FAILED, reason=reason, permanent=True)
