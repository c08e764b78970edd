"""Every role watches beat, since a silent beat cannot report itself."""

from datetime import datetime

from schedulers.process import clock
from schedulers.process.log import container_id
from schedulers.process.loops import Loop
from schedulers.stats import vitals
from workers.alerts import chores, incidents
from workers.alerts.audience import Notice
from workers.models import AlertRule, Incident


class BeatMonitor(Loop):
    """Raises an alert when no beat ticks, and does the leader's work on alerts until one does."""

    def __init__(self) -> None:
        self.interval = min(5.0, vitals.SILENT_AFTER() / 4)
        self.chores = [chores.Detector(), chores.Sender()]
        self._looked: datetime | None = None
        #: The latest time at which beat may still have been healthy. Silence is counted from here.
        self._trusted_until: datetime | None = None

    def tick(self, now: datetime) -> None:
        ticked, patience = vitals.last_tick(), vitals.SILENT_AFTER()
        # After this process's start, an outage or a sleep, beat may have been cut off too, so count from now.
        fresh = self._looked is None or (now - self._looked).total_seconds() > patience / 2
        self._trusted_until = now if fresh else max(filter(None, [self._trusted_until, ticked]))
        if (now - self._trusted_until).total_seconds() > patience:
            _report(ticked or self._trusted_until, now)
            for chore in self.chores:
                chore.tick(now)
        self._looked = clock.now()


def _report(since: datetime, now: datetime) -> None:
    unclosed = incidents.unclosed(Incident.Kind.BEAT_SILENT)
    if unclosed.exists():
        return
    with incidents.exclusively():
        # Beat may have come back since it was last looked at, and the last incident have been closed.
        if not unclosed.exists() and (vitals.last_tick() or since) <= since:
            detail = f"Nothing is scheduled until one does. {container_id()} noticed."
            incident = Incident(
                kind=Incident.Kind.BEAT_SILENT, subject="Beat", detail=detail, opened_at=since, last_at=now
            )
            incidents.record([incident], [Notice(incident, AlertRule.Event.BEAT_SILENT)], now)
