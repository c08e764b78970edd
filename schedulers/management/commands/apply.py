import json
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from typing import Any

from schedulers.definition_files import applying
from schedulers.definition_files.sections import Summary
from schedulers.management import base

MARKS = {"create": "+", "update": "~", "delete": "-"}


class Command(base.DataCommand):
    help = "Make the definitions agree with JSON or YAML files. All or nothing, and safe to repeat."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("paths", nargs="+", metavar="PATH", help="A file, or a folder of them.")
        parser.add_argument("--dry-run", action="store_true", help="Print the difference, and change nothing.")
        parser.add_argument("--prune", action="store_true", help="Delete what these paths no longer define.")
        parser.add_argument("--source", metavar="NAME", help="Identify the files by this name, not by their paths.")

    def handle(self, *args: Any, paths: list[str], dry_run: bool, **options: Any) -> None:
        summary = applying.apply(
            paths, prune=options["prune"], dry_run=dry_run, source=options["source"], by=base.ACTOR
        )
        self.show(summary, lambda: "\n".join(_lines(summary, dry_run)))


def _lines(summary: Summary, dry_run: bool) -> Iterator[str]:
    for change in summary.changes:
        yield f"{MARKS[change.action]} {change.section}[{base.cell(change.name, 300)}]"
        if change.action == "update" or (dry_run and change.action == "create"):
            for field in change.before | change.after:
                for mark, side in (("-", change.before), ("+", change.after)):
                    if field in side:
                        yield f"    {mark} {field}: {json.dumps(side[field], ensure_ascii=False, default=str)}"
    yield from summary.notes
    counts = Counter(change.action for change in summary.changes)
    parts = [f"{counts[action]:,} {f'to {action}' if dry_run else f'{action}d'}" for action in MARKS]
    yield f"{', '.join(parts)}, {summary.unchanged:,} unchanged.{' Nothing was changed.' if dry_run else ''}"
