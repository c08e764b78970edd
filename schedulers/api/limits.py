"""/limits, each with how many runs use it and wait for it."""

from collections.abc import Sequence

from schedulers.api.definitions import Collection
from schedulers.models import ConcurrencyLimit
from schedulers.operations import queues, records


class Limits(Collection[ConcurrencyLimit]):
    added = {"in_use": int, "waiting": int}

    def show(self, rows: Sequence[ConcurrencyLimit]) -> list[records.Record]:
        counted = queues.limits().filter(pk__in=[row.pk for row in rows]).values("pk", *self.added)
        counts = {values.pop("pk"): values for values in counted}
        return [records.row(row) | counts.get(row.pk, dict.fromkeys(self.added, 0)) for row in rows]
