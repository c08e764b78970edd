"""What needs somebody's attention."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Min, Model, OuterRef, Q, QuerySet, Subquery

from schedulers import db, resources
from schedulers.conf import Setting
from schedulers.lifecycle import stuck
from schedulers.models import PeriodicTaskState, Scheduler, SchedulerExecution, Service, Watcher, tolerance
from schedulers.models.execution import DEAD_LETTER, UNFINISHED
from schedulers.planning import isolation
from schedulers.process import clock
from schedulers.stats import losses, processes, reading, vitals
from schedulers.text import wording

LATE_AFTER = Setting("ONBEAT_LATE_AFTER", 60.0)

executions = SchedulerExecution.objects
Schedulers = QuerySet[Scheduler]


@dataclass(frozen=True)
class Item:
    """One example of a trouble. `name` is a scheduler's, a queue's or a definition's."""

    name: str
    detail: str
    since: datetime | None = None
    scheduler_id: int | None = None
    execution_id: int | None = None
    #: The model and the id of a definition, such as a watcher.
    definition: tuple[type[Model], int] | None = None


@dataclass(frozen=True)
class Trouble:
    #: database_locked, beat_silent, failing_chore, unserved_queue, paused_queue, crash_loop, failing_watcher,
    #: periodic_task, invalid_definition, dead_letters, or one of `KINDS`.
    code: str
    #: Such as "3 schedulers are failing".
    title: str
    remedy: str
    count: int
    items: list[Item] = field(default_factory=list)


def trouble(examples: int = 5) -> list[Trouble]:
    """Only the kinds that have something to report, the gravest first."""
    now = clock.now()
    found = [_locked(examples) or _beat(), _chores(examples), *_queues(examples)]
    found += [_crash_loops(examples), _watchers(examples), _periodic_tasks(examples), _definitions(examples)]
    for code, (describe, remedy) in KINDS.items():
        chosen = in_trouble(code, now)
        count = chosen.count()
        items = describe(chosen.order_by("pk"), examples, now)
        title = f"{wording.counted(count, 'scheduler is', 'schedulers are')} {code.replace('_', ' ')}"
        found.append(Trouble(code, title, remedy, count, items))
    dead = executions.filter(DEAD_LETTER).count()
    title = wording.counted(dead, "dead letter is", "dead letters are") + " waiting"
    found.append(Trouble("dead_letters", title, "Fix the cause and retry them, or dismiss them.", dead))
    return [entry for entry in found if entry.count]


def in_trouble(code: str, now: datetime | None = None) -> Schedulers:
    """`code` is one of `KINDS`. A paused scheduler is neither failing, losing slots nor invalid."""
    now = now or clock.now()
    if code == "failing":
        return Scheduler.objects.filter(pk__in=db.numbers(reading.failing()), status=True)
    if code == "losing_slots":
        return Scheduler.objects.filter(pk__in=db.numbers(losses.losing(now)))
    if code == "stuck":
        return Scheduler.objects.filter(pk__in=stuck.running_longer(None, now).values("scheduler_id"))
    if code == "late":
        unfired = Scheduler.objects.filter(next_run_at__lt=now - timedelta(seconds=LATE_AFTER())).values_list("pk")
        ids = unfired.union(_overdue(now).values_list("scheduler_id"))
        return Scheduler.objects.filter(pk__in=db.numbers(pk for (pk,) in ids if pk))
    return Scheduler.objects.filter(~Q(problem=""), status=True)


def _overdue(now: datetime) -> QuerySet[SchedulerExecution]:
    """Runs that are paced on purpose are not late: those of a backfill or a map, and those that have a rate."""
    phases = ["later", "backoff", "turn", "limit", "ready"]
    waiting = executions.filter(UNFINISHED, phase__in=phases, due_at__lt=now - timedelta(seconds=LATE_AFTER()))
    paced = Q(cause=SchedulerExecution.Cause.BACKFILL) | Q(phase="turn", rate_count__isnull=False)
    return waiting.filter(resumed_at=None).exclude(paced)


def _locked(examples: int) -> Trouble | None:
    if not vitals.database_is_locked():
        return None
    running = executions.filter(phase="running").select_related("scheduler").order_by("started_at")[:examples]
    items = [Item(str(run.scheduler), "It is running.", run.started_at, run.scheduler_id, run.pk) for run in running]
    remedy = "Nothing else can be stored until it ends. It may be a running job's, or that of a SQL prompt."
    return Trouble("database_locked", vitals.LOCKED.rstrip("."), remedy, 1, items)


def _beat() -> Trouble:
    remedy = "Nothing is scheduled until one does: start `onbeat beat`, or restart the one that hangs."
    items = [Item("beat", "Its last completed tick.", ticked)] if (ticked := vitals.last_tick()) else []
    return Trouble("beat_silent", "No beat is ticking", remedy, int(not vitals.beat_is_ticking()), items)


def _chores(examples: int) -> Trouble:
    failing = vitals.failing_chores()
    items = [Item(chore.name, chore.error, chore.since) for chore in failing[:examples]]
    title = f"{len(failing)} of onbeat's own chores {'keeps' if len(failing) == 1 else 'keep'} failing"
    return Trouble("failing_chore", title, "That process's log has the traceback.", len(failing), items)


def _queues(examples: int) -> Iterator[Trouble]:
    def described(code: str, found: list[processes.Queue], words: str, remedy: str) -> Trouble:
        waiting = ((queue, wording.counted(queue.waiting + queue.retrying, "run is", "runs are")) for queue in found)
        items = [Item(queue.name, f"{runs} waiting.", queue.waiting_since) for queue, runs in waiting]
        return Trouble(code, words, remedy, len(found), items[:examples])

    queues = processes.queues()
    unserved = [queue for queue in queues if queue.unserved]
    title = wording.counted(len(unserved), "queue has", "queues have") + " no Celery worker"
    yield described("unserved_queue", unserved, title, "Start one with `onbeat worker --queues NAME`.")
    paused = [queue for queue in queues if queue.paused and queue.waiting + queue.retrying]
    title = wording.counted(len(paused), "queue is", "queues are") + " paused"
    yield described("paused_queue", paused, title, "Resume it with `onbeat queues resume NAME`.")


def crash_loops() -> QuerySet[Service]:
    return Service.objects.filter(crash_loop_since__isnull=False, scheduler__status=True)


def _crash_loops(examples: int) -> Trouble:
    count = crash_loops().count()
    items = [
        Item(str(service.scheduler), service.last_exit, service.crash_loop_since, service.pk)
        for service in crash_loops().select_related("scheduler").order_by("pk")[:examples]
    ]
    title = wording.counted(count, "service is", "services are") + " in a crash loop"
    return Trouble("crash_loop", title, "Read its log and fix the cause; it recovers by itself.", count, items)


def _watchers(examples: int) -> Trouble:
    failing = Watcher.objects.filter(status=True).exclude(error="").order_by("pk")
    count = failing.count()
    items = [
        Item(str(found), found.error, found.failing_since, definition=(Watcher, found.pk))
        for found in failing[:examples]
    ]
    title = wording.counted(count, "watcher is", "watchers are") + " failing"
    return Trouble("failing_watcher", title, "Check its location and its credentials.", count, items)


def _definitions(examples: int) -> Trouble:
    items = [
        Item(f"{model._meta.verbose_name} {pk}", problem, definition=(model, pk))
        for model in resources.table()
        for pk, fields in tolerance.unusable(model, "TRUE").items()
        if (problem := isolation.described(fields))
    ]
    title = wording.counted(len(items), "definition holds", "definitions hold") + " a value that cannot be used"
    remedy = "Save it with a correct value. Until then, the column is read as its default."
    return Trouble("invalid_definition", title, remedy, len(items), items[:examples])


def _periodic_tasks(examples: int) -> Trouble:
    broken = PeriodicTaskState.objects.exclude(problem="").order_by("pk")
    count = broken.count()
    items = [Item(state.name, state.problem, state.problem_since) for state in broken[:examples]]
    title = wording.counted(count, "periodic task has", "periodic tasks have") + " a problem"
    return Trouble(
        "periodic_task", title, "Correct its row or its entry in `beat_schedule`, or disable it.", count, items
    )


def _failing(chosen: Schedulers, examples: int, now: datetime) -> list[Item]:
    failures = executions.filter(scheduler=OuterRef("pk"), failed_reason__isnull=False).order_by("-pk")
    schedulers = list(chosen.annotate(failure=Subquery(failures.values("pk")[:1]))[:examples])
    rows = executions.filter(pk__in=db.numbers(s.failure for s in schedulers if s.failure))
    details = {pk: (reason, at) for pk, reason, at in rows.values_list("pk", "failed_reason", "finished_at")}
    items = []
    for scheduler in schedulers:
        reason, at = details.get(scheduler.failure, ("Its last run failed, and is being retried.", None))
        items.append(Item(str(scheduler), str(reason), at, scheduler.pk, scheduler.failure))
    return items


def _losing(chosen: Schedulers, examples: int, now: datetime) -> list[Item]:
    names = {scheduler.pk: str(scheduler) for scheduler in chosen[:examples]}
    return [
        Item(names[lost.scheduler_id or 0], lost.skip_reason or "", lost.finished_at, lost.scheduler_id, lost.pk)
        for lost in losses.latest(Scheduler.objects.filter(pk__in=names)).order_by("scheduler_id")
    ]


def _stuck(chosen: Schedulers, examples: int, now: datetime) -> list[Item]:
    schedulers = {scheduler.pk: scheduler for scheduler in chosen[:examples]}
    runs = stuck.running_longer(None, now).filter(scheduler_id__in=db.numbers(schedulers))
    ordered = runs.order_by("-started_at").values_list("scheduler_id", "id", "started_at", "claimed_by", named=True)
    oldest = {run.scheduler_id: run for run in ordered}
    return [
        Item(str(schedulers[pk]), f"Still running on {run.claimed_by}.", run.started_at, pk, run.id)
        for pk, run in oldest.items()
    ]


def _late(chosen: Schedulers, examples: int, now: datetime) -> list[Item]:
    schedulers = list(chosen[:examples])
    runs = _overdue(now).filter(scheduler_id__in=db.numbers(s.pk for s in schedulers))
    waits = runs.values_list("scheduler_id", "phase", "queue").annotate(since=Min("due_at"), first=Min("pk"))
    oldest = {scheduler_id: rest for scheduler_id, *rest in waits.order_by("-since")}
    items = []
    for scheduler in schedulers:
        phase, queue, since, execution_id = oldest.get(scheduler.pk, (None, "", scheduler.next_run_at, None))
        is_beats = phase in (None, "later", "backoff")
        detail = "Waiting for beat" if is_beats else SchedulerExecution.describe_wait(phase, queue)
        items.append(Item(str(scheduler), f"{detail}.", since, scheduler.pk, execution_id))
    return items


def _invalid(chosen: Schedulers, examples: int, now: datetime) -> list[Item]:
    return [Item(str(scheduler), scheduler.problem, scheduler_id=scheduler.pk) for scheduler in chosen[:examples]]


KINDS: dict[str, tuple[Callable[[Schedulers, int, datetime], list[Item]], str]] = {
    "failing": (_failing, "Read the last run's log. A scheduler leaves this list when a run succeeds or it is paused."),
    "losing_slots": (_losing, "Ask `onbeat why`. A scheduler leaves this list when it next runs or is paused."),
    "stuck": (_stuck, "Cancel the run if it is deadlocked, or raise the scheduler's stuck_after."),
    "late": (_late, "Ask `onbeat why` what each one is waiting for."),
    "invalid": (_invalid, "Correct the field that is named."),
}
