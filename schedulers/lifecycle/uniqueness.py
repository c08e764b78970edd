"""`unique` and `debounce`: while a run has not started, a request for the same work returns that run."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import cast

from schedulers import db
from schedulers.db import bulk
from schedulers.lifecycle import admission, creation
from schedulers.lifecycle.creation import NewRun
from schedulers.lifecycle.options import FlowOptions
from schedulers.lifecycle.rows import InLine
from schedulers.models import MergedRequest, SchedulerExecution
from schedulers.models.columns import json_text

#: However many requests come, a run is put off by at most this many times its debounce.
LONGEST_DEBOUNCE = 10
#: How the execution key of a request that has an idempotency key begins.
IDEMPOTENT = "key-"

Replacements = dict[SchedulerExecution, NewRun]

executions = SchedulerExecution.objects


def create(runs: Sequence[NewRun], options: FlowOptions, now: datetime) -> list[SchedulerExecution]:
    """Call it in a transaction. The runs that it returns stay locked in that, so none starts before it commits."""
    repeated = creation.by_key(runs) | _merged_before(runs)
    hashes = {run.key: _hash(run, options) for run in runs if run.key not in repeated}
    # Under debounce the last request's params count, and otherwise the first's.
    wanted = {hashes[run.key]: run for run in (runs if options.debounce else reversed(runs)) if run.key in hashes}
    found = _lock(list(wanted))
    # A run whose insert was a duplicate may start before it can be locked, which makes room for another try.
    while missing := sorted(wanted.keys() - found.keys()):
        for digest in missing:
            wanted[digest].unique_hash = digest
        creation.create([wanted[digest] for digest in missing], now)
        found |= _lock(missing)
        for key, twin in creation.by_key([wanted[digest] for digest in missing if digest not in found]).items():
            # Another request with the same idempotency key made it, and it has started.
            found[hashes[key]] = twin
    fresh = [run for run in runs if run.key in hashes]
    _replace(_put_off(found, wanted, options) if options.debounce else _brought_forward(found, fresh, hashes), now)
    merged = [
        {"scheduler_id": run.scheduler.id, "execution_key": run.key, "execution_id": into.pk}
        for run in fresh
        if run.key.startswith(IDEMPOTENT) and (into := found[hashes[run.key]]).execution_key != run.key
    ]
    bulk.insert_rows(MergedRequest, merged, skip_duplicates=True)
    return [repeated.get(run.key) or found[hashes[run.key]] for run in runs]


def lacking(options: FlowOptions, params: str) -> str:
    """Why a request cannot be compared with others, if so. Without this, all that lack the param would be one run."""
    names = [str(name) for name in options.unique] if isinstance(options.unique, list) else []
    missing = names and [name for name in names if name not in json.loads(params)]
    return f"Its runs are told apart by the param {missing[0]!r}, so each needs a value for that." if missing else ""


def _merged_before(runs: Sequence[NewRun]) -> dict[str, SchedulerExecution]:
    found: dict[str, SchedulerExecution] = {}
    for keys in db.batches(run.key for run in runs if run.key.startswith(IDEMPOTENT)):
        merged = MergedRequest.objects.filter(scheduler_id=runs[0].scheduler.id, execution_key__in=keys)
        found |= {request.execution_key: request.execution for request in merged.select_related("execution")}
    return found


def _hash(run: NewRun, options: FlowOptions) -> int:
    """Runs of different keys are never the same work."""
    params = json.loads(run.params)
    if isinstance(options.unique, list) and options.unique:
        params = {str(name): params.get(str(name)) for name in [*options.unique, *filter(None, [options.key])]}
    return db.digest(run.scheduler.id, params)


def _lock(hashes: Sequence[int]) -> dict[int, SchedulerExecution]:
    found: dict[int, SchedulerExecution] = {}
    for some in db.batches(sorted(hashes)):
        unstarted = executions.filter(unique_hash__in=some).order_by("unique_hash").select_for_update()
        found |= {run.unique_hash or 0: run for run in unstarted}
    return found


def _put_off(found: Mapping[int, SchedulerExecution], last: Mapping[int, NewRun], options: FlowOptions) -> Replacements:
    longest, later = timedelta(seconds=LONGEST_DEBOUNCE * (options.debounce or 0)), {}
    for digest, request in last.items():
        if (run := found[digest]).execution_key != request.key and run.unique_hash:
            request.due_at = max(run.due_at, min(request.due_at or run.due_at, run.executed_at + longest))
            later[run] = request
    return later


def _brought_forward(
    found: Mapping[int, SchedulerExecution], requests: Sequence[NewRun], hashes: Mapping[str, int]
) -> Replacements:
    """The runs that wait for a later time than their new request asks for, and so must be brought forward."""
    sooner = {}
    for request in requests:
        run = found[hashes[request.key]]
        if run.phase == "later" and request.due_at and request.due_at < run.due_at:
            request.params, run.due_at = json_text(run.params), request.due_at
            sooner[run] = request
    return sooner


def _replace(requests: Replacements, now: datetime) -> None:
    """Give each run all that its request would have been made with."""
    left, rows = (
        admission.lines_of(cast(InLine, vars(run)) for run in requests),
        creation.rows_for(list(requests.values()), now),
    )
    kept = ["execution_key", "executed_at", "container_id", "unique_hash"]
    if not any(row["trace"] for row in rows):
        kept.append("trace")
    changes = [{name: value for name, value in row.items() if name not in kept} for row in rows]
    bulk.update_rows(SchedulerExecution, [{"id": run.pk, **own} for run, own in zip(requests, changes, strict=True)])
    admission.announce(rows)
    admission.admit_after_commit(left)
    for run, own in zip(requests, changes, strict=True):
        vars(run).update(creation.as_read(own))
