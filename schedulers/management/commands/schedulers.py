from argparse import ArgumentParser
from typing import Any, get_args

from schedulers.management import base
from schedulers.operations import records, schedules, selection
from schedulers.planning import status
from schedulers.text import parsing

HEADINGS = ("id", "name", "runs", "when", "zone", "next run", "state")


class Command(base.DataCommand):
    help = "List schedulers, or show one in full."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("scheduler", nargs="?", help="An id or a name.")
        parser.add_argument("--app")
        parser.add_argument("--queue")
        parser.add_argument("--search", metavar="TEXT", help="A part of the name or the description.")
        parser.add_argument("--state", choices=get_args(status.Status))
        parser.add_argument("--paused", dest="state", action="store_const", const="paused", help="--state paused.")
        parser.add_argument("--enabled", dest="status", action="store_const", const=True, help="Those switched on.")
        parser.add_argument("--invalid", action="store_const", const=True, help="Those that have a problem.")

    def handle(self, *args: Any, scheduler: str | None, **options: Any) -> None:
        if scheduler:
            [record] = records.schedulers([schedules.get(scheduler)])
            self.show(record, lambda: base.listing(record))
            return
        wanted = {name: options[name] for name in ("app", "queue", "search", "status", "state", "invalid")}
        rows = selection.schedulers(parsing.parse(selection.SchedulerFilter, wanted))
        found = records.schedulers(list(rows.order_by("pk")))
        self.show(found, lambda: base.table(HEADINGS, map(line, found), "No schedulers."))


def line(record: records.Record) -> list[object]:
    target = next(f"{kind} {record[f'{kind}_id']}" for kind in ("report", "worker", "reminder") if record[f"{kind}_id"])
    when = [
        record["schedule"],
        record["date_time"] and base.cell(record["date_time"]),
        record["triggers"] and "triggers",
        record["stay_alive"] and "always on",
    ]
    return [
        record["id"],
        record["name"] or str(record["description"])[:40],
        target,
        " and ".join(str(part) for part in when if part) or "by hand",
        record["timezone"],
        record["next_run_at"],
        f"invalid: {record['problem']}" if record["problem"] else record["state"],
    ]
