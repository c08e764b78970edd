"""Making executions. The unique key makes a second one for the same slot or event a no-op."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from django.db import DEFAULT_DB_ALIAS

from schedulers import db
from schedulers.db import bulk
from schedulers.db.inserts import ConditionalInsert
from schedulers.lifecycle import admission
from schedulers.lifecycle.options import FLOW_COLUMNS, FlowLookup, FlowOptions, SchedulerRow
from schedulers.lifecycle.rows import New, Overrides, Routing
from schedulers.models import Scheduler, SchedulerExecution, Worker
from schedulers.models.columns import json_text
from schedulers.process import tracing
from schedulers.process.log import container_id, log, log_lines, one_line
from schedulers.timing import rates

Cause, SkipKind = SchedulerExecution.Cause, SchedulerExecution.SkipKind

#: What is read from a scheduler to make a run.
SCHEDULER_COLUMNS = (
    "id",
    "name",
    "description",
    "report_id",
    "worker_id",
    "reminder_id",
    "overlap",
    "missed",
    *FLOW_COLUMNS,
)
#: Runs with these causes stand for slots, and so follow `overlap` whatever else bounds the scheduler's runs.
SLOT_CAUSES = (Cause.CRON, Cause.DATE, Cause.CATCH_UP, Cause.BACKFILL)
#: Runs with these causes continue the caller's trace. Others may be made during an unrelated request, so they do not.
ASKED_CAUSES = (Cause.MANUAL, Cause.RERUN, Cause.BACKFILL)


class Skip(NamedTuple):
    kind: str
    why: str

    def __str__(self) -> str:
        return db.storable(f"{self.kind}: {self.why}", 2000)


class Parent(NamedTuple):
    id: int
    step_id: int
    #: The child waits in the phase `held` until its parent's step releases it.
    held: bool = False
    #: The id of the nearest ancestor run that has the child's own scheduler. The child must not wait for its turn.
    same_scheduler_id: int | None = None
    trace: tracing.Carrier | None = None


class Versions(NamedTuple):
    """The `db.row_version` of a scheduler and of its worker."""

    scheduler_version: str | bytes | None
    worker_version: str | bytes | None


ANY_VERSIONS = Versions(None, None)


@dataclass(slots=True)
class NewRun:
    scheduler: SchedulerRow
    key: str
    cause: str
    scheduled_for: datetime
    #: As JSON, with templates already filled in.
    params: str
    #: As JSON.
    inputs: str | None = None
    #: When it may start, if that is not `scheduled_for`.
    due_at: datetime | None = None
    #: If set, the run is recorded as skipped.
    skip: Skip | None = None
    slot_count: int = 1
    timezone: str | None = None
    overrides: Overrides | None = None
    #: Its place in line, if that is not its due time.
    place: int | None = None
    unique_hash: int | None = None
    parent: Parent | None = None


def create(runs: Sequence[NewRun], now: datetime, free: Collection[int] = ()) -> None:
    """Make runs. It takes no lock, so it may be part of anybody's transaction.

    `free` holds schedulers that the caller has locked and knows to have no run that is due. The first run of each takes
    its turn at once.
    """
    if runs:
        rows = rows_for(runs, now, free)
        bulk.insert_rows(SchedulerExecution, rows, skip_duplicates=True)
        announce(runs, rows)


def create_and_read(runs: Sequence[NewRun], now: datetime) -> list[SchedulerExecution]:
    """For runs of one scheduler. A key that was there already gives the earlier execution."""
    create(runs, now)
    made = by_key(runs)
    return [made[run.key] for run in runs]


def create_new(runs: Sequence[NewRun], now: datetime) -> list[SchedulerExecution]:
    """As `create_and_read`, for keys that cannot have been there already. So only the ids need be read."""
    rows = rows_for(runs, now)
    bulk.insert_rows(SchedulerExecution, rows)
    announce(runs, rows)
    ids: dict[str, int] = {}
    made = f"SELECT execution_key, id FROM {db.table(SchedulerExecution)} WHERE scheduler_id = %s AND execution_key IN"
    for keys in db.batches((run.key for run in runs), bulk.MAX_PARAMETERS - 1):
        ids.update(db.query(f"{made} ({', '.join(['%s'] * len(keys))})", [runs[0].scheduler.id, *keys]))
    return [_as_instance(row, ids[row["execution_key"]]) for row in rows]


def by_key(runs: Sequence[NewRun]) -> dict[str, SchedulerExecution]:
    stored = SchedulerExecution.objects.filter(scheduler_id=runs[0].scheduler.id) if runs else None
    keys = db.batches(run.key for run in runs)
    return {
        found.execution_key: found
        for some in keys
        if stored is not None
        for found in stored.filter(execution_key__in=some)
    }


def create_one(run: NewRun, now: datetime, only_if: Versions = ANY_VERSIONS) -> SchedulerExecution | None:
    """In one statement. It makes nothing if the key was there already, or if its scheduler or worker has changed."""
    [row] = rows_for([run], now)
    if not (pk := INSERT_ONE.run({**row, **only_if._asdict()})):
        return None
    announce([run], [row])
    return _as_instance(row, pk)


def _as_instance(row: New, pk: int) -> SchedulerExecution:
    values = _defaults() | as_read(row) | {"id": pk}
    return SchedulerExecution.from_db(DEFAULT_DB_ALIAS, [], list(values.values()))


def _is_unchanged() -> str:
    scheduler = f"SELECT {db.row_version(Scheduler, 's')} FROM {db.table(Scheduler)} s WHERE s.id = %(scheduler_id)s"
    worker = f"SELECT {db.row_version(Worker, 'w')} FROM {db.table(Worker)} w WHERE w.id = %(target_id)s"
    unchanged = f"({scheduler}) = %(scheduler_version)s AND ({worker}) = %(worker_version)s"
    return f"(%(scheduler_version)s IS NULL OR {unchanged})"


INSERT_ONE = ConditionalInsert(
    "run", SchedulerExecution, list(New.__annotations__), _is_unchanged, dict.fromkeys(Versions._fields, "text")
)


@cache
def _defaults() -> dict[str, object]:
    """In the order of the model's fields."""
    return {field.attname: field.get_default() for field in SchedulerExecution._meta.concrete_fields}


def as_read(row: Mapping[str, object]) -> dict[str, object]:
    """One of `rows_for`, with the values that a model has."""
    texts = ("params", "inputs", "overrides", "trace")
    return {**row, **{name: json.loads(text) for name in texts if isinstance(text := row.get(name), str)}}


def announce(runs: Sequence[NewRun], rows: Sequence[New]) -> None:
    admission.announce(rows)
    if log.isEnabledFor(logging.INFO):
        db.after_commit(lambda: log_lines(logging.INFO, map(_announcement, runs, rows)))


def rows_for(runs: Sequence[NewRun], now: datetime, free: Collection[int] = ()) -> list[New]:
    lookup = FlowLookup({id(run.scheduler): run.scheduler for run in runs}.values())
    container, free, trace = container_id(), set(free), _trace_of(runs[0]) if runs else None
    rows: list[New] = []
    for run in runs:
        options, parent, due_at = lookup.of(run.scheduler), run.parent, run.due_at or run.scheduled_for
        row = routing(run.scheduler, options, run.cause, run.params, run.overrides)
        if not run.skip and (problem := problem_with(options, row["key_value"])):
            run.skip = Skip(SkipKind.INVALID, problem)
        place = db.microseconds(due_at) if run.place is None else run.place
        if parent and parent.same_scheduler_id:
            row["key_hash"] = (
                db.digest(row["key_hash"], parent.same_scheduler_id) if row["exclusive"] else row["key_hash"]
            )
            place = admission.FRONT
        if run.skip:
            phase = None
        elif parent and parent.held:
            phase = "held"
        elif due_at > now:
            phase = "later"
        else:
            phase = admission.first_phase(row, has_turn=run.scheduler.id in free)
            free.discard(run.scheduler.id)
        expires = (run.overrides or {}).get("expires") or options.expires
        new: New = {
            **row,
            "scheduler_id": run.scheduler.id,
            "execution_key": run.key,
            "cause": run.cause,
            "params": run.params,
            "inputs": run.inputs,
            "scheduled_for": run.scheduled_for,
            "timezone": run.timezone,
            "due_at": due_at,
            "place": place,
            "expires_at": due_at + timedelta(seconds=expires) if expires and phase != "held" else None,
            "overrides": json_text(run.overrides) if run.overrides else None,
            "unique_hash": run.unique_hash,
            "parent_id": parent.id if parent else None,
            "parent_step_id": parent.step_id if parent else None,
            "executed_at": now,
            "container_id": container,
            "state": "pending" if phase else "skipped",
            "phase": phase,
            "finished_at": None if phase else now,
            "skip_kind": run.skip.kind if run.skip else None,
            "skip_reason": str(run.skip) if run.skip else None,
            "slot_count": run.slot_count,
            "trace": trace,
        }
        rows.append(new)
    return rows


def _trace_of(run: NewRun) -> str | None:
    """Runs that are made together have one request or one parent. A triggered run finds its trace in its causes."""
    trace = run.parent.trace if run.parent else tracing.current() if run.cause in ASKED_CAUSES else None
    return json_text(trace) if trace else None


def routing(
    scheduler: SchedulerRow, options: FlowOptions, cause: str, params: str, overrides: Overrides | None
) -> Routing:
    overrides = overrides or {}
    key_value = key_in(params, options)
    rate = rates.parse(options.rate) if options.rate else None
    return {
        "kind": "worker" if scheduler.worker_id else "report" if scheduler.report_id else "reminder",
        "target_id": scheduler.worker_id or scheduler.report_id or scheduler.reminder_id,
        "queue": overrides.get("queue", options.queue),
        "precedence": -overrides.get("priority", options.priority),
        "exclusive": scheduler.overlap != "allow" and (cause in SLOT_CAUSES or not options.replaces_turns),
        "key_value": key_value and db.storable(key_value, 200),
        "key_hash": 0 if key_value is None else db.digest(key_value),
        "concurrency": options.concurrency,
        "rate_count": rate.starts if rate else None,
        "rate_period": rate.period if rate else None,
        "limit_id": options.concurrency_limit_id,
    }


def problem_with(options: FlowOptions, key_value: str | None) -> str:
    """Why a run with this value for its key cannot be made, if so."""
    if options.key and key_value is None:
        return f"Its runs are grouped by the param {options.key!r}, so each needs a value for that."
    return options.problem


def key_in(params: str, options: FlowOptions) -> str | None:
    value = json.loads(params).get(options.key) if options.key else None
    return value if value is None or isinstance(value, str) else json.dumps(value, sort_keys=True)


def _announcement(run: NewRun, row: New) -> str:
    tag = f"[scheduler_id={run.scheduler.id}, key={run.key}]"
    if run.skip:
        return f"{tag} Skipped: {one_line(str(run.skip))}"
    label = one_line(run.scheduler.description or run.scheduler.name or "")
    return f"{tag} Claimed scheduler {run.scheduler.id}: {label}\n{tag} Published: {row['kind']} {row['target_id']}"
