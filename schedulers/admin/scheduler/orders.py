"""What the list of schedulers is sorted by. Each order is built from the rule that fills its column."""

from collections import defaultdict
from functools import partial

from django.db.models import Case, Expression, F, OuterRef, Q, Subquery, TextField, Value, When
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce

from schedulers import db, stats
from schedulers.admin.scheduler import summary
from schedulers.admin.sorting import Orders, alphabetical, first_of, scheduler_label
from schedulers.lifecycle.options import FlowOptions
from schedulers.models import Scheduler, SchedulerExecution, Trigger
from schedulers.models.execution import UNFINISHED
from schedulers.operations import selection
from schedulers.planning import status
from schedulers.process import clock

#: Past so many busy or always-on schedulers, the rest are placed as the State filter would place them.
MOST_BUSY = 1000
DEADLINES = Trigger.objects.filter(scheduler=OuterRef("pk"), scheduler__status=True, next_at__isnull=False)


def _state() -> Expression:
    """Sort by the State filter's rules, but busy and always-on schedulers by their badge, which says more."""
    now = clock.now()
    runs = SchedulerExecution.objects.filter(UNFINISHED, phase__in=["running", "suspended", "backoff"])
    ids = {*runs.values_list("scheduler_id", flat=True).distinct()[:MOST_BUSY]}
    ids |= {*Scheduler.objects.filter(stay_alive=True).values_list("pk", flat=True)[:MOST_BUSY]}
    busy = Scheduler.objects.filter(pk__in=db.numbers(ids)).defer("params", "planned_params")
    by_word = defaultdict(list)
    for pk, standing in summary.standings(list(busy), now).items():
        by_word[standing.badge.word].append(pk)

    def statuses(*names: status.Status) -> list[tuple[str, Q]]:
        return [(name, status.matching(name, now)) for name in names]

    return first_of(
        [
            *((word, Q(pk__in=db.numbers(pks))) for word, pks in by_word.items()),
            *statuses("invalid", "development", "paused"),
            ("failing", Q(pk__in=stats.in_trouble("failing", now).values("pk"))),
            *statuses("finished", "active"),
        ]
    )


def _in_force(option: str) -> Expression:
    """A flow option: the scheduler's own, or else its handler's."""
    unset, by_value = getattr(FlowOptions, option), defaultdict(list)
    for pk, value in selection.of_handlers(option).items():
        # Plain SQL can store anything as a worker's `defaults`.
        if type(value) is type(unset):
            by_value[value].append(pk)
    given = [When(Q((option, unset), worker_id__in=db.numbers(pks)), Value(value)) for value, pks in by_value.items()]
    return Case(*given, default=F(option))


def _last_outcome() -> Expression:
    """Left to choose, PostgreSQL may walk the primary key, and MariaDB sorts all of each scheduler's runs."""
    own = f"{db.table(Scheduler)}.id"
    newest = {
        "postgresql": f"WHERE e.scheduler_id BETWEEN {own} AND {own} ORDER BY e.scheduler_id DESC, e.id DESC",
        "mysql": f"FORCE INDEX (execution_history) WHERE e.scheduler_id = {own} ORDER BY e.id DESC",
        "sqlite": f"WHERE e.scheduler_id = {own} ORDER BY e.id DESC",
    }[db.vendor()]
    return RawSQL(f"SELECT e.state FROM {db.table(SchedulerExecution)} e {newest} LIMIT 1", [], TextField())


ORDERS: Orders = {
    "scheduler": scheduler_label(),
    "state": _state,
    "next run": Coalesce("next_run_at", Subquery(DEADLINES.order_by("next_at").values("next_at")[:1])),
    "app": alphabetical("app"),
    "queue": lambda: alphabetical(_in_force("queue")),
    "priority": partial(_in_force, "priority"),
    "recent runs": _last_outcome,
}
