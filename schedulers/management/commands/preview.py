from argparse import ArgumentParser
from typing import Any

from schedulers.errors import NotFound
from schedulers.management import base
from schedulers.operations import preview, schedules
from schedulers.timing import zones


class Command(base.DataCommand):
    help = "Show a cron expression, or a scheduler's timing, in words and as its next firings."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("schedule", help="An expression in quotes, or a scheduler's id or name.")
        parser.add_argument("--timezone", help="The zone to read the expression in.")
        parser.add_argument("--after", help="Show firings after this time. The default is now.")
        parser.add_argument("--count", default=5, help="How many to show.")

    def handle(self, *args: Any, schedule: str, timezone: str | None, **options: Any) -> None:
        window = {name: options[name] for name in ("after", "count")}
        # What is plainly an expression needs no table, so it works before `setup`.
        if timezone or any(mark in schedule for mark in "*?@"):
            found = preview.of_expression({"schedule": schedule, "timezone": timezone, **window})
        else:
            try:
                found = preview.of_scheduler(schedules.get(schedule), window)
            except NotFound:
                if len(schedule.split()) < 5:
                    raise
                found = preview.of_expression({"schedule": schedule, **window})
        zone = zones.zone(found.timezone)
        rows = [(f"{at.astimezone(zone):%a}", at.astimezone(zone), at) for at in found.next]
        firings = base.table(["day", "local time", "utc"], rows, empty="It has no firings to come.")
        self.show(found, f"{found.description or 'It has no schedule or date'} ({found.timezone})\n{firings}")
