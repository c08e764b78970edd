"""Always-on services: how they stand, their logs, and restarting them."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, When

from schedulers import db
from schedulers.errors import Conflict, NotFound
from schedulers.models import Process, Scheduler, Service, ServiceLogChunk
from schedulers.models.audit import PYTHON, Actor
from schedulers.operations import audit, schedules
from schedulers.process import clock


@dataclass(frozen=True)
class Status:
    scheduler_id: int
    name: str
    #: A `Service.State`, or "waiting" while it should run and no live supervisor has it.
    state: str
    supervisor: str | None
    started_at: datetime | None
    #: Seconds since this copy started.
    uptime: float | None
    restarts: int
    restart_at: datetime | None
    crash_loop_since: datetime | None
    last_exit: str | None
    last_exit_at: datetime | None


def wanted(now: datetime) -> Q:
    """The schedulers that should have a copy running."""
    runnable = Q(stay_alive=True, status=True, stage=Scheduler.Stage.PRODUCTION, problem="", worker__isnull=False)
    return runnable & ~Q(start_at__gt=now) & ~Q(paused_until__gt=now) & ~Q(end_at__lte=now)


def listing() -> QuerySet[Scheduler]:
    """The always-on schedulers, with all that `status` needs."""
    now = clock.now()
    lease = Process.objects.filter(pk=OuterRef("service__lease_id"), expires_at__gte=now)
    rows = Scheduler.objects.filter(stay_alive=True).select_related("service")
    return rows.annotate(held=Exists(lease), wanted=Case(When(wanted(now), then=True), default=False))


def status(scheduler: Scheduler) -> Status:
    """For a row of `listing()`."""
    service = getattr(scheduler, "service", None) or Service()
    held = bool(getattr(scheduler, "held", False))
    started_at = service.started_at if held else None
    return Status(
        scheduler_id=scheduler.pk,
        name=str(scheduler),
        state=service.state if held else "waiting" if getattr(scheduler, "wanted", False) else "stopped",
        supervisor=service.supervisor if held else None,
        started_at=started_at,
        uptime=max(0.0, (clock.now() - started_at).total_seconds()) if started_at else None,
        restarts=service.restarts,
        restart_at=service.restart_at if held else None,
        crash_loop_since=service.crash_loop_since,
        last_exit=service.last_exit or None,
        last_exit_at=service.last_exit_at,
    )


def get(reference: schedules.Reference) -> Status:
    scheduler = schedules.get(reference)
    if (found := listing().filter(pk=scheduler.pk).first()) is None:
        raise NotFound(f"{scheduler} is not an always-on scheduler.")
    return status(found)


def log(reference: schedules.Reference, after: int = 0) -> tuple[str, int]:
    """What is kept of the output from the byte `after` on, and the `after` with which to ask for more."""
    stored = ServiceLogChunk.objects.filter(service_id=get(reference).scheduler_id)
    first = stored.filter(position__lte=after).order_by("-position").values_list("position", flat=True).first()
    parts = []
    for position, data in stored.filter(position__gte=first or 0).order_by("position").values_list("position", "data"):
        if position > after:
            parts.append(f"\n--- {position - after:,} bytes dropped ---\n".encode())
        parts.append(bytes(data)[max(0, after - position) :])
        after = max(after, position + len(data))
    return b"".join(parts).decode(errors="replace"), after


def restart(reference: schedules.Reference, *, by: Actor = PYTHON) -> Status:
    """Have its supervisor stop the copy, if one runs, and start another at once."""
    service = get(reference)
    if service.supervisor is None:
        cause = "no supervisor has it" if service.state == "waiting" else "it is not enabled"
        raise Conflict(f"{service.name} cannot be restarted: {cause}.")
    with db.short_transaction():
        Service.objects.filter(pk=service.scheduler_id).update(restart_requests=F("restart_requests") + 1)
        audit.record(by, "restart", "scheduler", [audit.Change(service.scheduler_id)])
    return service
