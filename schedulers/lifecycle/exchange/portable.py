"""An exchange on MySQL and SQLite, one statement at a time."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from schedulers import db
from schedulers.db import bulk
from schedulers.lifecycle import follow_ups
from schedulers.lifecycle.exchange import statements as sql
from schedulers.lifecycle.exchange.places import back_of_the_queue
from schedulers.lifecycle.exchange.statements import Front
from schedulers.lifecycle.follow_ups import Kind
from schedulers.lifecycle.records import Claim, ClaimRequest, Exchange, Group, Lines, Outcome
from schedulers.models import AdmissionLock, Scheduler, SchedulerExecution

Line = TypeVar("Line", Group, int)

# SQLite joins at most 500 queries in one.
LINES_AT_ONCE = 100
# Schedulers share this many `AdmissionLock` rows, and limits as many again.
LOCKS = 64


class Succeeding(NamedTuple):
    id: int
    claim: int | None
    scheduler_id: int
    key_hash: int
    limit_id: int | None
    parent_id: int | None
    holds_group: bool
    is_followed: bool


def exchange(successes: Sequence[Outcome], lines: Lines, request: ClaimRequest | None, now: datetime) -> Exchange:
    done, freed = Exchange(), Lines()
    if successes:
        with db.short_transaction(savepoint=False):
            freed = _record_successes(successes, done, now)
            if request and not freed and not lines:
                done.claims = _claim(request, now)
                return done
    # Look for waiting runs only after the successes are committed. Whoever adds a waiting run also admits after its
    # commit, so whichever commits last sees the other's change.
    lines = Lines(lines.groups | _awaited(freed.groups), lines.limits | freed.limits)
    if lines or request:
        with db.short_transaction(savepoint=False):
            limits = _admit_groups(lines.groups, done, now)
            _admit_limits(lines.limits | limits, done, now)
            done.claims = _claim(request, now) if request else []
    return done


def _record_successes(successes: Sequence[Outcome], done: Exchange, now: datetime) -> Lines:
    outcomes = {outcome.claim.id: outcome for outcome in successes}
    these = f"FROM {sql.executions()} e WHERE e.id IN ({db.listed(list(outcomes))})"
    columns = db.columns_of(Succeeding, holds_group=sql.HOLDS_GROUP, is_followed=sql.is_followed())
    freed, owed, parents = Lines(), [], set()
    for run in map(Succeeding._make, db.query(f"SELECT {columns} {these} {db.skip_locked()}")):
        if run.claim == outcomes[run.id].claim.token:
            done.recorded.add(run.id)
            freed.groups.update([Group(run.scheduler_id, run.key_hash)] if run.holds_group else ())
            freed.limits.update([run.limit_id] if run.limit_id else ())
            parents.add(run.parent_id)
            if run.is_followed:
                owed.append(follow_ups.New(Kind.TRIGGERS, run.id, min(now, _time(outcomes[run.id].finished))))
    times = f"started_at = {sql.STARTED_AT.format('%s')}, finished_at = %s"
    bulk.update_each(
        SchedulerExecution,
        f"{sql.SUCCEED}, {times}, result = %s, trace = COALESCE(%s, trace)",
        {
            pk: (_stored(o.started), _stored(o.finished), o.result, o.trace)
            for pk, o in outcomes.items()
            if pk in done.recorded
        },
    )
    if len(done.recorded) < len(outcomes):
        done.locked = {
            pk for pk, token in db.query(f"SELECT e.id, e.claim {these}") if token == outcomes[pk].claim.token
        }
    owed += [follow_ups.New(Kind.WAKE, parent_id, now) for parent_id in parents if parent_id]
    follow_ups.add(owed)
    done.followed = bool(owed)
    return freed


def _awaited(groups: set[Group]) -> set[Group]:
    """The groups whose scheduler has a run that waits for its turn. In a burst, nearly none has."""
    if not groups:
        return groups
    waiting = f"SELECT 1 FROM {sql.executions()} e WHERE e.phase = 'turn' AND e.scheduler_id = s.id LIMIT 1"
    ids = db.listed(list({group.scheduler_id for group in groups}))
    found = db.query(f"SELECT s.id FROM {db.table(Scheduler)} s WHERE s.id IN ({ids}) AND ({waiting}) IS NOT NULL")
    return {group for group in groups if (group.scheduler_id,) in found}


def _admit_groups(groups: Collection[Group], done: Exchange, now: datetime) -> set[int]:
    """Returns the limits whose lines have grown."""

    def room(group: Group) -> str:
        return sql.group_room(f"{group.scheduler_id:d}", f"{group.key_hash:d}", repr(now.timestamp()))

    def front(group: Group, first: Front) -> str:
        return sql.front_of_group(
            f"{group.scheduler_id:d}", f"{group.key_hash:d}", f"{first.exclusive:d}", f"{first.room:d}"
        )

    locks = {group: 1 + group.scheduler_id % LOCKS for group in groups}
    change = sql.leave_group_line(f"{back_of_the_queue(now):d}")
    moved = _admit(locks, room, front, "turn", change, done.lines.groups)
    done.ready.update(queue for queue, limit_id in moved if limit_id is None)
    return {limit_id for _, limit_id in moved if limit_id}


def _admit_limits(limits: Collection[int], done: Exchange, now: datetime) -> None:
    def room(limit_id: int) -> str:
        return sql.limit_room(f"{limit_id:d}", repr(now.timestamp()))

    def front(limit_id: int, first: Front) -> str:
        return sql.front_of_limit(f"{limit_id:d}", f"{first.room:d}")

    locks = {limit_id: 1 + LOCKS + limit_id % LOCKS for limit_id in limits}
    done.ready.update(queue for queue, _ in _admit(locks, room, front, "limit", "phase = 'ready'", done.lines.limits))


def _admit(
    locks: dict[Line, int],
    room: Callable[[Line], str],
    front: Callable[[Line, Front], str],
    phase: str,
    change: str,
    again: set[Line],
) -> list[tuple[str, int | None]]:
    """Returns the queue and limit of each run that moved on. Lines that need another pass are added to `again`."""
    held = _lock(set(locks.values()))
    again.update(line for line, lock in locks.items() if lock not in held)
    moved: list[tuple[str, int | None]] = []
    for lines in db.batches((line for line, lock in locks.items() if lock in held), LINES_AT_ONCE):
        fronts = {lines[n]: Front(*first) for n, *first in _union([room(line) for line in lines])}
        fronts = {line: first for line, first in fronts.items() if first.room > 0}
        candidates = _union([front(line, first) for line, first in fronts.items()])
        if not candidates:
            continue
        ids = db.listed([pk for _, pk in candidates])
        rows = db.query(
            f"SELECT id, queue, limit_id, phase FROM {sql.executions()} WHERE id IN ({ids}) {db.skip_locked()}"
        )
        if still_waiting := {pk: (queue, limit_id) for pk, queue, limit_id, now_in in rows if now_in == phase}:
            db.query(f"UPDATE {sql.executions()} SET {change} WHERE id IN ({db.listed(list(still_waiting))})")
            moved += still_waiting.values()
        taken = Counter(n for n, pk in candidates if pk in still_waiting)
        for n, (line, first) in enumerate(fronts.items()):
            if taken[n] == sql.MOST_ADMITTED or (first.resumed and taken[n]):
                again.add(line)
    return moved


def _union(queries: Sequence[str]) -> list[tuple[Any, ...]]:
    """The rows of all the queries, each led by its query's index."""
    parts = [f"SELECT {n}, q{n}.* FROM ({query}) q{n}" for n, query in enumerate(queries)]
    return db.query(" UNION ALL ".join(parts)) if parts else []


def _lock(ids: set[int]) -> set[int]:
    """Those that could be locked. A SQLite transaction has the whole database."""
    if not ids or db.vendor() == "sqlite":
        return ids
    rows = f"SELECT id FROM {db.table(AdmissionLock)} WHERE id IN ({db.listed(list(ids))})"
    held = {pk for (pk,) in db.query(f"{rows} {db.skip_locked()}")}
    if held != ids and (missing := ids - {pk for (pk,) in db.query(rows)}):
        bulk.insert_rows(AdmissionLock, [{"id": pk} for pk in sorted(missing)], skip_duplicates=True)
        held |= missing
    return held


def _claim(request: ClaimRequest, now: datetime) -> list[Claim]:
    claimable = sql.claimable(
        queue="%(queue)s",
        most=f"{request.most:d}",
        free_runners=f"{request.free_runners:d}",
        quick=f"IN ({db.listed([0, *request.quick])})",
        shared=f"IN ({db.listed([0, *request.shared])})",
        precedence=f"{sql.AWAITED if request.awaited_only else -sql.AWAITED:d}",
        now="%(now)s",
    )
    given = {"queue": request.queue, "now": db.stored(now), "holder": request.claimed_by}
    columns = sql.claim_columns(f"{request.token:d}", "{}")
    found = map(Claim._make, db.query(f"SELECT {columns} {claimable} {sql.IN_ORDER}", given))
    claims = [claim._replace(slot=db.epoch(claim.slot), due=db.epoch(claim.due)) for claim in found]
    if claims:
        ids = f"IN ({db.listed([claim.id for claim in claims])})"
        if any(claim.rated for claim in claims):
            db.query(sql.charge(ids, repr(now.timestamp())))
        start = sql.start("%(now)s", f"{request.token:d}", f"{request.lease_id:d}", "%(holder)s")
        db.query(f"UPDATE {sql.executions()} SET {start} WHERE id {ids}", given)
    return claims


def _time(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def _stored(timestamp: float) -> str:
    return str(_time(timestamp).replace(tzinfo=None))
