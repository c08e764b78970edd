"""What the importers share: storing each thing once, and saying what became of it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import zip_longest
from typing import TypeVar

from django.core.exceptions import ValidationError
from django.db import transaction

from schedulers import db
from schedulers.errors import Conflict, error_message
from schedulers.models import Origin, Scheduler
from schedulers.planning.planner import plan_of
from schedulers.process import clock
from schedulers.process.log import one_line
from schedulers.timing.errors import TimingError

T = TypeVar("T")

FIRINGS = 3
#: How many things one transaction imports.
BATCH = 100


@dataclass
class ImportResult:
    #: A crontab's line, or a periodic task's name.
    original: str
    #: "imported", "already imported" or "not imported".
    outcome: str = "not imported"
    scheduler_id: int | None = None
    name: str | None = None
    enabled: bool = False
    old_firings: list[datetime] = field(default_factory=list)
    new_firings: list[datetime] = field(default_factory=list)
    #: Why it was not imported, or what of it was not carried over.
    notes: list[str] = field(default_factory=list)


class Importer:
    def __init__(self, kind: str, source: str) -> None:
        self.kind, self.source = kind, source
        self.now = clock.now()
        # Earlier imports are found by key, so a scheduler that was renamed is not imported again.
        self.origins: dict[str, Origin] = {}
        self.earlier: dict[str, Scheduler] = {}
        self._last_origin = 0
        self._read_origins()

    def _read_origins(self) -> None:
        origins = list(Origin.objects.filter(kind=self.kind, pk__gt=self._last_origin).order_by("pk"))
        stored = Scheduler.objects.in_bulk([origin.object_id for origin in origins])
        for origin in origins:
            self._last_origin = origin.pk
            if origin.object_id in stored:
                self.origins[origin.key], self.earlier[origin.key] = origin, stored[origin.object_id]

    def in_batches(self, things: Iterable[T], take: Callable[[list[T]], Iterable[ImportResult]]) -> list[ImportResult]:
        """Each batch has a transaction of its own, so that other processes can write in between."""
        found: list[ImportResult] = []
        for batch in db.batches(things, BATCH):
            with db.operation():
                # Time has passed since the last batch, and another import may have written meanwhile.
                self.now = clock.now()
                self._read_origins()
                found += take(batch)
        return found

    def bring(
        self, original: str, key: str, create: Callable[[ImportResult], Scheduler], source: str | None = None
    ) -> ImportResult:
        """Import one thing, unless `key` was imported before. If `create` refuses it, nothing of it is stored."""
        result = ImportResult(original, "already imported")
        if (scheduler := self.earlier.get(key)) is None:
            try:
                with transaction.atomic():
                    scheduler = create(result)
                    Origin.objects.create(kind=self.kind, object_id=scheduler.pk, source=source or self.source, key=key)
            except (ValidationError, Conflict, TimingError) as error:
                return ImportResult(original, notes=[error_message(error)])
            result.outcome = "imported"
            plan = plan_of(scheduler)
            found = firings(plan.next_after, self.now)[: scheduler.max_runs]
            result.new_firings = [at.astimezone(plan.zone) for at in found]
        result.scheduler_id, result.name, result.enabled = scheduler.pk, scheduler.name, scheduler.status
        return result


def firings(next_after: Callable[[datetime], datetime | None], after: datetime) -> list[datetime]:
    found: list[datetime] = []
    while len(found) < FIRINGS and (following := next_after(found[-1] if found else after)):
        found.append(following)
    return found


def report(results: list[ImportResult], dry_run: bool) -> Iterator[str]:
    def shown(at: datetime | None) -> str:
        return f"{at:%a %Y-%m-%d %H:%M:%S %Z}" if at else "-"

    for result in results:
        yield one_line(result.original, 200)
        outcome = "to import" if dry_run and result.outcome == "imported" else result.outcome
        state = "enabled" if result.enabled else "disabled"
        name = one_line(result.name or str(result.scheduler_id), 200)
        yield f"    {outcome} as {name} ({state})" if result.scheduler_id else f"    {outcome}"
        if result.old_firings or result.new_firings:
            yield f"    {'OLD':32}NEW"
        for old, new in zip_longest(result.old_firings, result.new_firings):
            differs = not (old and new and abs(old.timestamp() - new.timestamp()) <= 1)
            yield f"    {shown(old):32}{shown(new)}{'  differs' if differs else ''}"
        yield from (f"    ! {note}" for note in result.notes)
    new, old, left = (sum(a.outcome == f"{word}imported" for a in results) for word in ("", "already ", "not "))
    rest = f"{old:,} already imported, {left:,} not imported."
    yield f"{new:,} to import, {rest} Nothing was changed." if dry_run else f"{new:,} imported, {rest}"
