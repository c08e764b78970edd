"""Moving waiting executions towards `ready`: their time, their scheduler's turn, then room under their limit.

Whoever adds a waiter or ends a holder admits after its own commit, so one of the two always sees the other. Beat
admits again every few seconds, for a process that died in between.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery

from schedulers import database, doorbell
from schedulers.models import ConcurrencyLimit, PausedQueue, Scheduler, SchedulerExecution

BATCH = 1000
HOLDING_TURN = ["limit", "ready", "running", "backoff"]
HOLDING_ROOM = ["ready", "running"]

executions = SchedulerExecution.objects


def first_phase(needs_turn: bool, limit_id: int | None) -> str:
    return "turn" if needs_turn else "limit" if limit_id else "ready"


def busy(scheduler_ids: Collection[int]) -> set[int]:
    """Those of the schedulers that have a run which is due and unfinished."""
    if not scheduler_ids:
        return set()
    rows = database.query(
        f"SELECT DISTINCT scheduler_id FROM {database.table(SchedulerExecution)}"
        f" WHERE scheduler_id IN ({database.listed(list(scheduler_ids))}) AND phase IS NOT NULL AND phase <> 'later'"
    )
    return {row[0] for row in rows}


def release_due(now: datetime) -> None:
    """Let runs and retries whose time has come move on."""
    for phase in ("backoff", "later"):
        due = executions.filter(phase=phase, due_at__lte=now).order_by("due_at")
        while True:
            with database.short_transaction():
                moved = _advance(due.select_for_update(skip_locked=True)[:BATCH], has_turn=phase == "backoff")
            if moved < BATCH:
                break


def admit_after_commit(schedulers: Collection[int] = (), limits: Collection[int] = ()) -> None:
    if schedulers:
        database.after_commit(lambda: pass_turns(schedulers))
    if limits:
        database.after_commit(lambda: fill_limits(limits))


def admit_all() -> None:
    pass_turns(list(executions.filter(phase="turn").values_list("scheduler_id", flat=True).distinct()))
    fill_limits(list(ConcurrencyLimit.objects.values_list("pk", flat=True)))


def pass_turns(scheduler_ids: Collection[int]) -> None:
    """Give each scheduler's turn to its oldest waiting run, or tell the run that has it that it is awaited."""
    ordered = sorted(scheduler_ids)
    for start in range(0, len(ordered), BATCH):
        with database.short_transaction():
            _pass_turns(ordered[start : start + BATCH])


def _pass_turns(scheduler_ids: list[int]) -> None:
    schedulers = Scheduler.objects.filter(pk__in=scheduler_ids)
    locked = set(schedulers.order_by("pk").select_for_update(no_key=database.has_no_key_locks()).values_list("pk"))
    if deleted := [pk for pk in scheduler_ids if (pk,) not in locked]:
        # Nothing is left to take turns on; the Celery worker that claims these cancels them.
        _advance(executions.filter(scheduler_id__in=deleted, phase="turn").select_for_update(), has_turn=True)

    # The lock on a holder orders this with its finish: either the finish sees `awaited`, or this sees no holder.
    holding = executions.filter(scheduler_id__in=scheduler_ids, phase__in=HOLDING_TURN).order_by("pk")
    holders = list(holding.select_for_update().values_list("pk", "scheduler_id", "awaited"))
    if unaware := [pk for pk, _, awaited in holders if not awaited]:
        executions.filter(pk__in=unaware).update(awaited=True)

    if free := set(scheduler_ids) - {scheduler_id for _, scheduler_id, _ in holders}:
        line = executions.filter(scheduler_id=OuterRef("pk"), phase="turn").order_by("due_at", "pk").values("pk")
        heads = Scheduler.objects.filter(pk__in=free).values_list(Subquery(line[:1]), Subquery(line[1:2]))
        followed = {first: second is not None for first, second in heads if first}
        _advance(executions.filter(pk__in=followed, phase="turn").select_for_update(), has_turn=True)
        if awaited := [pk for pk, has_follower in followed.items() if has_follower]:
            executions.filter(pk__in=awaited).update(awaited=True)


def fill_limits(limit_ids: Collection[int]) -> None:
    for limit_id in sorted(limit_ids):
        line = executions.filter(limit_id=limit_id, phase="limit").order_by("precedence", "due_at", "pk")
        line = line.exclude(queue__in=PausedQueue.objects.values("name"))
        if not line.exists():
            continue
        with database.short_transaction():
            limit = ConcurrencyLimit.objects.select_for_update().filter(pk=limit_id).first()
            taken = executions.filter(limit_id=limit_id, phase__in=HOLDING_ROOM).count()
            room = min(limit.size - taken, BATCH) if limit else BATCH
            if room > 0:
                _make_ready(list(line.select_for_update(skip_locked=True).values_list("pk", "queue")[:room]))


def give_up_room(queue: str) -> None:
    """A paused queue's runs go back in line, so that they keep no other queue's from a limit."""
    holding = executions.filter(phase="ready", queue=queue, limit_id__isnull=False)
    limit_ids = list(holding.values_list("limit_id", flat=True).distinct())
    holding.update(phase="limit")
    admit_after_commit(limits=[pk for pk in limit_ids if pk])


def waiting_queues() -> list[str]:
    """The queues, other than paused ones, in which a run is ready."""
    ready = executions.filter(phase="ready").exclude(queue__in=PausedQueue.objects.values("name"))
    return list(ready.values_list("queue", flat=True).distinct())


def _advance(locked: QuerySet[SchedulerExecution], *, has_turn: bool) -> int:
    rows = locked.values_list("pk", "queue", "scheduler_id", "exclusive", "limit_id", named=True)
    moves: dict[str, list[Any]] = defaultdict(list)
    for row in rows:
        moves[first_phase(row.exclusive and not has_turn, row.limit_id)].append(row)
    _make_ready([(row.pk, row.queue) for row in moves["ready"]])
    for phase in ("turn", "limit"):
        if moves[phase]:
            executions.filter(pk__in=[row.pk for row in moves[phase]]).update(phase=phase)
    admit_after_commit({row.scheduler_id for row in moves["turn"]}, {row.limit_id for row in moves["limit"]})
    return len(rows)


def _make_ready(rows: list[tuple[int, str]]) -> None:
    if rows:
        executions.filter(pk__in=[pk for pk, _ in rows]).update(phase="ready")
    for queue, count in Counter(queue for _, queue in rows).items():
        doorbell.ring(queue, count)
