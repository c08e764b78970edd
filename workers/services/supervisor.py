"""The supervisor's loop, and the lease under which it holds services."""

import time
from collections.abc import Callable, Sequence
from datetime import datetime

from django.db.models import Q

from schedulers import db
from schedulers.lifecycle import recovery
from schedulers.lifecycle.lease import Lease
from schedulers.lifecycle.records import Claim
from schedulers.models import Process, Scheduler, Service, Worker
from schedulers.models.process import EVERY_QUEUE
from schedulers.operations import services
from schedulers.process.log import log
from schedulers.process.loops import Loop
from workers.runtime.log_buffer import LogBuffer
from workers.runtime.runners import ForkServer
from workers.services.managed import ManagedService
from workers.services.process import ServiceProcess

# How long a supervisor that is leaving waits for the database.
FAREWELL_SECONDS = 3.0


class Supervisor(Loop):
    def __init__(self, queues: Sequence[str] = (EVERY_QUEUE,)) -> None:
        self.queues = queues
        self.lease = Lease(Process.Role.SUPERVISOR, queues=queues)
        self.held: dict[int, ManagedService] = {}
        self.closing = False
        # Made for the first service, since most installations have none and a fork server takes memory.
        self._fork_server: ForkServer | None = None

    def tick(self, now: datetime) -> float | None:
        active = {s.pk: s for s in Scheduler.objects.filter(services.wanted(now)).select_related("worker")}
        wanted = {pk: s for pk, s in active.items() if not self.closing and {s.queue, EVERY_QUEUE} & set(self.queues)}
        rows = Service.objects.in_bulk()
        if free := self._free([pk for pk in rows.keys() | wanted.keys() if pk not in self.held], rows, now):
            self._clear_unwanted([rows[pk] for pk in free if pk not in active])
            for pk in free:
                if pk in wanted and (taken := self._take(pk, rows.get(pk))):
                    rows[pk] = taken
        for pk, managed in list(self.held.items()):
            try:
                self._tend(managed, rows.get(pk), wanted.get(pk), now)
            except db.TRANSIENT:
                raise
            except Exception:
                log.exception("[scheduler_id=%s] The service could not be tended", pk)
        changing = any(managed.service.state != Service.State.RUNNING for managed in self.held.values())
        return 0.25 if changing else None

    def _free(self, ids: list[int], rows: dict[int, Service], now: datetime) -> list[int]:
        """The ids of the services that no other live supervisor holds."""
        leases = {lease for pk in ids if pk in rows and (lease := rows[pk].lease_id) and lease != self.lease.id}
        alive = Process.objects.in_bulk(leases) if leases else {}
        if any(recovery.has_lapsed(process, now) for process in alive.values()):
            # Beat may be down too. The next tick sees which leases have ended.
            recovery.end_lapsed_leases(now, Process.Role.SUPERVISOR)
        return [pk for pk in ids if pk not in rows or rows[pk].lease_id not in alive]

    def _clear_unwanted(self, free: list[Service]) -> None:
        """A service that is switched off is in no crash loop, and one that is deleted leaves nothing behind."""
        if not free:
            return
        existing = set(Scheduler.objects.filter(pk__in=[service.pk for service in free]).values_list("pk", flat=True))
        for service in free:
            unchanged = Service.objects.filter(pk=service.pk, lease_id=service.lease_id)
            if service.pk not in existing:
                unchanged.delete()
            elif service.lease_id or service.crashes or service.crash_loop_since:
                idle = dict.fromkeys(["lease_id", "started_at", "restart_at", "crash_loop_since"])
                unchanged.update(**idle, state=Service.State.STOPPED, crashes=0)

    def _take(self, pk: int, seen: Service | None) -> Service | None:
        lease_id = self.lease.id
        if lease_id is None or not self.lease.valid:
            return None
        Service.objects.bulk_create([Service(pk=pk)], ignore_conflicts=True)
        with db.short_transaction():
            free = Q(lease_id=seen.lease_id) if seen and seen.lease_id else Q(lease_id__isnull=True)
            unchanged = Service.objects.filter(free, pk=pk)
            if (service := unchanged.select_for_update().first()) is None:
                return None
            unchanged.update(lease_id=lease_id, supervisor=self.lease.name)
        service.lease_id = lease_id
        self.held[pk] = ManagedService(service, lease_id, self.launch)
        return service

    def _tend(self, managed: ManagedService, row: Service | None, scheduler: Scheduler | None, now: datetime) -> None:
        if row is not None and row.lease_id == managed.lease_id == self.lease.id:
            if self.lease.valid:
                managed.follow(scheduler, row.restart_requests, now)
            done = scheduler is None and managed.process is None
            if managed.store(release=done) and not done:
                return
        # It has been released, or is no longer this supervisor's to run.
        if managed.process and managed.process.is_alive():
            managed.process.stop(0)
        else:
            del self.held[managed.service.pk]

    def launch(self, target: Worker, claim: Claim, output: LogBuffer, lease_id: int) -> ServiceProcess:
        lease = self.lease
        if self._fork_server is None:
            self._fork_server = ForkServer(lease)
            lease.on_renewal = self._fork_server.renewed
            self._fork_server.renewed(lease.renewed)
        process = ServiceProcess(self._fork_server, target, claim, output, lambda: lease.valid and lease.id == lease_id)
        process.start()
        return process

    def stop_services(self, hurried: Callable[[], bool]) -> None:
        """Returns once no process of any service is left. The loop, which goes on meanwhile, releases each."""
        self.closing = True
        while processes := [c for managed in list(self.held.values()) if (c := managed.process) and c.is_alive()]:
            for process in processes:
                process.stop(0 if hurried() else None)
            time.sleep(0.05)
        until = time.monotonic() + FAREWELL_SECONDS
        while self.held and time.monotonic() < until:
            time.sleep(0.05)
        if self._fork_server:
            self._fork_server.close()
