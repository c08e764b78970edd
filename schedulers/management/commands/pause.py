from argparse import ArgumentParser
from typing import Any

from schedulers.management import base
from schedulers.operations import records, schedules


class Command(base.DataCommand):
    help = "Stop schedulers from making new runs. Runs already made go on."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("schedulers", nargs="+", metavar="scheduler", help="An id or a name.")
        parser.add_argument("--until", metavar="TIME", help="Resume by itself at this time.")

    def handle(self, *args: Any, until: str | None, **options: Any) -> None:
        values = {"paused_until": until} if until else {"status": False}
        paused = schedules.update_all(map(schedules.id_of, options["schedulers"]), values, by=base.ACTOR)
        ends = [f" until {base.cell(s.paused_until)}" if until and s.status else "" for s in paused]
        lines = [f"{base.cell(scheduler)} is paused{end}." for scheduler, end in zip(paused, ends, strict=True)]
        self.show(records.schedulers(paused), "\n".join(lines))
