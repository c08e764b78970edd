"""The schedulers that this process has lately run by name. Reading one costs more than making its run."""

from copy import copy
from functools import cache
from typing import NamedTuple

from schedulers import db
from schedulers.lifecycle.creation import Versions
from schedulers.models import Scheduler, Worker
from schedulers.operations import schedules

MOST_KEPT = 256


class Known(NamedTuple):
    #: With its worker. Threads share it, so it must not be changed.
    scheduler: Scheduler
    versions: Versions


known: dict[str, Known] = {}


def get(reference: str | int) -> Scheduler:
    """As `schedules.get`, with its worker. It is read again only if either row has changed."""
    name = str(reference)
    if name.isdecimal() or name != db.storable(name, 200) or not (found := db.query(_versions(db.vendor()), [name])):
        known.pop(name, None)
        return schedules.get(reference)
    if (kept := known.get(name)) is None or kept.versions != found[0]:
        if len(known) >= MOST_KEPT:
            known.clear()
        # The versions were read first, so a change in between costs only another read.
        kept = Known(schedules.get(name), Versions._make(found[0]))
        _ = kept.scheduler.worker
        known[name] = kept
    return copy(kept.scheduler)


@cache
def _versions(vendor: str) -> str:
    worker = f"SELECT {db.row_version(Worker, 'w')} FROM {db.table(Worker)} w WHERE w.id = s.worker_id"
    chosen = f"FROM {db.table(Scheduler)} s WHERE s.name = %s AND s.worker_id IS NOT NULL"
    columns = db.columns_of(Versions, scheduler_version=db.row_version(Scheduler, "s"), worker_version=f"({worker})")
    return f"SELECT {columns} {chosen}"
