"""What all of onbeat's commands share."""

from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from django.core.exceptions import ImproperlyConfigured, ObjectDoesNotExist, ValidationError
from django.core.management.base import BaseCommand, CommandError
from django.db import Error as DatabaseError

from schedulers import journal
from schedulers.errors import Conflict, sentence
from schedulers.operations.audit import Actor
from schedulers.timing.errors import TimingError

ACTOR = Actor("command")


class Command(BaseCommand):
    """A failure exits non-zero with one plain sentence."""

    # Django's checks load every URL and template, which would double a command's start-up.
    requires_system_checks: Any = []

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except (ValidationError, ObjectDoesNotExist, Conflict, ImproperlyConfigured, TimingError) as error:
            raise CommandError(sentence(error)) from error
        except DatabaseError as error:
            cause = str(error).strip().split("\n")[0]
            raise CommandError(f"The database cannot be used ({cause}); is it running, and migrated?") from error


class DataCommand(Command):
    """A command that prints data: for people, or with `--json` for programs."""

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> Any:
        parser: ArgumentParser = super().create_parser(prog_name, subcommand, **kwargs)
        parser.add_argument("--json", action="store_true", dest="as_json", help="Print JSON.")
        return parser

    def execute(self, *args: Any, **options: Any) -> Any:
        self.as_json = options["as_json"]
        return super().execute(*args, **options)

    def show(self, data: Any, text: str) -> None:
        """Print `data` under `--json`, and otherwise `text`."""
        from schedulers.operations import records

        self.stdout.write(records.as_json(data, indent=2) if self.as_json else text)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], empty: str = "None.") -> str:
    """Aligned columns, one line a row, so that grep and awk work on it."""
    from rich.cells import cell_len

    lines = [[heading.upper() for heading in headings], *([cell(value) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    padded = ("  ".join(c + " " * (w - cell_len(c)) for c, w in zip(line, widths, strict=True)) for line in lines)
    return "\n".join(line.rstrip() for line in padded) if len(lines) > 1 else empty


def cell(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds").replace("+00:00", "Z")
    return "-" if value is None or value == "" else journal.one_line(str(value), 120)
