"""One service, while this supervisor holds it."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ValidationError

from schedulers import db
from schedulers.conf import Setting
from schedulers.errors import error_message
from schedulers.lifecycle.options import RetryPolicy
from schedulers.lifecycle.records import NO_EXECUTION, Claim
from schedulers.models import Scheduler, Service, Worker
from schedulers.operations import definitions
from schedulers.planning import params
from schedulers.process import clock
from schedulers.process.log import log, one_line
from schedulers.timing.errors import TimingError
from workers.runtime.log_buffer import LogBuffer
from workers.runtime.targets import kind_of
from workers.services.log import ServiceLog
from workers.services.process import ServiceProcess

# Once a service's process has run this long, its count of crashes is reset.
STEADY = Setting("ONBEAT_SERVICE_STEADY", 30.0)

CRASH_LOOP = 5
DELAYS = {"retry_delay": 1.0, "retry_backoff": 2.0, "retry_cap": 30.0, "retry_jitter": 0.0}
WRITTEN = (
    *("state", "started_at", "restart_at", "starts", "restarts"),
    *("crashes", "crash_loop_since", "last_exit", "last_exit_at"),
)

Launch = Callable[[Worker, Claim, LogBuffer, int], ServiceProcess]


class ManagedService:
    def __init__(self, service: Service, lease_id: int, launch: Launch) -> None:
        self.service = service
        self.lease_id = lease_id
        self.launch = launch
        self.log = ServiceLog(service.pk)
        self.process: ServiceProcess | None = None
        self._definition: object = None
        self._stored: dict[str, object] = {}
        if service.state != Service.State.STOPPED:
            self._say(f"Taken over from {service.supervisor}")
            if service.started_at:
                service.last_exit = f"Its supervisor {service.supervisor} stopped answering."
                service.last_exit_at = clock.now()
            service.state, service.started_at = Service.State.RESTARTING, None

    def follow(self, scheduler: Scheduler | None, restart_requests: int, now: datetime) -> None:
        """Bring the process in line with the scheduler, or stop it if there is none."""
        service = self.service
        definition = scheduler and (_definition_of(scheduler), restart_requests)
        if self.process and not self.process.is_alive():
            self._ended(self.process, scheduler, now)
        if definition != self._definition:
            if self._definition is not None:
                # An edit may fix the crash, so restart at once instead of backing off.
                service.crashes, service.restart_at = 0, None
            self._definition = definition
            if self.process:
                self.process.stop()
        if self.process and self.process.stopping:
            service.state = Service.State.STOPPING
        elif self.process:
            self._note_steadiness(now)
        elif scheduler is None:
            service.state, service.restart_at = Service.State.STOPPED, None
        elif now >= (service.restart_at or now):
            self._start(scheduler, now)

    def store(self, *, release: bool = False) -> bool:
        """Write the service's state. Returns whether this supervisor still held it. Safe to repeat."""
        state = {field: getattr(self.service, field) for field in WRITTEN} | ({"lease_id": None} if release else {})
        if state == self._stored and not self.log.buffer:
            return True
        with db.short_transaction():
            if not Service.objects.filter(pk=self.service.pk, lease_id=self.lease_id).update(**state):
                return False
            chunks = self.log.store()
        self.log.buffer.stored(chunks)
        self._stored = state
        return True

    def _start(self, scheduler: Scheduler, now: datetime) -> None:
        service, worker = self.service, scheduler.worker
        assert worker
        try:
            text = params.render(params.check_shape(scheduler.params or {}), scheduler, now)
        except (ValidationError, TimingError) as error:
            self._crashed(error_message(error), scheduler, now)
            return
        kind_of(worker).prepare(worker)
        service.starts += 1
        service.restarts += service.state == Service.State.RESTARTING
        service.state, service.started_at, service.restart_at = Service.State.RUNNING, now, None
        self._say(f"Started at {now.isoformat(timespec='seconds')}")
        claim = Claim(
            id=NO_EXECUTION,
            scheduler_id=scheduler.pk,
            kind="worker",
            target_id=worker.pk,
            attempt=service.starts,
            slot=now.timestamp(),
            params=text,
        )
        self.process = self.launch(worker, claim, self.log.buffer, self.lease_id)

    def _ended(self, process: ServiceProcess, scheduler: Scheduler | None, now: datetime) -> None:
        service = self.service
        self.process, service.started_at, service.state = None, None, Service.State.STOPPED
        if process.stopping or scheduler is None:
            self._say("Stopped")
        elif process.lapsed:
            service.state, service.last_exit, service.last_exit_at = Service.State.RESTARTING, process.reason, now
            self._say(process.reason)
        else:
            self._crashed(process.reason, scheduler, now)

    def _crashed(self, reason: str, scheduler: Scheduler, now: datetime) -> None:
        service = self.service
        service.crashes += 1
        own = {option: value for option in DELAYS if (value := getattr(scheduler, option)) is not None}
        delays: dict[str, Any] = DELAYS | {"retry_cap": max(DELAYS["retry_cap"], own.get("retry_delay", 0))} | own
        delay = RetryPolicy(**delays).delay(service.crashes)
        service.state, service.restart_at = Service.State.RESTARTING, now + timedelta(seconds=delay)
        service.last_exit, service.last_exit_at = db.storable(reason, 2000), now
        self._say(f"{reason.rstrip('.')}. Restarting in {delay:.3g} s", log.warning)
        if service.crashes >= CRASH_LOOP and service.crash_loop_since is None:
            service.crash_loop_since = now
            self._say(f"CRASH LOOP: it has ended {service.crashes} times in a row", log.error)

    def _note_steadiness(self, now: datetime) -> None:
        service = self.service
        if service.started_at and (now - service.started_at).total_seconds() >= STEADY():
            if service.crash_loop_since:
                self._say("The crash loop is over")
            service.crashes, service.crash_loop_since = 0, None

    def _say(self, text: str, level: Callable[..., None] = log.info) -> None:
        self.log.note(one_line(text))
        level("[scheduler_id=%s] Service: %s", self.service.pk, one_line(text))


def _definition_of(scheduler: Scheduler) -> str:
    """All that the service's process is started from. As text, because the order of params matters."""
    assert scheduler.worker
    return repr((definitions.values_of(scheduler.worker) | {"name": ""}, scheduler.params, scheduler.steps))
