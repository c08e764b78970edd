from argparse import SUPPRESS, ArgumentParser
from collections.abc import Iterator
from typing import Any

from schedulers.management import arguments, base
from schedulers.operations import history, records, runs, search, selection, trees
from schedulers.pipelines import waits
from schedulers.process.log import one_line

HEADINGS = ("id", "scheduler", "state", "cause", "scheduled for", "seconds", "retries", "reason")
ATTEMPT_HEADINGS = ("attempt", "ending", "by", "started", "finished", "reason")
STEP_HEADINGS = ("attempt", "name", "state", "started_at", "finished_at", "reason")


class Command(base.DataCommand):
    help = "List executions, newest first, or show one in full."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("scheduler", nargs="?", default=SUPPRESS, help="Only this scheduler's, by id or name.")
        parser.add_argument("--scheduler", help="The same.")
        parser.add_argument("--state", help=f"One or more of {', '.join(selection.STATES)}, comma-separated.")
        parser.add_argument("--error", metavar="TEXT", help="Text in the reason.")
        parser.add_argument(
            "--param", action="append", default=[], metavar="NAME=VALUE", help="A param's value. May be repeated."
        )
        parser.add_argument("--app")
        parser.add_argument("--queue")
        parser.add_argument("--parent", dest="parent_id", metavar="ID", help="Only this execution's children.")
        arguments.add_search(parser)
        parser.add_argument("--id", help="Show this execution, with its attempts, steps and children.")

    def run_from_argv(self, argv: list[str]) -> None:
        """`--param.NAME VALUE`, as the API spells it, is `--param NAME=VALUE`."""
        words, given = [], iter(argv)
        for word in given:
            if word.startswith(f"--{selection.PARAM}"):
                pair = word.removeprefix(f"--{selection.PARAM}")
                word = f"--param={pair}" if "=" in pair else f"--param={pair}={next(given, '')}"
            words.append(word)
        super().run_from_argv(words)

    def handle(self, *args: Any, id: str | None, **options: Any) -> None:
        if id:
            record = records.execution_in_full(run := runs.get(id))
            self.show(record, lambda: in_full(record, history.attempts(run), trees.of(run)))
            return
        filters = {name: options[name] for name in ("state", "error", "app", "queue", "parent_id")}
        filters["scheduler_id"] = arguments.scheduler_id(options.get("scheduler"))
        wanted = arguments.query(options, **filters, **dict(map(selection.param_filter, options["param"])))
        found = search.find(wanted, options["limit"])
        listed = found.as_records()
        self.show(listed, lambda: base.table(HEADINGS, map(line, listed), "" if found.cursor else "No executions."))
        if found.cursor:
            self.note(arguments.going_on(found))


def line(record: records.Record) -> list[object]:
    reason = record["skip_reason"] or record["cancel_reason"] or record["failed_reason"]
    return [
        *(record[name] for name in ("id", "scheduler_id", "state", "cause", "scheduled_for")),
        None if record["duration"] is None else f"{record['duration']:.2f}",
        record["retry_count"],
        None if record["state"] == "succeeded" else reason,
    ]


def in_full(record: records.Record, attempts: list[history.AttemptRecord], tree: trees.RunNode) -> str:
    columns = ("number", "ending", "claimed_by", "started_at", "finished_at", "reason")
    parts = [
        base.listing({name: value for name, value in record.items() if name not in ("attempts", "steps")}),
        base.table(ATTEMPT_HEADINGS, ([attempt.get(name) for name in columns] for attempt in attempts), ""),
        base.table(STEP_HEADINGS, branches(tree), ""),
        "\n".join(one_line(text, 1000) for attempt in attempts[-1:] for text in attempt["traceback"].splitlines()),
    ]
    return "\n\n".join(filter(None, parts))


def branches(node: trees.RunNode, indent: str = "") -> Iterator[list[object]]:
    """Its steps, each followed by its children and their steps."""
    for branch in node.steps:
        step = branch.step
        counts = ", ".join(f"{count:,} {state}" for state, count in branch.counts_in_order)
        waiting = f"for {waits.subject_of(step)}" if step.state == "waiting" else ""
        said = "; ".join(filter(None, [waiting, counts, step.reason]))
        yield [step.attempt, indent + step.name, step.state, step.started_at, step.finished_at, said]
        for child in branch.children:
            run, name = child.run, f"{indent}└ {child.name} ({child.run.pk})"
            reason = run.skip_reason or run.cancel_reason or (run.state != "succeeded" and run.failed_reason) or None
            yield [run.attempt, name, run.state, run.started_at, run.finished_at, reason]
            yield from branches(child, f"{indent}│ ")
        if branch.left_out:
            yield [None, f"{indent}└ and {branch.left_out:,} more", None, None, None, None]
