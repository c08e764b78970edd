"""The hot path, in hand-written SQL: record plain successes and claim the next runs.

PostgreSQL does both in one statement. The others, which lack UPDATE ... RETURNING or data-modifying WITH, do the
same with the same conditions in one transaction.
"""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from django.db import connection, transaction

from schedulers import database
from schedulers.database import listed, stored, table
from schedulers.lifecycle.records import Claim, Outcome, Wanted
from schedulers.models import PausedQueue, Scheduler, SchedulerExecution, Trigger

SUCCEED = "state = 'succeeded', phase = NULL, claim = NULL, lease_id = NULL, failed_reason = NULL"
START = (
    "state = 'running', phase = 'running', attempt = attempt + 1, started_at = %(now)s,"
    " claim = %(token)s, lease_id = %(lease_id)s, claimed_by = %(claimed_by)s"
)


def succeed_and_claim(
    successes: Sequence[Outcome], wanted: Wanted | None, now: datetime
) -> tuple[Sequence[int], list[Claim]]:
    """Returns the ids that were recorded, and the new claims. The successes all come from one claim.

    A success that something follows, or whose claim is no longer held, is left as it is.
    """
    params = {"now": stored(now), **(wanted._asdict() if wanted else {})}
    params.pop("quick", None)
    exchange = _in_one_statement if connection.vendor == "postgresql" else _in_one_transaction
    done, rows = exchange(successes, wanted, params)
    token = wanted.token if wanted else 0
    aware = database.aware
    return done, [Claim(r[0], r[1], r[2], r[3], r[4], aware(r[5]), r[6], r[7], r[8], r[9], token) for r in rows]


def _plain(successes: Sequence[Outcome]) -> str:
    """Still held under its claim, and followed by nothing."""
    return (
        f"e.id IN ({listed([outcome.claim.id for outcome in successes])}) AND e.claim = {successes[0].claim.token:d}"
        " AND NOT e.awaited AND e.limit_id IS NULL"
        f" AND (SELECT 1 FROM {table(Trigger)} t WHERE t.upstream_id = e.scheduler_id LIMIT 1) IS NULL"
    )


def _claimed(attempt: str) -> str:
    return (
        f"e.id, e.scheduler_id, e.kind, e.target_id, {attempt}, e.scheduled_for, e.params, e.inputs, e.timeout,"
        f" (SELECT 1 FROM {table(Scheduler)} s WHERE s.id = e.scheduler_id) IS NOT NULL"
    )


def _batchable(wanted: Wanted) -> str:
    return (
        f"(e.attempt = 0 AND e.kind = 'worker' AND e.target_id IN ({listed([0, *wanted.quick])})"
        " AND COALESCE(e.max_retries, 1) > 0)"
    )


def _head(columns: str) -> str:
    """The front of the queue."""
    return (
        f"SELECT {columns} FROM {table(SchedulerExecution)} e WHERE e.phase = 'ready' AND e.queue = %(queue)s"
        f" AND NOT EXISTS (SELECT 1 FROM {table(PausedQueue)} p WHERE p.name = %(queue)s)"
        f" ORDER BY e.precedence, e.due_at, e.id LIMIT %(count)s {database.skip_locked()}"
    )


def _in_one_statement(
    successes: Sequence[Outcome], wanted: Wanted | None, params: dict[str, Any]
) -> tuple[Sequence[int], list[Any]]:
    executions = table(SchedulerExecution)
    done = "SELECT 0 AS id WHERE false"
    if successes:
        params["endings"] = json.dumps({o.claim.id: (o.started, o.finished, o.result) for o in successes})
        ending = "(SELECT endings -> e.id::text AS v FROM given)"
        done = (
            f"UPDATE {executions} e SET {SUCCEED}, (started_at, finished_at, result) = (SELECT"
            f" to_timestamp((v -> 0)::float8), to_timestamp((v -> 1)::float8), v ->> 2 FROM {ending} ending)"
            f" WHERE {_plain(successes)} RETURNING e.id"
        )
    given = "given AS MATERIALIZED (SELECT %(endings)s::jsonb AS endings), " if successes else ""
    if wanted is None:
        return [row[0] for row in database.query(f"WITH {given}done AS ({done}) SELECT id FROM done", params)], []

    chosen = f"= ({_head('e.id')})"
    if wanted.count > 1:
        head = _head(f"e.id, {_batchable(wanted)} AS batchable")
        chosen = (
            "= ANY(ARRAY(SELECT id FROM (SELECT id, row_number() OVER w = 1 OR bool_and(batchable) OVER w AS taken"
            f" FROM ({head}) head WINDOW w AS (ROWS UNBOUNDED PRECEDING)) run WHERE taken))"
        )
    claimed = (
        f"UPDATE {executions} e SET {START} WHERE e.id {chosen}"
        f" RETURNING {_claimed('e.attempt')}, e.precedence, e.due_at"
    )
    # The first row carries the recorded ids, even when nothing was claimed.
    rows = database.query(
        f"WITH {given}done AS ({done}), claimed AS ({claimed})"
        " SELECT c.*, CASE WHEN row_number() OVER (ORDER BY precedence, due_at, id) = 1"
        " THEN ARRAY(SELECT id FROM done) END"
        " FROM (SELECT) one LEFT JOIN claimed c ON true ORDER BY precedence, due_at, id",
        params,
    )
    return rows[0][-1], rows if rows[0][0] else []


def _in_one_transaction(
    successes: Sequence[Outcome], wanted: Wanted | None, params: dict[str, Any]
) -> tuple[Sequence[int], list[Any]]:
    executions = table(SchedulerExecution)
    done: set[int] = set()
    rows: list[Any] = []
    with transaction.atomic(savepoint=False), connection.cursor() as cursor:
        if successes:
            cursor.execute(f"SELECT e.id FROM {executions} e WHERE {_plain(successes)} {database.skip_locked()}")
            done = {row[0] for row in cursor.fetchall()}
            cursor.executemany(
                f"UPDATE {executions} SET {SUCCEED}, started_at = %s, finished_at = %s, result = %s WHERE id = %s",
                [(_time(o.started), _time(o.finished), o.result, o.claim.id) for o in successes if o.claim.id in done],
            )
        if wanted:
            cursor.execute(_head(f"{_claimed('e.attempt + 1')}, {_batchable(wanted)}"), params)
            head = list(cursor.fetchall())
            if rows := list(takewhile(lambda row: row[-1], head)) or head[:1]:
                cursor.execute(f"UPDATE {executions} SET {START} WHERE id IN ({listed([r[0] for r in rows])})", params)
    return list(done), rows


def _time(timestamp: float) -> str:
    return str(datetime.fromtimestamp(timestamp, UTC).replace(tzinfo=None))
