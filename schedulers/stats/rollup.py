"""Writing the stats. Every write raises `RollupMark.version`, so if two writers race, one starts again."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import F, Max, Q

from schedulers import db
from schedulers.db import bulk
from schedulers.models import RollupMark, SchedulerExecution, Stat
from schedulers.stats import reading, sums
from schedulers.stats.sums import Scope, Sums

# Large, because a batch of any size may touch the stats of every scheduler.
BATCH = 1_000_000
KEYS_AT_ONCE = 5000
# A cancellation or a skip is committed within this long of the time that it records.
SETTLING = timedelta(seconds=15)

HISTOGRAMS = (Scope.DURATION, Scope.LATENESS)

executions = SchedulerExecution.objects


class Row(NamedTuple):
    #: None for a stat that is new.
    pk: int | None
    scope: str
    key: int
    sums: Sums


def counted() -> Q:
    """The executions that may be deleted without changing the stats."""
    return reading.mark().counted


def roll(now: datetime) -> bool:
    """Move a batch of the tail into the stats. Returns whether more is waiting."""
    old = reading.mark()
    if not executions.filter(old.tail).exists():
        return False
    newer = executions.filter(pk__gt=old.last_id)
    batch_end = newer.order_by("pk").values_list("pk", flat=True)[BATCH - 1 : BATCH].first()
    settled = max(filter(None, [now - SETTLING, old.finished_before]))
    new = RollupMark(
        last_id=batch_end or newer.aggregate(last=Max("pk"))["last"] or old.last_id,
        finished_before=settled,
        stragglers=list(executions.filter(phase="running", started_at__lt=settled).values_list("pk", flat=True)),
    )
    # The reading is done before the transaction, which on SQLite holds up every other writer.
    batch = executions.filter(old.tail, new.counted)
    found = sums.by_scope(batch, [Scope.SCHEDULER]) | sums.by_scope(batch, [Scope.PERIOD, *HISTOGRAMS])
    rows = [row for scope, changes in found.items() for row in _merged(scope, changes)]
    RollupMark.objects.get_or_create(pk=1)
    with db.short_transaction():
        moved = RollupMark.objects.filter(pk=1, version=old.version).update(
            version=F("version") + 1, last_id=new.last_id, finished_before=settled, stragglers=new.stragglers
        )
        if moved:
            _store(rows)
    return batch_end is not None or not moved


def catch_up(now: datetime) -> None:
    while roll(now):
        pass


def take_back(ids: Sequence[int]) -> None:
    """Call it in the transaction that retries failed executions, before they change.

    The stats stop counting them as failed, as the history does. Prometheus's counters, which never fall, keep them.
    """
    if not ids:
        return
    RollupMark.objects.get_or_create(pk=1)
    RollupMark.objects.update(version=F("version") + 1, revivals=F("revivals") + 1)
    mark = reading.mark()
    for batch in db.batches(ids, KEYS_AT_ONCE):
        failed = executions.filter(pk__in=batch)
        for scope in HISTOGRAMS:
            _store(_merged(scope, sums.by_key(failed.filter(mark.tail), scope)))
        _store(_merged(Scope.RETRIED, sums.by_key(failed, Scope.SCHEDULER)))
        for scope in (Scope.SCHEDULER, Scope.PERIOD):
            # Add the failures that are still in the tail, and then subtract them all. The counts fall, and the time of
            # the last failure stays on record.
            changes = sums.by_key(failed.filter(mark.tail), scope)
            for key, part in sums.by_key(failed, scope).items():
                changes[key] = changes.get(key, Sums()).plus(part.negated())
            _store(_merged(scope, changes))


def _merged(scope: str, changes: Mapping[int, Sums]) -> list[Row]:
    """The stats with the changes added."""
    rows, keys = [], sorted(changes)
    for some in db.batches(keys, KEYS_AT_ONCE):
        found = Stat.objects.filter(scope=scope, key__in=db.numbers(some))
        stored = {key: (pk, Sums(*values)) for pk, key, *values in found.values_list("pk", "key", *Sums._fields)}
        for key in some:
            pk, before = stored.get(key, (None, Sums()))
            rows.append(Row(pk, scope, key, before.plus(changes[key])))
    return rows


def _store(rows: list[Row]) -> None:
    for chunk in db.batches(rows, KEYS_AT_ONCE):
        some = [
            ({"id": row.pk} if row.pk else {"scope": row.scope, "key": row.key})
            | row.sums._asdict()
            | {"failing": row.sums.failing, "losing": row.sums.losing}
            for row in chunk
        ]
        bulk.update_rows(Stat, [row for row in some if "id" in row])
        bulk.insert_rows(Stat, [row for row in some if "id" not in row])
