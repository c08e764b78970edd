"""The steps that wait: `job.call`, `map`, `sleep`, `wait_for` and `approval`.

Each gives its stored result if it has one. Otherwise it notes what to wait for, and ends the handler with `Suspended`.
"""

import asyncio
import json
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from schedulers import conf, db
from schedulers.lifecycle.records import Wait, WaitDetail
from schedulers.lifecycle.steps import Stored
from schedulers.operations.handlers import Named
from schedulers.process import clock
from workers.jobs import children, coroutines, results
from workers.jobs.errors import ChildFailed, PermanentError, Rejected, WaitTimedOut
from workers.jobs.host import current_step
from workers.jobs.step_calls import StepCall
from workers.jobs.steps import Steps, in_transaction

LONGEST_WAIT = 100 * 366 * 86400
# How many turns of the event loop other branches get, in which to reach waits of their own.
IDLE_TURNS = 10

T = TypeVar("T")
Seconds = float | timedelta


class Request(NamedTuple):
    """The parts of a `Wait` that the call's arguments give."""

    detail: WaitDetail
    until: float | None = None
    payloads: tuple[str, ...] = ()


def call(steps: Steps, name: str, target: object, payload: object) -> object:
    def request() -> Request:
        return Request(_target(target), payloads=(_payload(payload, "The payload"),))

    return _wait(steps, name, "call", request, lambda stored: children.result_reader(target)(stored.result))


def map_(
    steps: Steps, name: str, target: object, items: Iterable[object], concurrency: int | None
) -> Sequence[object] | StepCall[Sequence[object]]:
    def request() -> Request:
        if concurrency is not None and not (isinstance(concurrency, int) and concurrency >= 1):
            raise PermanentError(f"A map's concurrency is a whole number of at least 1, not {concurrency!r:.80}.")
        payloads, size = [], 0
        for index, item in enumerate(islice(items, conf.MAX_MAP_ITEMS + 1)):
            payloads.append(_payload(item, f"Item {index} of the map"))
            if (size := size + len(payloads[-1])) > conf.MAX_MAP_BYTES or index == conf.MAX_MAP_ITEMS:
                limits = f"{conf.MAX_MAP_ITEMS:,} items, of {conf.MAX_MAP_BYTES >> 20} MB in all"
                raise PermanentError(f"A map takes at most {limits}. Give each child several items, or only an id.")
        return Request(_target(target) | {"concurrency": concurrency}, payloads=tuple(payloads))

    return _wait(steps, name, "map", request, lambda stored: children.results_of(steps.host, stored, target))


def sleep(steps: Steps, name: str, until: Seconds | datetime) -> StepCall[None] | None:
    def request() -> Request:
        if not isinstance(until, datetime):
            return Request({}, _after(until, "A sleep"))
        if until.tzinfo is None:
            raise PermanentError(f"A sleep's end needs a time zone, and {until} has none.")
        return Request({}, _after(max(until.timestamp() - clock.timestamp(), 0), "A sleep"))

    return _wait(steps, name, "sleep", request, lambda stored: None)


def wait_for(
    steps: Steps, name: str, event: str, match: Mapping[str, object] | None, timeout: Seconds | None
) -> object:
    def request() -> Request:
        if not (isinstance(event, str) and event and event == db.storable(event, 200)):
            raise PermanentError(f"An event's name is text of 1 to 200 characters, not {event!r:.80}.")
        return Request({"event": event, "match": json.loads(_payload(match, "The match"))}, _deadline(timeout))

    return _wait(steps, name, "event", request, _result)


def approval(steps: Steps, name: str, question: str, group: str | None, timeout: Seconds | None) -> object:
    def request() -> Request:
        return Request({"question": str(question)[:2000], "group": group and str(group)}, _deadline(timeout))

    return _wait(steps, name, "approval", request, _result)


def _wait(
    steps: Steps, name: str, kind: str, request: Callable[[], Request], read: Callable[[Stored], T]
) -> T | StepCall[T]:
    def settled() -> Stored | None:
        """The step if it has succeeded, or nothing once the run is to wait for it."""
        if steps.suspending and threading.current_thread() is steps.thread:
            # The handler has caught its suspension, so what it asks for now may rest on a result that it never got.
            raise steps.suspend()
        if outer := current_step.get():
            raise PermanentError(f"The step {name!r} cannot wait inside the step {outer!r}, which would run again.")
        stored = steps.take(name, kind)
        steps.used.add(name)
        # A map that was interrupted while it made its children has several tries. Use the last.
        while stored and steps.stored[name]:
            stored = steps.stored[name].popleft()
        if stored and stored.state == "succeeded":
            return stored
        if stored and stored.error and not stored.cleared:
            raise steps.blame(_failure(steps, stored), name)
        _refuse_traps(steps, name)
        if stored and stored.state == "waiting" and stored.number:
            steps.waits.append(Wait(stored.number, name, kind))
        else:
            number = (stored and stored.number) or steps.next_number()
            steps.waits.append(Wait(number, name, kind, **request()._asdict()))
        return None

    async def awaited() -> T:
        if stored := settled():
            return read(stored)
        try:
            await _let_other_branches_settle(steps)
        except asyncio.CancelledError:
            if not steps.suspending:
                steps.given_up += [wait.number for wait in steps.waits if wait.name == name and wait.detail is None]
                steps.waits = [wait for wait in steps.waits if wait.name != name]
            raise
        raise steps.suspend()

    if coroutines.loop_is_running():
        return StepCall(steps.calls, name, awaited())
    if stored := settled() or _after_short_wait(steps):
        return read(stored)
    raise steps.suspend()


def _after_short_wait(steps: Steps) -> Stored | None:
    """The step that the run was about to suspend on, if that is a new call and its child is quick to succeed."""
    wait = steps.waits[-1]
    is_alone = len(steps.waits) == 1 and not (steps.suspending or steps.open or steps.given_up)
    if not (is_alone and wait.kind == "call" and wait.detail and (child := steps.host.wait_briefly(wait))):
        return None
    steps.waits.remove(wait)
    steps.returned[wait.name] = child.result
    return Stored(wait.number, wait.name, wait.kind, child.state, result=child.result)


async def _let_other_branches_settle(steps: Steps) -> None:
    """Under `asyncio.gather`, the waits of all branches begin together, and a step that is running gets to end."""
    idle, seen = 0, len(steps.used)
    while idle < IDLE_TURNS and not steps.suspending:
        await asyncio.sleep(0.01 if steps.open else 0)
        idle, seen = 0 if steps.open or len(steps.used) != seen else idle + 1, len(steps.used)


def _refuse_traps(steps: Steps, name: str) -> None:
    if not steps.is_recorded:
        raise PermanentError(f"The step {name!r} cannot wait: a service or a preview has no execution to suspend.")
    if in_transaction():
        raise PermanentError(f"The step {name!r} cannot wait inside a transaction, which would be rolled back.")
    if block := steps.block_name:
        raise PermanentError(
            f"The step {name!r} cannot wait after `with job.step({block!r})`, since that block would run again on"
            f" resuming. Write it as job.step({block!r}, function)."
        )


def _failure(steps: Steps, stored: Stored) -> PermanentError:
    match json.loads(stored.error or "null"):
        case "children":
            return ChildFailed(stored.reason, children.outcomes_of(steps.host, stored))
        case "timeout":
            return WaitTimedOut(stored.reason)
        case "rejected":
            decision = _result(stored)
            return Rejected(stored.reason, decision["by"], decision["at"], decision["comment"])
    return PermanentError(stored.reason)


def _result(stored: Stored) -> Any:
    return json.loads(stored.result or "null")


def _target(target: object) -> WaitDetail:
    if isinstance(target, Named):
        return {"target": target.name, "is_handler": callable(target)}
    if not isinstance(reference := getattr(target, "pk", target), str | int):
        raise PermanentError(f"A child is a handler, or a scheduler or its name, not {target!r:.80}.")
    return {"target": reference}


def _payload(value: object, what: str) -> str:
    text = results.encode(value, what, conf.MAX_PARAMS_BYTES) or "{}"
    if not text.startswith("{"):
        raise PermanentError(f"{what} must be a dict, a dataclass or a model, not {text:.80}.")
    return text


def _deadline(timeout: Seconds | None) -> float | None:
    return None if timeout is None else _after(timeout, "A timeout")


def _after(span: Seconds, what: str) -> float:
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if not (isinstance(seconds, int | float) and 0 <= seconds <= LONGEST_WAIT):
        raise PermanentError(f"{what} lasts from 0 seconds to a hundred years, not {span!r:.80}.")
    return clock.timestamp() + seconds
