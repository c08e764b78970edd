"""Runs that have not started follow their scheduler's queue, priority, key and limits."""

from collections.abc import Iterable, Mapping
from typing import Any

from django.db.models import TextField
from django.db.models.functions import Cast

from schedulers import db
from schedulers.db import bulk
from schedulers.lifecycle import admission, creation, rows
from schedulers.lifecycle.options import FlowLookup
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.models.execution import WAITING_PHASES

IN_LINE = ("turn", "limit", "ready")
TARGET = ("kind", "target_id")

executions = SchedulerExecution.objects


def present_routing(scheduler: Scheduler, ids: Iterable[int]) -> dict[int, rows.Routing]:
    """By id: the columns that these runs of the scheduler would be given if they were made now."""
    return _routings({scheduler.pk: scheduler}, dict.fromkeys(ids, scheduler.pk))


def _routings(schedulers: Mapping[int, Scheduler], owners: Mapping[int, int]) -> dict[int, rows.Routing]:
    """`owners` has the id of each run's scheduler."""
    flows, found = FlowLookup([schedulers[pk] for pk in set(owners.values())]), {}
    runs = executions.filter(pk__in=db.numbers(owners)).annotate(params_text=Cast("params", TextField()))
    for run in runs.values("id", "cause", "params_text", "overrides", "parent_id", "exclusive", "key_hash"):
        scheduler = schedulers[owners[run["id"]]]
        routed = creation.routing(scheduler, flows.of(scheduler), run["cause"], run["params_text"], run["overrides"])
        if run["parent_id"] and run["exclusive"] and routed["exclusive"]:
            # A child may have been put in a group by itself, so as not to wait for an ancestor's turn. Keep that.
            routed["key_hash"] = run["key_hash"]
        found[run["id"]] = routed
    return found


def reroute(*schedulers: Scheduler) -> None:
    """Update these schedulers' waiting runs, except locked ones. A run's target changes only in a retry by hand."""
    by_id, waiting = {s.pk: s for s in schedulers}, executions.filter(phase__in=WAITING_PHASES)
    owners: dict[int, Any] = dict(waiting.filter(scheduler_id__in=db.numbers(by_id)).values_list("pk", "scheduler_id"))
    for ids in db.batches(owners):
        with db.short_transaction():
            locked = waiting.filter(pk__in=db.numbers(ids)).select_for_update(skip_locked=True)
            before = rows.read(rows.Run, locked)
            routed = _routings(by_id, {run["id"]: owners[run["id"]] for run in before})
            changes = [{name: value for name, value in new.items() if name not in TARGET} for new in routed.values()]
            bulk.update_rows(SchedulerExecution, [{"id": pk, **new} for pk, new in zip(routed, changes, strict=True)])
            admission.enter(rows.read(rows.Run, locked.filter(pk__in=db.numbers(routed), phase__in=IN_LINE)))
            admission.admit_after_commit(admission.lines_of(before))
