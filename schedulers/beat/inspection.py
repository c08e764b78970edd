"""The sweep's index knows only of changes that move a slot. Others are found by reading every scheduler in turn."""

from datetime import datetime
from functools import partial

from django.db.models import Exists, OuterRef, Q

from schedulers import db
from schedulers.models import TARGETS, Calendar, Scheduler, Trigger, tolerance
from schedulers.operations import json_columns
from schedulers.planning import adoption, isolation
from schedulers.planning.planner import FURTHEST_AHEAD

INSPECTED = 500
END = 2**62
# A problem's cause may be in another row, as with a cycle. So flagged rows are checked again after this many rounds.
ROUNDS = 10


class Inspection:
    def __init__(self) -> None:
        self._after = self._rounds = 0
        #: By id, a hash of the JSON columns and the problem, in this round and the last. An equal row is not checked.
        self._seen: dict[int, int] = {}
        self._seen_before: dict[int, int] = {}

    def advance(self, since: datetime) -> None:
        """Read the next rows, and adopt those that have gone bad, been corrected or been given other triggers."""
        ids = Scheduler.objects.filter(pk__gt=self._after).order_by("pk").values_list("pk", flat=True)
        first, last = self._after, ids[INSPECTED - 1 : INSPECTED].first() or END
        changed = self._other_values(first, last) | self._other_json(first, last) | _without_needs(first, last)
        if changed := changed | _made_in_the_future(first, last, since):
            rows = Scheduler.objects.filter(pk__in=db.numbers(changed))
            if isolation.contained(rows, INSPECTED, partial(adoption.adopt_rows, since=since)) < len(changed):
                # Somebody holds a row's lock, so the next round looks again.
                self._seen = {pk: seen for pk, seen in self._seen.items() if pk not in changed}
        self._after = 0 if last == END else last
        if last == END:
            self._seen_before, self._seen = self._seen, {}
            self._rounds += 1

    def _other_values(self, first: int, last: int) -> set[int]:
        bad = tolerance.unusable(Scheduler, f"id > {first:d} AND id <= {last:d}")
        flagged = _between(first, last).filter(~Q(problem=""), problem__contains=isolation.UNUSABLE)
        known = dict(flagged.values_list("pk", "problem"))
        return {pk for pk in bad.keys() | known.keys() if isolation.described(bad.get(pk, [])) != known.get(pk)}

    def _other_json(self, first: int, last: int) -> set[int]:
        concerned = Q(Exists(Trigger.objects.filter(scheduler=OuterRef("pk"))))
        for column in json_columns.COLUMNS:
            concerned |= Q(**{f"{column}__isnull": False}) | Q(problem__startswith=f"{column}:")
        rows = _between(first, last).filter(concerned).values_list("pk", "problem", *json_columns.COLUMNS)
        seen = {pk: hash(repr(values)) for pk, *values in rows}
        again = {pk for pk, problem, *_ in rows if self._rounds % ROUNDS == 0 and problem.startswith("triggers:")}
        fresh = [pk for pk in seen if seen[pk] != self._seen_before.get(pk) or pk in again]
        schedulers = list(Scheduler.objects.filter(pk__in=db.numbers(fresh))) if fresh else []
        changed = json_columns.need_adopting(schedulers) if schedulers else set()
        self._seen |= seen
        return changed


def _without_needs(first: int, last: int) -> set[int]:
    """The rows that have lost their target or calendar, or that have lost or regained a value for their key."""
    sound = _between(first, last).filter(problem="")
    # Only SQLite's own shell, which checks no foreign key, can leave one missing.
    gone = [
        Q((f"{name}__isnull", False)) & ~Exists(model.objects.filter(pk=OuterRef(f"{name}_id")))
        for name, model in (*TARGETS.items(), ("calendar", Calendar))
    ]
    orphans = sound.filter(Q(*gone, _connector=Q.OR)).values_list("pk", flat=True) if db.vendor() == "sqlite" else ()
    keyed = sound.filter(key__isnull=False) | _between(first, last).filter(problem__startswith=adoption.ABOUT_THE_KEY)
    rows = keyed.only("key", "params", "problem", "schedule", "date_time", "triggers")
    return {*orphans, *(row.pk for row in rows if adoption.key_problem(row) != row.problem)}


def _made_in_the_future(first: int, last: int, now: datetime) -> set[int]:
    return set(_between(first, last).filter(created_at__gt=now + FURTHEST_AHEAD).values_list("pk", flat=True))


def _between(first: int, last: int) -> isolation.Schedulers:
    return Scheduler.objects.filter(pk__gt=first, pk__lte=last)
