"""The statements of an exchange. Their arguments are SQL too: a literal, a placeholder or a PL/pgSQL variable."""

from typing import NamedTuple

from schedulers import db
from schedulers.lifecycle.records import Claim, Position
from schedulers.models import (
    ConcurrencyLimit,
    PausedQueue,
    RateCharge,
    Scheduler,
    SchedulerExecution,
    Trigger,
    UnservedQueue,
)

#: The most that one pass admits from one line.
MOST_ADMITTED = 1000
#: How many runs of one key may stand in a queue. The next joins the back as one leaves, so keys take turns.
QUEUED_FOR_A_KEY = 3
#: The `precedence` of a run that a job is waiting for. It is ahead of every priority.
AWAITED = -(2**30)
#: A start is charged this much longer than the rate's period, since a job starts a moment after its claim.
RATE_MARGIN = 0.02

POSITION = ", ".join(f"e.{name}" for name in Position._fields)
IN_ORDER = f"ORDER BY {POSITION}"
SUCCEED = "state = 'succeeded', phase = NULL, claim = NULL, lease_id = NULL, failed_reason = NULL"
#: Whether a run that ends makes room for others of its group.
HOLDS_GROUP = "(e.exclusive OR e.concurrency IS NOT NULL)"
#: Whether claiming a run lets the next of its key into the queue. With a concurrency of `QUEUED_FOR_A_KEY` or less,
#: only the run's end does.
MAKES_ROOM_IN_QUEUE = f"e.key_value IS NOT NULL AND (e.concurrency IS NULL OR e.concurrency > {QUEUED_FOR_A_KEY})"
#: A resume continues the attempt that suspended, so `started_at` stays as it is.
STARTED_AT = "CASE WHEN resumed_at IS NULL THEN {} ELSE started_at END"


class Front(NamedTuple):
    """The room in a line, and the run that is first in it."""

    room: int
    exclusive: bool
    resumed: bool


def executions() -> str:
    return db.table(SchedulerExecution)


def is_followed() -> str:
    """Whether a trigger listens to the end of the run `e`."""
    listening = f"SELECT 1 FROM {db.table(Trigger)} t WHERE t.upstream_id = e.scheduler_id LIMIT 1"
    return f"(e.parent_id IS NULL AND ({listening}) IS NOT NULL)"


# Admission. A line is the runs that wait in one phase for one group or limit. Its room is how many may move on.


def group_line(scheduler_id: str, key_hash: str) -> str:
    return (
        f"FROM {_by_group('e')} WHERE e.phase = 'turn' AND e.scheduler_id = {scheduler_id} AND e.key_hash = {key_hash}"
    )


def _by_group(alias: str) -> str:
    """MySQL would take longer to weigh six indexes for each subquery than to run it, and may choose a wider one."""
    return f"{executions()} {alias} {'FORCE INDEX (execution_open)' if db.vendor() == 'mysql' else ''}"


def limit_line(limit_id: str) -> str:
    """The runs of a paused or unserved queue are passed over, so that they keep no other queue's from the limit."""
    rows = (f"SELECT 1 FROM {db.table(model)} q WHERE q.name = e.queue" for model in (PausedQueue, UnservedQueue))
    may_start = " AND ".join(f"({row}) IS NULL" for row in rows)
    return f"FROM {executions()} e WHERE e.phase = 'limit' AND e.limit_id = {limit_id} AND {may_start}"


def group_room(scheduler_id: str, key_hash: str, now: str) -> str:
    """A `Front`. The options of the run that is first in the line decide."""

    def members(*phases: str, also: str = "") -> str:
        of_group = f"m.scheduler_id = {scheduler_id} AND m.key_hash = {key_hash} {also}"
        # Only the index of unfinished runs has this order. Without it, a plan that PostgreSQL made while the table was
        # small reads the scheduler's whole history.
        order = "ORDER BY m.phase, m.precedence" if db.vendor() == "postgresql" else ""
        return f"SELECT 1 FROM {_by_group('m')} WHERE m.phase IN {phases} AND {of_group} {order}"

    admitted = members("limit", "ready", "running")
    queued = f"(SELECT COUNT(*) FROM ({members('limit', 'ready')}) m)"
    # A run keeps the turn while it waits for a retry, or is suspended.
    resting = members("backoff", "suspended", also="AND m.exclusive")
    turn_is_free = f"({admitted} LIMIT 1) IS NULL AND ({resting} LIMIT 1) IS NULL"
    charged = _charges(f"c.scheduler_id = {scheduler_id} AND c.key_hash = {key_hash}", now)
    room = db.least(
        _if("h.exclusive", f"CASE WHEN {turn_is_free} THEN 1 ELSE 0 END"),
        _if("h.concurrency IS NOT NULL", f"h.concurrency - (SELECT COUNT(*) FROM ({admitted}) m)"),
        _if("h.key_value IS NOT NULL", f"{QUEUED_FOR_A_KEY} - {queued}"),
        _rate_room("h", queued, charged),
    )
    return _front(room, group_line(scheduler_id, key_hash))


def limit_room(limit_id: str, now: str) -> str:
    """As `group_room`. A limit that has been deleted holds nothing back."""

    def members(*phases: str) -> str:
        return f"(SELECT COUNT(*) FROM {executions()} m WHERE m.limit_id = {limit_id} AND m.phase IN {phases})"

    # `size` is unsigned on MySQL, where a difference below zero would be an error.
    size = "CAST(l.size AS SIGNED)" if db.vendor() == "mysql" else "l.size"
    room = db.least(
        _if("l.size IS NOT NULL", f"{size} - {members('ready', 'running')}"),
        # The empty phase keeps this an IN list, so that the database does not choose the index of ready runs.
        _rate_room("l", members("ready", ""), _charges(f"c.limit_id = {limit_id}", now)),
    )
    return f"{_front(room, limit_line(limit_id))} LEFT JOIN {db.table(ConcurrencyLimit)} l ON l.id = {limit_id}"


def _front(room: str, line: str) -> str:
    first = f"SELECT e.exclusive, e.concurrency, e.key_value, e.rate_count, e.resumed_at {line} {IN_ORDER} LIMIT 1"
    columns = {"room": f"{room} AS room", "exclusive": "h.exclusive", "resumed": "h.resumed_at IS NOT NULL AS resumed"}
    return f"SELECT {db.columns_of(Front, **columns)} FROM ({first}) h"


def _rate_room(rated: str, queued: str, charged: str) -> str:
    """How many runs a rate lets go.

    A queued run counts as started, so the rate holds whenever it is claimed. A resumed run is not charged, and is
    admitted on its own.
    """
    left = f"CASE WHEN h.resumed_at IS NULL THEN {rated}.rate_count - {queued} - {charged} ELSE 1 END"
    return _if(f"{rated}.rate_count IS NOT NULL", left)


def _charges(whose: str, now: str) -> str:
    return f"(SELECT COUNT(*) FROM {db.table(RateCharge)} c WHERE {whose} AND c.ends > {now})"


def _if(condition: str, room: str) -> str:
    return f"CASE WHEN {condition} THEN {room} ELSE {MOST_ADMITTED} END"


def front_of_group(scheduler_id: str, key_hash: str, exclusive: str, room: str) -> str:
    return f"SELECT e.id {group_line(scheduler_id, key_hash)} AND e.exclusive = {exclusive} {IN_ORDER} LIMIT {room}"


def front_of_limit(limit_id: str, room: str) -> str:
    return f"SELECT e.id {limit_line(limit_id)} {IN_ORDER} LIMIT {room}"


def leave_group_line(back: str) -> str:
    """A keyed run joins the back of the queue, unless it is going on with earlier work."""
    place = f"CASE WHEN key_value IS NOT NULL AND place > 0 THEN {back} ELSE place END"
    return f"phase = CASE WHEN limit_id IS NULL THEN 'ready' ELSE 'limit' END, place = {place}"


# Claims.


def claim_columns(token: str, seconds: str) -> str:
    """`seconds` is a format that turns a time column into what `db.epoch` takes."""
    columns = {
        "attempt": "CASE WHEN e.resumed_at IS NULL THEN e.attempt + 1 ELSE e.attempt END",
        "slot": seconds.format("e.scheduled_for"),
        "token": token,
        "is_rerun": "e.cause = 'rerun'",
        "ran_for": "CASE WHEN e.resumed_at IS NOT NULL THEN e.ran_for END",
        "due": seconds.format("e.due_at"),
        "key_hash": f"CASE WHEN {MAKES_ROOM_IN_QUEUE} THEN e.key_hash END",
    }
    return db.columns_of(Claim, **columns)


def claimable(
    *, queue: str, most: str, free_runners: str, quick: str, shared: str, precedence: str, now: str, after: str = ""
) -> str:
    """The FROM and WHERE of the runs to claim, locked, as `e`. `quick` and `shared` complete `target_id …`."""
    limit_rate = f"SELECT l.rate_count FROM {db.table(ConcurrencyLimit)} l WHERE l.id = e.limit_id"
    onwards = f"AND ({POSITION}) > ({after})" if after else ""
    front = f"""
        SELECT e.id, e.scheduler_id, e.kind, e.target_id, e.attempt, e.retry_count, e.scheduled_for, e.due_at, e.params,
            e.inputs, e.cause, e.precedence, e.place, e.resumed_at, e.ran_for, e.key_value, e.key_hash, e.unique_hash,
            e.trace, e.concurrency,
            (e.rate_count IS NOT NULL OR (e.limit_id IS NOT NULL AND ({limit_rate}) IS NOT NULL)) AS rated
        FROM {executions()} e
        WHERE e.phase = 'ready' AND e.queue = {queue} AND e.precedence <= {precedence} {onwards}
            AND (e.expires_at IS NULL OR e.expires_at > {now})
            AND NOT EXISTS (SELECT 1 FROM {db.table(PausedQueue)} p WHERE p.name = {queue})
        {IN_ORDER} LIMIT {most} {db.skip_locked()}"""
    # The comparisons leave out whatever else plain SQL may have stored as a timeout.
    with_scheduler = f"""
        SELECT e.*, s.id IS NOT NULL AS scheduler_exists,
            CASE WHEN s.timeout > 0 AND s.timeout < 1e9 THEN s.timeout END AS timeout,
            (e.attempt = 0 AND COALESCE(s.max_retries, 1) > 0 AND e.unique_hash IS NULL AND NOT e.rated) AS batchable
        FROM ({front}) e LEFT JOIN {db.table(Scheduler)} s ON s.id = e.scheduler_id"""
    in_batch = f"e.kind = 'worker' AND e.batchable AND e.target_id {quick}"
    alone = f"CASE WHEN {in_batch} OR e.kind = 'worker' AND e.target_id {shared} THEN 0 ELSE 1 END"
    # The whole batch needs one runner. MariaDB would work a running MAX out anew for each row.
    batched = f"SUM(CASE WHEN {in_batch} THEN 1 ELSE 0 END) OVER so_far"
    runners = f"SUM({alone}) OVER so_far + CASE WHEN {batched} > 0 THEN 1 ELSE 0 END"
    window = f"WINDOW so_far AS ({IN_ORDER} ROWS UNBOUNDED PRECEDING)"
    counted = f"SELECT e.*, {runners} AS runners FROM ({with_scheduler}) e {window}"
    return f"FROM ({counted}) e WHERE e.runners <= {free_runners}"


def start(now: str, token: str, lease_id: str, claimed_by: str) -> str:
    return f"""state = 'running', phase = 'running', unique_hash = NULL,
        claim = {token}, lease_id = {lease_id}, claimed_by = {claimed_by},
        attempt = CASE WHEN resumed_at IS NULL THEN attempt + 1 ELSE attempt END, started_at = {STARTED_AT.format(now)},
        resumed_at = CASE WHEN resumed_at IS NOT NULL THEN {now} END"""


def charge(ids: str, now: str) -> str:
    """Count these runs' starts towards their keys' and their limits' rates. `ids` is the SQL that follows `id`."""
    limit = f"(SELECT l.rate_period FROM {db.table(ConcurrencyLimit)} l WHERE l.id = e.limit_id)"
    started = f"FROM {executions()} e WHERE e.id {ids} AND e.resumed_at IS NULL"
    return f"""INSERT INTO {db.table(RateCharge)} (limit_id, scheduler_id, key_hash, execution_id, ends)
        SELECT NULL, e.scheduler_id, e.key_hash, e.id, {now} + e.rate_period + {RATE_MARGIN}
        {started} AND e.rate_period IS NOT NULL
        UNION ALL SELECT e.limit_id, NULL, NULL, e.id, {now} + {limit} + {RATE_MARGIN}
        {started} AND {limit} IS NOT NULL"""
