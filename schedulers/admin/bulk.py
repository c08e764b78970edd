"""Listing what a bulk action will change, when the user has not ticked each row."""

from typing import Generic, TypedDict

from django.db.models import Count, QuerySet
from django.http import HttpRequest

from schedulers import conf, db
from schedulers.errors import Conflict
from schedulers.models import SchedulerExecution
from schedulers.operations import deleted
from schedulers.resources import M

SHOWN = 50


class Confirmation(TypedDict, Generic[M]):
    """For confirm.html. Its form carries the rows' ids, so that no row which comes later is changed unseen."""

    count: int
    #: More rows match than one action may change.
    more: bool
    #: The newest of them.
    rows: list[M]
    #: For executions: each scheduler's name, with how many of them are its own.
    owners: list[tuple[str, int]]
    #: The form's hidden fields.
    carried: list[tuple[str, str]]


def listing(request: HttpRequest, rows: QuerySet[M]) -> Confirmation[M]:
    found = list(rows.order_by("pk").values_list("pk", flat=True)[: conf.MAX_LIST_ITEMS + 1])
    if not (ids := found[: conf.MAX_LIST_ITEMS]):
        raise Conflict(f"That would change none of these {rows.model._meta.verbose_name_plural}.")
    chosen = rows.model._default_manager.filter(pk__in=db.numbers(ids))
    return {
        "count": len(ids),
        "more": len(found) > len(ids),
        "rows": list(chosen.order_by("-pk")[:SHOWN]),
        "owners": _owners(ids) if rows.model is SchedulerExecution else [],
        # In one field, because Django refuses a form with over 1,000.
        "carried": [("action", request.POST["action"]), ("_selected_action", ",".join(map(str, ids)))],
    }


def _owners(ids: list[int]) -> list[tuple[str, int]]:
    executions = SchedulerExecution.objects.filter(pk__in=db.numbers(ids))
    counts = dict(executions.values_list("scheduler_id").annotate(count=Count("*")).order_by("-count"))
    names = deleted.names(counts)
    return [(names[pk], count) for pk, count in counts.items()]
