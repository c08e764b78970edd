"""The leading beat's chores. Each has a thread, so a slow mail server delays no incident."""

from datetime import datetime, timedelta

from schedulers.process.loops import Loop
from schedulers.stats import vitals
from workers.alerts import conditions, deadlines, failures, incidents, sending
from workers.models import Incident

Kind = Incident.Kind

# Such trouble takes half a minute or more to arise, and several queries to find.
LASTING_EVERY = timedelta(seconds=10)


class Detector(Loop):
    # Shorter than `sending.QUIET`, so that one burst of failures makes one digest, not two.
    interval = 4.0
    _looked: datetime | None = None

    def tick(self, now: datetime) -> float | None:
        unclosed = set(incidents.unclosed().values_list("kind", flat=True).distinct())
        # First, so that a failure of the rest of this chore is reported too.
        if self._looked is None or not timedelta() <= now - self._looked < LASTING_EVERY:
            self._looked = now
            conditions.watch_lasting(unclosed, now)
        folded = failures.fold(now)
        if folded or unclosed & {Kind.FAILING, Kind.NO_SUCCESS}:
            failures.close_recovered(now)
        if Kind.RUNNING_TOO_LONG in unclosed:
            conditions.close_ended_attempts(now)
        if Kind.BEAT_SILENT in unclosed and vitals.beat_is_ticking():
            silences = incidents.unclosed(Kind.BEAT_SILENT).values_list("pk", flat=True)
            incidents.close_all(list(silences), incidents.RECOVERED, now)
        conditions.watch_long_runs(now)
        more_deadlines = deadlines.watch(now)
        return 0.05 if more_deadlines or folded == incidents.BATCH else None


class Sender(Loop):
    interval = 4.0

    def tick(self, now: datetime) -> float | None:
        return 1.0 if sending.send_due(now) else None
