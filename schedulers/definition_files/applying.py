"""Making the database agree with files."""

import os
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from functools import partial

from django.db import IntegrityError

from schedulers.db import bulk
from schedulers.definition_files import entries, registry, rehearsals
from schedulers.definition_files.entries import Entry
from schedulers.definition_files.names import Names
from schedulers.definition_files.rehearsals import Writes
from schedulers.definition_files.sections import Context, Section, Summary
from schedulers.definition_files.trees import FileError
from schedulers.errors import Conflict
from schedulers.models import Calendar, Origin
from schedulers.models.audit import PYTHON, Actor
from schedulers.models.columns import json_text
from schedulers.operations import deferred_checks, definitions, dry_runs, references
from schedulers.planning import replanning
from schedulers.process import clock


def apply(
    paths: Sequence[str], *, prune: bool = False, dry_run: bool = False, source: str | None = None, by: Actor = PYTHON
) -> Summary:
    """All or nothing."""
    sections = registry.sections()
    read = entries.read(paths, sections, source)
    if not read and not prune:
        raise FileError(", ".join(paths), None, "It holds no definitions. Files end in .json, .yaml or .yml.")
    roots = tuple(os.path.join(root, "") for root in ([source] if source else map(os.path.abspath, paths)))

    def store(writes: Writes) -> Context:
        # Each try has entries of its own, since storing one notes its id.
        written: dict[str, list[Entry]] = defaultdict(list)
        for entry in read:
            written[entry.section].append(copy(entry))
        origins: dict[str, dict[int, Origin]] = defaultdict(dict)
        for origin in Origin.objects.filter(kind__in=sections):
            origins[origin.kind][origin.object_id] = origin
        context = Context(Names(sections), by, origins, lambda known_as: f"{known_as}/".startswith(roots), writes)
        with deferred_checks.held() as run_held_checks:
            for key, section in sections.items():
                section.store(written[key], context)
            for key, section in reversed(sections.items()):
                if section.owned:
                    _remember(key, written[key], context)
                    _leftovers(section, written[key], context, prune)
            writes.check(run_held_checks)
        return context

    if dry_run:
        with dry_runs.rolled_back():
            return _rechecked(store(Writes()))
    return _rechecked(rehearsals.commit(store))


def _rechecked(context: Context) -> Summary:
    """A definition may have any number of schedulers, so this follows the commit, in transactions of its own."""
    for definition in context.edited:
        definitions.recheck(definition)
        if isinstance(definition, Calendar):
            replanning.follow_calendar(definition, clock.now())
        if warning := references.broken(definition):
            context.summary.notes.append(warning)
    return context.summary


def _remember(section: str, stored: list[Entry], context: Context) -> None:
    origins, rows, outdated = context.origins[section], [], []
    for entry in stored:
        if origin := origins.get(entry.pk):
            if (origin.source, origin.key, origin.pauses) == (entry.source, entry.label, entry.pauses):
                continue
            outdated.append(origin.pk)
            if not context.covers(origin.source):
                context.summary.notes.append(f"{entry.label or section} came from {origin.source} until now.")
        facts = {"source": entry.source, "key": entry.label, "pauses": json_text(entry.pauses)}
        rows.append({"kind": section, "object_id": entry.pk, **facts})
    _forget(outdated, context)
    if rows:
        context.writes.make(partial(_insert_origins, rows))


def _insert_origins(rows: Sequence[bulk.Row]) -> None:
    try:
        bulk.insert_rows(Origin, rows)
    except IntegrityError:
        raise Conflict("Nothing was applied: another apply has just changed the same definitions.") from None


def _leftovers(section: Section, stored: list[Entry], context: Context, prune: bool) -> None:
    """What these sources once defined, and no longer do."""
    kept = {entry.pk for entry in stored}
    left = {pk: o for pk, o in context.origins[section.key].items() if pk not in kept and context.covers(o.source)}
    rows = list(section.rows.in_bulk(left).values())
    if prune:
        try:
            section.prune(rows, context)
        except Conflict as error:
            raise Conflict(f"Nothing was applied, because pruning is not possible: {error}") from None
        _forget([origin.pk for origin in left.values()], context)
    else:
        labels = (section.label(row, context.names) for row in rows)
        context.summary.notes += [
            f"The {section.noun} {x} is no longer in the files; --prune deletes it." for x in labels
        ]


def _forget(ids: list[int], context: Context) -> None:
    if ids:
        context.writes.make(partial(bulk.delete_rows, Origin, ids))
