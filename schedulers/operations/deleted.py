"""The names and zones of deleted schedulers, which their history is still shown with. The audit log has them."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from django.db.models import Q

from schedulers import db
from schedulers.db.json_lookups import MemberIs
from schedulers.models import AuditEntry, Scheduler, SchedulerExecution

NONE = "No scheduler"
MARK = " (deleted)"
DELETIONS = Q(subject_type="scheduler", action="delete")


def names(ids: Collection[int | None]) -> dict[int | None, str]:
    """Of the schedulers that some runs belong to, whether or not they still exist."""
    wanted = set(filter(None, ids))
    found = {row.pk: row for row in Scheduler.objects.filter(pk__in=db.numbers(wanted)).only("name", "description")}
    return {None: NONE} | {pk: str(row) for pk, row in (found | stand_ins(wanted - found.keys())).items()}


def by_id(pk: int) -> Scheduler:
    """The scheduler, or its stand-in."""
    return Scheduler.objects.filter(pk=pk).first() or stand_ins([pk])[pk]


def by_name(name: str) -> Scheduler | None:
    """The scheduler, or the stand-in of the last that was deleted under this name, with or without its `MARK`."""
    if found := Scheduler.objects.filter(name=name).first():
        return found
    entries = AuditEntry.objects.filter(DELETIONS, MemberIs("before", "name", name.removesuffix(MARK)))
    key = entries.order_by("-pk").values_list("subject_id", flat=True).first()
    return by_id(int(key)) if key else None


def stand_ins(ids: Collection[int]) -> dict[int, Scheduler]:
    """For each id, a scheduler that is only for showing. One that plain SQL deleted has left no name."""
    entries = AuditEntry.objects.filter(DELETIONS, subject_id__in=[*map(str, ids)])
    recorded: dict[str, Any] = dict(entries.values_list("subject_id", "before"))
    found = {}
    for pk in ids:
        was = recorded.get(str(pk)) or {}
        label = Scheduler(pk=pk, name=was.get("name"), description=was.get("description") or "")
        found[pk] = Scheduler(pk=pk, name=f"{label}{MARK}", timezone=was.get("timezone") or "")
    return found


def fill_in(executions: Sequence[SchedulerExecution]) -> None:
    """Give a stand-in to each whose scheduler is gone."""
    orphans = [(run, run.scheduler_id) for run in executions if run.scheduler_id and not _has_scheduler(run)]
    found = stand_ins({pk for _, pk in orphans})
    for execution, pk in orphans:
        execution.scheduler = found[pk]


def _has_scheduler(execution: SchedulerExecution) -> bool:
    # History outlives its scheduler, so the foreign key has no constraint, and may name a deleted row.
    with suppress(Scheduler.DoesNotExist):
        return execution.scheduler is not None
    return False
