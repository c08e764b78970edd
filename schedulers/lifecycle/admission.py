"""Moving waiting executions towards `ready`: their time, then room in their group, then room under their limit.

A group is the runs of one scheduler that have one key. Turns, `concurrency` and `rate` all decide the room in it.
Whoever adds a waiting run admits after its commit, and whoever ends a run admits as it does so. Beat goes round all the
lines again, for a process that died in between.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from django.db.models import QuerySet

from schedulers import db
from schedulers.db import bulk
from schedulers.lifecycle import exchange, rows
from schedulers.lifecycle.records import Group, Lines
from schedulers.models import PausedQueue, Process, RateCharge, Scheduler, SchedulerExecution, UnservedQueue
from schedulers.process import clock, doorbell

BATCH = 1000
# PostgreSQL has room for a few thousand locks, and admitting takes one for each scheduler.
GROUPS_AT_ONCE = 250
HOLDING_ROOM = ["ready", "running"]
#: A run in one of these phases is due, and has not finished.
DUE = ("turn", "limit", "ready", "running", "backoff", "suspended")
#: The `place` at the front of a line, for a run that continues earlier work, as on resuming.
FRONT = 0

executions = SchedulerExecution.objects


def first_phase(run: rows.Bounds, *, has_turn: bool = False) -> str:
    """Where a run that is due waits first."""
    bounded = run["key_value"] is not None or run["concurrency"] is not None or run["rate_count"] is not None
    return "turn" if bounded or (run["exclusive"] and not has_turn) else "limit" if run["limit_id"] else "ready"


def lines_of(runs: Iterable[rows.InLine]) -> Lines:
    """The lines in which these runs wait, or take up room."""
    lines = Lines()
    for run in runs:
        if first_phase(run) == "turn":
            lines.groups.add(Group(run["scheduler_id"], run["key_hash"]))
        if run["limit_id"]:
            lines.limits.add(run["limit_id"])
    return lines


def announce(runs: Collection[rows.InLine]) -> None:
    """For runs that have just been given their `phase`: ring for the ready ones, and admit the others."""
    ring(Counter(run["queue"] for run in runs if run["phase"] == "ready"))
    admit_after_commit(lines_of(run for run in runs if run["phase"] in ("turn", "limit")))


def ring(ready: Mapping[str, int]) -> None:
    for queue, count in ready.items():
        doorbell.ring(queue, count)


def enter(runs: Collection[rows.Run], *, has_turn: bool = False, **changes: object) -> None:
    """Put runs that are now due in line. The caller has locked them."""
    placed: list[rows.Run] = [{**run, "phase": first_phase(run, has_turn=has_turn)} for run in runs]
    moves = defaultdict(list)
    for run in placed:
        # A run that already held its scheduler's turn keeps it, by going to the front of the line.
        moves[run["phase"], has_turn and run["exclusive"] and run["phase"] == "turn"].append(run["id"])
    for (phase, to_front), ids in moves.items():
        place = {"place": FRONT} if to_front else {}
        bulk.update_all(SchedulerExecution, ids, {"phase": phase, **place, **changes})
    announce(placed)


def admit_after_commit(lines: Lines) -> None:
    if lines:
        db.after_commit(lambda: admit(lines))


def admit(lines: Lines) -> None:
    """Let runs move on from these lines, as far as there is room. A line that stays locked is left to beat."""
    fruitless = 0
    while lines and fruitless < 3:
        groups, again, moved = sorted(lines.groups), Lines(), False
        for some in list(db.batches(groups, GROUPS_AT_ONCE)) or [[]]:
            done = exchange.run((), Lines(set(some), lines.limits), None, clock.now())
            ring(done.ready)
            again.add(done.lines)
            moved |= bool(done.ready)
        lines, fruitless = again, 0 if moved else fruitless + 1
        if lines and not moved:
            time.sleep(0.005)


def admit_waiting(after: Group | None = None, most: int = 500) -> Group | None:
    """Admit from every limit's line, and from `most` groups'. Returns the group to go on after, if more are left."""
    groups: list[Group] = []
    # This query jumps from one group to the next in the index. DISTINCT would read every waiting run.
    first = f"""SELECT {db.columns_of(Group)} FROM {db.table(SchedulerExecution)} e WHERE phase = 'turn' AND {{}}
        ORDER BY scheduler_id, key_hash LIMIT 1"""
    while len(groups) < most:
        found = after and db.query(
            first.format(f"scheduler_id = {after.scheduler_id:d} AND key_hash > {after.key_hash:d}")
        )
        if not (found := found or db.query(first.format(f"scheduler_id > {after.scheduler_id if after else 0:d}"))):
            break
        groups.append(after := Group._make(found[0]))
    limits = db.distinct(SchedulerExecution, "limit_id", "limit_id IS NOT NULL AND phase = 'limit'")
    admit(Lines(set(groups), set(limits)))
    return after if len(groups) == most else None


def release_due(now: datetime) -> None:
    """Put a batch of the runs and of the retries whose time has come in line."""
    for phase in ("backoff", "later"):
        due = executions.filter(phase=phase, due_at__lte=now).order_by("due_at")
        with db.short_transaction():
            db.read_in_index_order()
            enter(rows.read(rows.Run, due.select_for_update(skip_locked=True)[:BATCH]), has_turn=phase == "backoff")


def release_charges(now: datetime) -> None:
    """A charge is one start that counts towards a rate. Those older than its period make room for other runs."""
    with db.short_transaction():
        ended = RateCharge.objects.filter(ends__lte=now.timestamp() + 1e-6).order_by("ends")
        charges = list(ended.select_for_update(skip_locked=True)[:BATCH])
        bulk.delete_rows(RateCharge, [charge.pk for charge in charges])
        groups = {Group(c.scheduler_id, c.key_hash or 0) for c in charges if c.scheduler_id}
        admit_after_commit(Lines(groups, {charge.limit_id for charge in charges if charge.limit_id}))


def busy(scheduler_ids: Collection[int]) -> set[int]:
    """Those of the schedulers that have a run which is due and unfinished."""
    if not scheduler_ids:
        return set()
    due = f"SELECT 1 FROM {db.table(SchedulerExecution)} e WHERE e.scheduler_id = s.id AND e.phase IN {DUE} LIMIT 1"
    these = f"SELECT s.id FROM {db.table(Scheduler)} s WHERE s.id IN ({db.listed(list(scheduler_ids))})"
    return {pk for (pk,) in db.query(f"{these} AND ({due}) IS NOT NULL")}


def locked_in_order(chosen: QuerySet[SchedulerExecution], *, skip_locked: bool = False) -> QuerySet[SchedulerExecution]:
    """Lock in order of id. The ids are read first, since sorting the query itself would scan the whole history."""
    if not (ids := list(chosen.order_by().values_list("pk", flat=True))):
        return chosen.none()
    return chosen.filter(pk__in=db.numbers(ids)).order_by("pk").select_for_update(skip_locked=skip_locked)


def give_up_room(queue: str) -> None:
    """The runs of a paused or unserved queue go back in line, so that they keep no other queue's from a limit."""
    holding = executions.filter(phase="ready", queue=queue, limit_id__isnull=False)
    with db.short_transaction():
        free = rows.read(rows.Run, locked_in_order(holding, skip_locked=True))
        bulk.update_all(SchedulerExecution, [run["id"] for run in free], {"phase": "limit"})
        admit_after_commit(Lines(limits={run["limit_id"] for run in free if run["limit_id"]}))


def set_idle_queues_aside(limit_ids: Collection[int], now: datetime) -> None:
    """Take these limits' room back from the queues whose runs cannot start. Note which queues are served again."""
    holding = executions.filter(limit_id__in=db.numbers(limit_ids), phase="ready")
    queues = set(holding.order_by().values_list("queue", flat=True).distinct())
    noted = set(UnservedQueue.objects.values_list("name", flat=True))
    if not (queues or noted):
        return
    live = Process.objects.filter(role=Process.Role.WORKER, expires_at__gte=now)
    workers = [worker for worker in live if worker.queues]
    # While no queue at all is served, as during a restart, no queue is kept waiting by another.
    unserved = {name for name in queues | noted if workers and not any(worker.serves(name) for worker in workers)}
    if served := noted - unserved:
        UnservedQueue.objects.filter(name__in=served).delete()
    bulk.insert_rows(UnservedQueue, [{"name": name} for name in unserved - noted], skip_duplicates=True)
    for name in queues & {*unserved, *PausedQueue.objects.values_list("name", flat=True)}:
        give_up_room(name)


def waiting_queues() -> list[str]:
    """The queues, other than paused ones, in which a run is ready."""
    names = db.distinct(SchedulerExecution, "queue", "phase = 'ready'")
    paused = set(PausedQueue.objects.values_list("name", flat=True)) if names else set()
    return [name for name in names if name not in paused]
