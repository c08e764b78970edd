from argparse import ArgumentParser
from typing import Any

from schedulers.management import base
from schedulers.models import Scheduler
from schedulers.operations import records, schedules
from schedulers.planning import status
from schedulers.process import clock


class Command(base.DataCommand):
    help = "Resume schedulers from their next slot. The slots that passed meanwhile do not run."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("schedulers", nargs="+", metavar="scheduler", help="An id or a name.")

    def handle(self, *args: Any, **options: Any) -> None:
        resumed = schedules.update_all(map(schedules.id_of, options["schedulers"]), schedules.RESUME, by=base.ACTOR)
        self.show(records.schedulers(resumed), "\n".join(map(_outcome, resumed)))


def _outcome(scheduler: Scheduler) -> str:
    said = f"{base.cell(scheduler)} is enabled"
    if (found := status.of(scheduler, clock.now())) in ("finished", "invalid"):
        return f"{said}, but will not run: it is {found}."
    return f"{said}, and runs next at {base.cell(scheduler.next_run_at)}." if scheduler.next_run_at else f"{said}."
