import time
from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from schedulers import db
from schedulers.errors import NotFound
from schedulers.lifecycle import waiting
from schedulers.management import arguments, base, following
from schedulers.models import SchedulerExecution
from schedulers.operations import history, log_search, records, runs, search, selection, services
from schedulers.process.log import one_line

NO_LINES = "No line holds that text."


class Command(base.DataCommand):
    help = "Print the output of an execution, or of an always-on scheduler, or search a scheduler's logs."

    def add_arguments(self, parser: ArgumentParser) -> None:
        arguments.add_execution(parser, "its newest execution that has started")
        parser.add_argument("--step", metavar="NAME", help="Only this step's output.")
        parser.add_argument("-f", "--follow", action="store_true", help="Go on to the end; exit with the outcome.")
        parser.add_argument("--search", metavar="TEXT", help="Only the lines with this text, from all of its runs.")
        arguments.add_search(parser)

    def handle(self, *args: Any, follow: bool, step: str | None, **options: Any) -> None:
        scheduler_id = arguments.named_scheduler(options["execution"], options["scheduler"])
        if options["search"] is not None:
            if follow or step:
                raise CommandError("--search cannot be combined with --follow or --step.")
            self.search(scheduler_id, options)
            return
        if options["since"] or options["until"] or options["cursor"]:
            raise CommandError("--since, --until and --cursor need --search.")
        if scheduler_id and is_service(scheduler_id):
            self.service(scheduler_id, follow)
            return
        execution = newest(scheduler_id, follow) if scheduler_id else runs.get(options["execution"])
        if not follow:
            self.write(history.log_text(execution, step))
            return
        seen = 0
        for latest in following.until_finished(execution, None):
            with db.tolerating_outage():
                for chunk, text in history.log_pieces(latest, seen):
                    seen = max(seen, chunk.pk)
                    if step in (None, chunk.step):
                        self.write(text)
        following.require_success(latest)

    def search(self, scheduler_id: int | None, options: dict[str, Any]) -> None:
        if scheduler_id and not is_service(scheduler_id):
            wanted = arguments.query(options, scheduler_id=scheduler_id, log=options["search"])
            found = search.find(wanted, options["limit"])
            rows = [(run.pk, run.scheduled_for, line) for run in found.rows for line in found.lines[run.pk]]
            table = "\n".join(f"{pk}  {base.cell(slot)}  {one_line(line, 1000)}" for pk, slot, line in rows)
            self.show(found.as_records(), table or ("" if found.cursor else NO_LINES))
            if found.cursor:
                self.note(arguments.going_on(found))
            return
        if options["since"] or options["until"] or options["cursor"]:
            raise CommandError("--since, --until and --cursor choose among runs, and this is a single log.")
        log = services.log(scheduler_id)[0] if scheduler_id else history.log_text(runs.get(options["execution"]))
        lines = list(log_search.lines_with(options["search"], log))
        self.show(lines, "\n".join(one_line(line, 1000) for line in lines) or NO_LINES)

    def service(self, scheduler_id: int, follow: bool) -> None:
        text, seen = services.log(scheduler_id)
        self.write(text)
        while follow:
            time.sleep(waiting.LONGEST_PAUSE)
            with db.tolerating_outage():
                text, seen = services.log(scheduler_id, seen)
                if text:
                    self.write(text)

    def write(self, text: str) -> None:
        self.stdout.write(records.as_json({"text": text}) + "\n" if self.as_json else text, ending="")
        self.stdout.flush()


def is_service(scheduler_id: int) -> bool:
    return services.listing().filter(pk=scheduler_id).exists()


def newest(scheduler_id: int, follow: bool) -> SchedulerExecution:
    """A skipped slot, or a run that waits its turn, would hide the output that is wanted."""
    rows = selection.newest(selection.executions(selection.ExecutionFilter(scheduler_id=scheduler_id)))
    coming = rows.filter(phase="running").first() or rows.filter(phase__isnull=False).first() if follow else None
    if found := coming or rows.filter(attempt__gt=0).first():
        return found
    raise NotFound(f"Scheduler {scheduler_id} has not run yet.")
