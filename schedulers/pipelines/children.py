"""Making a step's children, and reading how they ended."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import NamedTuple, TypedDict

from django.core.exceptions import ValidationError

from schedulers import conf, db
from schedulers.errors import Conflict, NotFound, error_message
from schedulers.lifecycle.creation import Cause, NewRun, Parent
from schedulers.lifecycle.records import Claim, Wait
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.operations import asking, declarations, handlers
from schedulers.text import parsing
from schedulers.triggers.dispatch import DEPTH


class Ancestor(NamedTuple):
    id: int
    parent_id: int | None
    scheduler_id: int | None
    exclusive: bool
    zone: str | None
    #: As JSON.
    trace: str | None


class Children(TypedDict):
    """What a call's or a map's step stores. A rerun's copy of the step still leads to the same children."""

    target: str
    scheduler_id: int
    step_id: int
    count: int
    concurrency: int | None
    holds_some: bool
    expires: float | None
    takes_turns: bool


class Ended(NamedTuple):
    id: int
    state: str
    #: As JSON.
    result: str | None
    reason: str


class Family:
    """The children that one `call` or `map` asks for, checked and ready to be made."""

    def __init__(self, claim: Claim, wait: Wait) -> None:
        """Raises what a request for such runs would."""
        assert wait.detail
        self.claim = claim
        self.concurrency: int | None = wait.detail.get("concurrency")
        target = wait.detail["target"]
        self.scheduler = declarations.to_run(
            handlers.registered.get(str(target), target) if wait.detail.get("is_handler") else target
        )
        options = asking.runnable(self.scheduler)
        self.takes_turns = self.scheduler.overlap != "allow" and not options.replaces_turns
        self.expires = options.expires
        above = _ancestors(claim.id)
        if len(above) > DEPTH():
            raise Conflict(f"More than {DEPTH()} runs in a row call each other, which looks like a cycle.")
        self.turn_of = next((run.id for run in above if run.scheduler_id == self.scheduler.pk and run.exclusive), None)
        self.trace = json.loads(above[0].trace or "null")
        self.zone = None if self.scheduler.timezone else above[0].zone
        merger = asking.Params(self.scheduler, self.scheduler.params, literal=True, zone_name=self.zone)
        self.slot, self.params = claim.scheduled_for, []
        for index, payload in enumerate(wait.payloads):
            try:
                with parsing.timing_errors():
                    self.params.append(merger.merged(json.loads(payload), self.slot))
                asking.check_key(options, self.params[-1])
            except ValidationError as error:
                which = f"item {index}" if wait.kind == "map" else "the payload"
                raise Conflict(f"{self.scheduler} refuses {which}. {error_message(error)}") from None

    def detail(self, step_id: int, held_from: int) -> Children:
        return {
            "target": str(self.scheduler),
            "scheduler_id": self.scheduler.pk,
            "step_id": step_id,
            "count": len(self.params),
            "concurrency": self.concurrency,
            "holds_some": len(self.params) > held_from,
            "expires": self.expires,
            "takes_turns": self.takes_turns,
        }

    def runs(self, step_id: int, now: datetime, *, held_from: int) -> Iterator[NewRun]:
        for index, text in enumerate(self.params):
            parent = Parent(self.claim.id, step_id, index >= held_from, self.turn_of, self.trace)
            yield NewRun(
                self.scheduler,
                _key(step_id, index),
                Cause.CHILD,
                self.slot,
                text,
                due_at=now,
                timezone=self.zone,
                parent=parent,
            )


def _key(step_id: int, index: int) -> str:
    return f"child-{step_id}-{index}"


@cache
def _ancestor(vendor: str) -> str:
    zone = f"SELECT NULLIF(s.timezone, '') FROM {db.table(Scheduler)} s WHERE s.id = e.scheduler_id"
    columns = db.columns_of(Ancestor, zone=f"COALESCE(({zone}), e.timezone)")
    return f"SELECT {columns} FROM {db.table(SchedulerExecution)} e WHERE e.id = %s"


def _ancestors(execution_id: int | None) -> list[Ancestor]:
    """The run itself, its parent, and so on."""
    found: list[Ancestor] = []
    while execution_id:
        found.append(Ancestor._make(db.query(_ancestor(db.vendor()), [execution_id])[0]))
        execution_id = found[-1].parent_id
    return found


def read_page(claim: Claim, detail: Children, start: int, end: int) -> list[Ended]:
    """The children from the place `start` up to `end`."""
    # Given a list of keys, PostgreSQL may read all of a new scheduler's runs for each page. One key it always looks up.
    one = f"(SELECT id FROM {db.table(SchedulerExecution)} WHERE scheduler_id = %s AND execution_key = %s)"
    ends = [value for index in (start, end - 1) for value in (detail["scheduler_id"], _key(detail["step_id"], index))]
    found = ended(f"id BETWEEN {one} AND {one} AND parent_step_id + 0 = %s", [*ends, detail["step_id"]])
    if len(found) < end - start:
        raise NotFound(f"The results of {detail['target']} have been pruned. Rerun this run from that step.")
    return found


def ended(where: str, values: Sequence[object] = (), most: int = conf.MAX_MAP_ITEMS) -> list[Ended]:
    """The children that this SQL condition picks, in their order."""
    columns = db.columns_of(Ended, reason="COALESCE(cancel_reason, skip_reason, failed_reason, '')")
    chosen = f"SELECT {columns} FROM {db.table(SchedulerExecution)} e WHERE {where} ORDER BY id LIMIT {most:d}"
    return list(map(Ended._make, db.query(chosen, values)))
