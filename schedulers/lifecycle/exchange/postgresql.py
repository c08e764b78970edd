"""An exchange as one call of a stored function."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from schedulers import db
from schedulers.db.functions import StoredFunction
from schedulers.lifecycle.exchange import statements as sql
from schedulers.lifecycle.exchange.places import back_of_the_queue
from schedulers.lifecycle.records import Claim, ClaimRequest, Exchange, Group, Lines, Outcome, Position
from schedulers.models import FollowUp

# The first halves of the advisory locks under which a scheduler's or a limit's line is admitted from.
SCHEDULER_LOCK, LIMIT_LOCK = 0x6F6E6273, 0x6F6E626C
PARAMETERS = {
    "now_s": "float8",
    "back": "bigint",
    "success_ids": "bigint[]",
    "success_tokens": "bigint[]",
    "starts": "float8[]",
    "finishes": "float8[]",
    "results": "jsonb",
    "traces": "jsonb",
    "group_schedulers": "bigint[]",
    "group_keys": "bigint[]",
    "limits": "bigint[]",
    "queue_name": "text",
    "lease": "bigint",
    "holder": "text",
    "token": "bigint",
    "most": "int",
    "free_runners": "int",
    "quick": "bigint[]",
    "shared": "bigint[]",
    "last_precedence": "int",
    "after_precedence": "int",
    "after_place": "bigint",
    "after_id": "bigint",
}
BEFORE_ALL = Position(precedence=-(2**31) + 1, place=-(2**62), id=0)


def exchange(successes: Sequence[Outcome], lines: Lines, request: ClaimRequest | None, now: datetime) -> Exchange:
    given: dict[str, object] = {"now_s": now.timestamp(), "back": back_of_the_queue(now)}
    if successes:
        # The function finds a run's place in these lists by bisection.
        ordered = sorted(successes, key=lambda outcome: outcome.claim.id)
        given |= {
            "success_ids": _array([outcome.claim.id for outcome in ordered]),
            "success_tokens": _array([outcome.claim.token for outcome in ordered]),
            "starts": _array([outcome.started for outcome in ordered]),
            "finishes": _array([outcome.finished for outcome in ordered]),
            "results": json.dumps({outcome.claim.id: outcome.result for outcome in ordered if outcome.result}),
            "traces": json.dumps({outcome.claim.id: outcome.trace for outcome in ordered if outcome.trace}),
        }
    if lines:
        groups = list(lines.groups)
        given |= {
            "group_schedulers": _array([group.scheduler_id for group in groups]),
            "group_keys": _array([group.key_hash for group in groups]),
            "limits": _array(list(lines.limits)),
        }
    if request:
        given |= {
            "queue_name": request.queue,
            "lease": request.lease_id,
            "holder": request.claimed_by,
            "token": request.token,
            "most": request.most,
            "free_runners": request.free_runners,
            "quick": _array(list(request.quick)),
            "shared": _array(list(request.shared)),
            "last_precedence": sql.AWAITED if request.awaited_only else -sql.AWAITED,
        }
        given |= {f"after_{name}": value for name, value in (request.after or BEFORE_ALL)._asdict().items()}
    [(text,)] = db.query(FUNCTION.call, [given.get(name) for name in PARAMETERS])
    answer = {name: value or () for name, value in json.loads(text).items()}
    again = {Group(**group) for group in answer["groups"]}
    return Exchange(
        recorded=set(answer["recorded"]),
        locked=set(answer["locked"]),
        claims=list(map(Claim._make, answer["claims"])),
        ready=Counter(answer["ready"]),
        lines=Lines(again, set(answer["limits"])),
        followed=bool(answer["followed"]),
        last_claimed=Position._make(answer["last_claimed"]) if answer["last_claimed"] else None,
        search_seconds=answer["search_seconds"] or 0.0,
    )


def _array(numbers: Sequence[float]) -> str:
    return "{" + ",".join(map(repr, numbers)) + "}"


def _body() -> str:
    return f"""
    DECLARE
        now_at timestamptz := to_timestamp(now_s);
        chosen bigint[];
        admitted bigint[];
        recorded bigint[];
        locked bigint[];
        followed boolean;
        line record;
        front record;
        made_ready text[];
        groups_again json[];
        limits_again bigint[];
        claims json;
        any_rated boolean;
        last_claimed bigint[];
        search_began timestamptz;
        search_seconds float8;
    BEGIN
        IF success_ids IS NOT NULL THEN {_record_successes()} END IF;
        IF cardinality(group_schedulers) > 0 THEN {_admit_groups()} END IF;
        IF cardinality(limits) > 0 THEN {_admit_limits()} END IF;
        IF queue_name IS NOT NULL THEN {_claim()} END IF;
        RETURN json_build_object(
            'recorded', recorded, 'locked', locked, 'followed', followed, 'claims', claims, 'ready', made_ready,
            'groups', groups_again, 'limits', limits_again,
            'last_claimed', last_claimed, 'search_seconds', search_seconds
        );
    END"""


FUNCTION = StoredFunction(
    "exchange",
    PARAMETERS,
    "text",
    _body,
    without=("seqscan", "bitmapscan", "sort", "hashjoin", "mergejoin", "material"),
)


def _record_successes() -> str:
    at = "width_bucket(e.id, success_ids)"
    still_held = f"FROM {sql.executions()} e WHERE e.id = ANY(success_ids) AND e.claim = success_tokens[{at}]"
    return f"""
        chosen := ARRAY(SELECT e.id {still_held} FOR NO KEY UPDATE SKIP LOCKED);
        WITH ended AS (
            UPDATE {sql.executions()} e SET {sql.SUCCEED}, result = results ->> e.id::text,
                trace = COALESCE(traces ->> e.id::text, e.trace),
                started_at = {sql.STARTED_AT.format(f"to_timestamp(starts[{at}])")},
                finished_at = to_timestamp(finishes[{at}])
            WHERE e.id = ANY(chosen)
            RETURNING e.id, e.scheduler_id, e.key_hash, e.limit_id, e.parent_id, e.finished_at,
                {sql.HOLDS_GROUP} AS held_group, {sql.is_followed()} AS is_followed
        ), owed AS (
            INSERT INTO {db.table(FollowUp)} (kind, subject_id, at, due_at)
            SELECT '{FollowUp.Kind.TRIGGERS}', id, finished_at, now_at FROM ended WHERE is_followed
            UNION ALL SELECT '{FollowUp.Kind.WAKE}', parent_id, now_at, now_at FROM ended
            WHERE parent_id IS NOT NULL GROUP BY parent_id
        ) SELECT array_agg(id), bool_or(is_followed OR parent_id IS NOT NULL),
            group_schedulers || array_agg(scheduler_id) FILTER (WHERE held_group),
            group_keys || array_agg(key_hash) FILTER (WHERE held_group),
            limits || array_agg(limit_id) FILTER (WHERE limit_id IS NOT NULL)
        INTO recorded, followed, group_schedulers, group_keys, limits FROM ended;
        IF cardinality(chosen) < cardinality(success_ids) THEN locked := ARRAY(SELECT e.id {still_held}); END IF;"""


def _lock(kind: int, ids: str) -> str:
    """Only this function takes these locks, in order and for one statement, so the wait for one is always short.

    They also order it with whoever adds a waiting run and then admits: whichever locks last sees the other's change.
    """
    numbers = f"SELECT DISTINCT mod(id, 2147483647)::int n FROM unnest({ids}) id ORDER BY 1"
    return f"PERFORM pg_advisory_xact_lock({kind}, n) FROM ({numbers}) ordered;"


def _admit_groups() -> str:
    group = "line.scheduler_id", "line.key_hash"
    front = sql.front_of_group(*group, "front.exclusive", "front.room")
    return f"""
        {_lock(SCHEDULER_LOCK, "group_schedulers")}
        FOR line IN SELECT DISTINCT * FROM unnest(group_schedulers, group_keys) g(scheduler_id, key_hash)
            WHERE (SELECT 1 {sql.group_line("g.scheduler_id", "g.key_hash")} LIMIT 1) IS NOT NULL
        LOOP
            {sql.group_room(*group, "now_s")} INTO front;
            CONTINUE WHEN COALESCE(front.room, 0) <= 0;
            chosen := ARRAY({front} FOR NO KEY UPDATE SKIP LOCKED);
            admitted := admitted || chosen;
            IF {_may_have_more()} THEN groups_again := groups_again || row_to_json(line); END IF;
        END LOOP;
        IF admitted IS NOT NULL THEN
            WITH moved AS (
                UPDATE {sql.executions()} SET {sql.leave_group_line("back")}
                WHERE id = ANY(admitted) RETURNING queue, limit_id
            ) SELECT array_agg(queue::text) FILTER (WHERE limit_id IS NULL),
                limits || array_agg(limit_id) FILTER (WHERE limit_id IS NOT NULL) INTO made_ready, limits FROM moved;
        END IF;"""


def _admit_limits() -> str:
    return f"""
        {_lock(LIMIT_LOCK, "limits")}
        FOR line IN SELECT DISTINCT id FROM unnest(limits) id LOOP
            {sql.limit_room("line.id", "now_s")} INTO front;
            CONTINUE WHEN COALESCE(front.room, 0) <= 0;
            chosen := ARRAY({sql.front_of_limit("line.id", "front.room")} FOR NO KEY UPDATE SKIP LOCKED);
            WITH moved AS (UPDATE {sql.executions()} SET phase = 'ready' WHERE id = ANY(chosen) RETURNING queue)
            SELECT made_ready || array_agg(queue::text) INTO made_ready FROM moved;
            IF {_may_have_more()} THEN limits_again := limits_again || line.id; END IF;
        END LOOP;"""


def _may_have_more() -> str:
    return f"cardinality(chosen) = {sql.MOST_ADMITTED} OR front.resumed AND cardinality(chosen) > 0"


def _claim() -> str:
    claimable = sql.claimable(
        queue="queue_name",
        most="most",
        free_runners="free_runners",
        quick="= ANY(quick)",
        shared="= ANY(shared)",
        precedence="last_precedence",
        now="now_at",
        after=", ".join(f"after_{name}" for name in Position._fields),
    )
    claim = sql.claim_columns("token", "date_part('epoch', {})")
    return f"""
        search_began := clock_timestamp();
        SELECT array_agg(e.id), json_agg(json_build_array({claim})), bool_or(e.rated),
            max(ARRAY[{sql.POSITION}])
        INTO chosen, claims, any_rated, last_claimed {claimable};
        search_seconds := date_part('epoch', clock_timestamp() - search_began);
        IF any_rated THEN {sql.charge("= ANY(chosen)", "now_s")}; END IF;
        IF chosen IS NOT NULL THEN
            UPDATE {sql.executions()} SET {sql.start("now_at", "token", "lease", "holder")} WHERE id = ANY(chosen);
        END IF;"""
