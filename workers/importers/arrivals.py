"""What the importers share: storing each thing once, and saying what became of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import zip_longest

from django.core.exceptions import ValidationError
from django.db import transaction

from schedulers import clock, planning
from schedulers.errors import Conflict, sentence
from schedulers.journal import one_line
from schedulers.models import Origin, Scheduler
from schedulers.timing.errors import TimingError

FIRINGS = 3


@dataclass
class Arrival:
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
        # By key and not by name, so that a scheduler can be renamed and is still not imported again.
        ids = dict(Origin.objects.filter(kind=kind).order_by("pk").values_list("key", "object_id"))
        stored = Scheduler.objects.in_bulk(ids.values())
        self.earlier = {key: stored[pk] for key, pk in ids.items() if pk in stored}

    def bring(self, original: str, key: str, create: Callable[[Arrival], Scheduler]) -> Arrival:
        """`create` stores it, or raises the reason why not. Then nothing of this one is stored."""
        arrival = Arrival(original, "already imported")
        if (scheduler := self.earlier.get(key)) is None:
            try:
                with transaction.atomic():
                    scheduler = create(arrival)
                    Origin.objects.create(kind=self.kind, object_id=scheduler.pk, source=self.source, key=key)
            except (ValidationError, Conflict, TimingError) as error:
                return Arrival(original, notes=[sentence(error)])
            arrival.outcome = "imported"
            plan = planning.plan_of(scheduler)
            found = firings(plan.next_after, self.now)[: scheduler.max_runs]
            arrival.new_firings = [at.astimezone(plan.zone) for at in found]
        arrival.scheduler_id, arrival.name, arrival.enabled = scheduler.pk, scheduler.name, scheduler.status
        return arrival


def firings(next_after: Callable[[datetime], datetime | None], after: datetime) -> list[datetime]:
    found: list[datetime] = []
    while len(found) < FIRINGS and (following := next_after(found[-1] if found else after)):
        found.append(following)
    return found


def report(arrivals: list[Arrival], dry_run: bool) -> Iterator[str]:
    def shown(at: datetime | None) -> str:
        return f"{at:%a %Y-%m-%d %H:%M:%S %Z}" if at else "-"

    for arrival in arrivals:
        yield one_line(arrival.original, 200)
        outcome = "to import" if dry_run and arrival.outcome == "imported" else arrival.outcome
        state = "enabled" if arrival.enabled else "disabled"
        name = one_line(arrival.name or str(arrival.scheduler_id), 200)
        yield f"    {outcome} as {name} ({state})" if arrival.scheduler_id else f"    {outcome}"
        if arrival.old_firings or arrival.new_firings:
            yield f"    {'OLD':32}NEW"
        for old, new in zip_longest(arrival.old_firings, arrival.new_firings):
            differs = not (old and new and abs(old.timestamp() - new.timestamp()) <= 1)
            yield f"    {shown(old):32}{shown(new)}{'  differs' if differs else ''}"
        yield from (f"    ! {note}" for note in arrival.notes)
    new, old, left = (sum(a.outcome == f"{word}imported" for a in arrivals) for word in ("", "already ", "not "))
    rest = f"{old:,} already imported, {left:,} not imported."
    yield f"{new:,} to import, {rest} Nothing was changed." if dry_run else f"{new:,} imported, {rest}"
