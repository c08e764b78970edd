"""A dry run does all that the real one would and rolls back, so it meets every error that the real one would."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, transaction
from django.db.models import ForeignKey, Min, Model

from schedulers import db, models, resources
from schedulers.db import shadows
from schedulers.models.execution import DEAD_LETTER, UNFINISHED

#: The tables that grow with use. A dry run copies neither their rows nor those that refer to them, but for a few runs.
HISTORY = (
    models.SchedulerExecution,
    models.AuditEntry,
    models.Event,
    models.Reception,
    models.Stat,
    models.Submission,
    models.WatchedFile,
)
#: The runs of one-time schedulers, which tell one that has fired from one that somebody paused.
FIRED = """scheduler_id IN (SELECT id FROM main."Scheduler" WHERE NOT status AND date_time IS NOT NULL)
    AND execution_key GLOB 'date-*'"""


def take_no_lock() -> bool:
    return connection.vendor == "sqlite" and not connection.in_atomic_block


@contextmanager
def rolled_back() -> Iterator[None]:
    """One transaction. On SQLite it writes to copies of the tables, so that it holds up no other process."""
    if take_no_lock():
        with shadows.shadowed(only=_history_to_copy):
            yield
    else:
        with transaction.atomic():
            yield
            transaction.set_rollback(True)


def _history_to_copy() -> dict[str, str]:
    only = {model._meta.db_table: "FALSE" for model in resources.own_models() if _is_history(model)}
    # No run has the id 0. It is there because an empty list would make SQLite read the whole table.
    ids = db.listed([0, *_runs_naming_queues()])
    only[models.SchedulerExecution._meta.db_table] = f"({FIRED}) OR id IN ({ids})"
    return only


def _runs_naming_queues() -> list[int]:
    """The id of a run for each queue, since a queue exists for as long as such a run names it."""
    by_queue = (models.SchedulerExecution.objects.filter(kept).values("queue") for kept in (UNFINISHED, DEAD_LETTER))
    return [row["first"] for rows in by_queue for row in rows.annotate(first=Min("pk"))]


def _is_history(model: type[Model]) -> bool:
    keys = [field for field in model._meta.concrete_fields if isinstance(field, ForeignKey)]
    referred = {key.related_model for key in keys} - {model}
    return model in HISTORY or any(_is_history(other) for other in referred if other._meta.app_label in resources.APPS)
