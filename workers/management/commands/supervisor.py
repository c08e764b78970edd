import os
import signal
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from schedulers import db
from schedulers.management import base
from schedulers.models.process import EVERY_QUEUE
from schedulers.process import clock
from schedulers.process.loops import LoopThread
from workers.alerts import wiring
from workers.services.supervisor import Supervisor


class Command(base.Command):
    help = "Keep always-on schedulers running. SIGTERM or Ctrl-C stops them in good order; a second one kills them."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--queues", default=EVERY_QUEUE, help="Comma-separated queues to serve; all by default.")

    def handle(self, *args: Any, queues: str, **options: Any) -> None:
        served = [name.strip() for name in queues.split(",") if name.strip()]
        if not served:
            raise CommandError("A supervisor needs at least one queue.")
        interrupts = []
        woken, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: interrupts.append(number))

        supervisor = Supervisor(served)
        with db.tolerating_outage():
            supervisor.lease.tick(clock.now())
        db.reconnect()
        threads = [LoopThread(supervisor.lease), LoopThread(supervisor)]
        for thread in threads:
            thread.start()
        wiring.start_lookout()
        os.read(woken, 1)
        wiring.stop_lookout()

        supervisor.stop_services(hurried=lambda: len(interrupts) > 1)
        for thread in threads:
            thread.stop()
        for thread in threads:
            thread.join(2)
        with db.tolerating_outage():
            supervisor.lease.leave()
