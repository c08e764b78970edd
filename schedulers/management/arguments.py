"""Reading what people type after a command."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Mapping
from pathlib import Path

from django.core.management import CommandError
from pydantic import JsonValue

from schedulers import conf, db
from schedulers.errors import NotFound, invalid
from schedulers.management import base
from schedulers.models import SchedulerExecution
from schedulers.operations import deleted, schedules, search
from schedulers.text import json_input, parsing

PARAMS_HELP = "A JSON object, @FILE, or @- for standard input. Its top-level keys replace the present ones."


def add_execution(parser: ArgumentParser, of_scheduler: str) -> None:
    """An execution's id, or else a scheduler, which `named_scheduler` finds."""
    parser.add_argument("execution", nargs="?", help=f"An execution's id; or a scheduler's name, for {of_scheduler}.")
    parser.add_argument("--scheduler", help="A scheduler's id or name, instead.")


def named_scheduler(execution: str | None, scheduler: str | None) -> int | None:
    if bool(execution) == bool(scheduler):
        raise CommandError("Give either an execution's id or a scheduler.")
    return None if execution and execution.isdecimal() else scheduler_id(scheduler or execution)


def add_limit(parser: ArgumentParser) -> None:
    def count(text: str) -> int:
        if not 1 <= int(text) < 2**31:
            raise ValueError(text)
        return int(text)

    parser.add_argument("--limit", type=count, default=50, help="How many to list; 50 unless given.")


def add_search(parser: ArgumentParser) -> None:
    """The options of a search of the history, which `query` reads."""
    parser.add_argument("--since", metavar="TIME", help="The earliest time that a run was scheduled for.")
    parser.add_argument("--until", metavar="TIME", help="The latest.")
    add_limit(parser)
    parser.add_argument("--cursor", help="Go on where an earlier search stopped.")


def query(options: Mapping[str, object], **filters: object) -> search.Query:
    return parsing.parse(search.Query, {name: options[name] for name in ("since", "until", "cursor")} | filters)


def going_on(found: search.Found) -> str:
    """What to say of a search that stopped before the end."""
    stopped = f"Searched back to {base.cell(found.searched_back_to)}. " if found.searched_back_to else ""
    return f"{stopped}For older runs, add: --cursor {found.cursor}"


def params(text: str | None) -> dict[str, JsonValue] | None:
    found = None if text is None else json_input.read(_content(text), "params")
    if found is not None and not isinstance(found, dict):
        raise invalid("params", "Must be a JSON object.")
    return found


def _content(text: str) -> bytes:
    if not text.startswith("@"):
        return os.fsencode(text)
    try:
        with sys.stdin.buffer if text == "@-" else Path(text[1:]).open("rb") as source:
            content = source.read(conf.MAX_REQUEST_BYTES + 1)
    except OSError as error:
        raise invalid("params", f"Cannot read {text[1:]}: {error.strerror}.") from None
    if len(content) > conf.MAX_REQUEST_BYTES:
        raise invalid("params", f"Larger than the limit of {conf.MAX_PARAMS_BYTES // 1024} KB.")
    return content


def scheduler_id(reference: str | None) -> int | None:
    """A scheduler that was deleted still has a history under its id and its name."""
    if reference is None:
        return None
    try:
        return schedules.get(reference).pk
    except NotFound:
        history = SchedulerExecution.objects
        if reference.isdecimal() and int(reference) < 2**63 and history.filter(scheduler_id=reference).exists():
            return int(reference)
        if reference == db.storable(reference, 200) and (gone := deleted.by_name(reference)):
            return gone.pk
        raise
