from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from schedulers.errors import Conflict
from schedulers.management import arguments, base
from schedulers.operations import records, runs, selection
from schedulers.operations.param_edits import Edit
from schedulers.text import wording

COLUMNS = ("id", "scheduler_id", "finished_at", "retry_count", "failed_reason")
HEADINGS = ("id", "scheduler", "failed at", "retries", "reason")


class Command(base.DataCommand):
    help = "List, retry or dismiss the executions that failed for good."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", nargs="?", choices=["list", "retry", "dismiss"], default="list")
        parser.add_argument("ids", nargs="*", metavar="execution", help="The ids of those to retry or dismiss.")
        parser.add_argument("--scheduler", help="Only this scheduler's, by id or name.")
        parser.add_argument("--all", action="store_true", help="Retry or dismiss every one.")
        parser.add_argument("--params", metavar="JSON", help=f"For a retry. {arguments.PARAMS_HELP}")
        parser.add_argument("--replace-params", action="store_true", help="Retry with --params alone.")
        arguments.add_limit(parser)

    def handle(self, *args: Any, action: str, ids: list[str], scheduler: str | None, **options: Any) -> None:
        chosen = selection.dead_letters(selection.DeadLetterFilter(scheduler_id=arguments.scheduler_id(scheduler)))
        given = arguments.params(options["params"])
        params = Edit(given or {}) if options["replace_params"] else given
        if params is not None and action != "retry":
            raise CommandError("--params goes with `dead_letters retry`.")
        if action == "list":
            self.newest(chosen, options["limit"])
            return
        if bool(ids) == bool(scheduler or options["all"]):
            raise CommandError(f"Say which to {action}: either ids, or --scheduler or --all.")
        if ids:
            wanted = [runs.get(pk).pk for pk in ids]
            chosen = chosen.filter(pk__in=wanted)
            if others := set(wanted) - set(chosen.values_list("pk", flat=True)):
                raise Conflict(f"Execution {min(others)} is not a dead letter.")
        total = chosen.count()
        if action == "retry":
            count = runs.retry_many(chosen, params, by=base.ACTOR)
        else:
            count = runs.dismiss_many(chosen, by=base.ACTOR)
        if count < total:
            self.note(f"{total - count:,} were left: their schedulers are gone, or somebody else dealt with them.")
        done = "Retrying" if action == "retry" else "Dismissed"
        self.show({"count": count}, f"{done} {wording.counted(count, 'dead letter')}.")

    def newest(self, chosen: runs.Executions, limit: int) -> None:
        found = [records.dead_letter(row) for row in selection.newest(chosen)[:limit]]
        self.show(found, base.table(HEADINGS, ([row[name] for name in COLUMNS] for row in found), "No dead letters."))
        if len(found) == limit and (total := chosen.count()) > limit:
            self.note(f"These are the newest {limit:,} of {total:,}; --limit shows more.")
