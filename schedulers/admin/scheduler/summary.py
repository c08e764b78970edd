"""A scheduler in a few words."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from django.utils.html import format_html, format_html_join

from schedulers import stats
from schedulers.models import TARGETS, Scheduler, Target, Watcher
from schedulers.operations import preview, services
from schedulers.planning import status
from schedulers.stats import RecentRun
from schedulers.text import wording
from schedulers.triggers.types import TYPES

# Plain SQL on SQLite can store a key that leads nowhere. Prefetched, it reads as None instead of raising.
RELATED = (*TARGETS, "calendar")
TRIGGERS = {name: condition.noun for name, condition in TYPES.items()}
#: How many runs a list shows of each scheduler.
STRIP = 12
OVERRUNS = {
    "skip": "Some of its slots will be skipped.",
    "queue": "Its runs will fall further and further behind.",
    "allow": "Several of its runs will go on at once.",
    "replace": "Its runs will be cancelled before they end.",
}
IDLE = {
    "invalid": "It is invalid, and will not run.",
    "development": "It is in development, so it runs only by hand.",
    "finished": "It has nothing left to fire.",
    "paused": "It is paused, so it runs only by hand.",
}


class Badge(NamedTuple):
    word: str
    tone: str


class Standing(NamedTuple):
    badge: Badge
    outcomes: list[RecentRun]
    service: services.Status | None


def standings(schedulers: Sequence[Scheduler], now: datetime) -> dict[int, Standing]:
    """For a list, by id."""
    outcomes = stats.recent_outcomes([row.pk for row in schedulers], STRIP)
    always_on = services.listing().filter(pk__in=[row.pk for row in schedulers if row.stay_alive])
    running = {row.pk: services.status(row) for row in always_on}
    found = {}
    for row in schedulers:
        service = running.get(row.pk)
        badge = service_state(row, service, now) if service else state(row, outcomes[row.pk], now)
        found[row.pk] = Standing(badge, outcomes[row.pk], service)
    return found


def state(scheduler: Scheduler, outcomes: Sequence[RecentRun], now: datetime) -> Badge:
    """Its status, or what its runs are doing if that says more."""
    found = status.of(scheduler, now)
    if found in ("invalid", "development"):
        return Badge(found, "bad" if found == "invalid" else "idle")
    if any(outcome.state == "running" for outcome in outcomes):
        return Badge("running", "running")
    troubles = {"failed": Badge("failing", "bad"), "retrying": Badge("retrying", "warn")}
    if scheduler.status and found != "paused" and (trouble := troubles.get(last_verdict(outcomes))):
        return trouble
    if found == "active" and any(outcome.state == "suspended" for outcome in outcomes):
        return Badge("suspended", "suspended")
    return Badge(found, "good" if found == "active" else "idle")


def target(scheduler: Scheduler) -> tuple[str, Target | None]:
    return next((kind, getattr(scheduler, kind)) for kind in TARGETS if getattr(scheduler, f"{kind}_id") is not None)


def last_verdict(outcomes: Sequence[RecentRun]) -> str:
    return next((o.state for o in reversed(outcomes) if o.state in ("succeeded", "failed", "retrying")), "")


def service_state(scheduler: Scheduler, service: services.Status, now: datetime) -> Badge:
    if service.state == "stopped":
        # The scheduler's status says why, unless it is only waiting for its start_at.
        return Badge("stopped", "idle") if status.of(scheduler, now) == "active" else state(scheduler, [], now)
    if service.crash_loop_since:
        return Badge("crash loop", "bad")
    return Badge(service.state, "good" if service.state == "running" else "warn")


def watcher_state(watcher: Watcher) -> Badge:
    if not watcher.status:
        return Badge("off", "idle")
    return Badge("failing", "bad") if watcher.error else Badge("on", "good")


def schedule(scheduler: Scheduler) -> str:
    if isinstance(scheduler.triggers, list) and scheduler.triggers:
        kinds = [
            TRIGGERS.get(str(entry.get("type")), "a trigger") for entry in scheduler.triggers if isinstance(entry, dict)
        ]
        words = [
            kind if count == 1 else wording.counted(count, kind.split()[-1]) for kind, count in Counter(kinds).items()
        ]
        return "After " + f" {scheduler.trigger_mode} ".join(words)
    return preview.in_words(scheduler) or "By hand only"


def outlook(scheduler: Scheduler, now: datetime) -> str:
    """When it next runs or why it will not, for the message after a change."""
    if scheduler.next_run_at:
        return f"It next runs on {wording.stamp(scheduler.next_run_at, scheduler.zone_name)}."
    return IDLE.get(status.of(scheduler, now), "")


def overrun(scheduler: Scheduler, outcomes: Sequence[RecentRun], firings: Sequence[datetime]) -> str:
    """A warning, if its runs usually last longer than the time between two of these firings."""
    durations = [o.duration for o in outcomes if o.state == "succeeded" and o.duration is not None]
    gaps = [(later - earlier).total_seconds() for earlier, later in pairwise(firings)]
    if not durations or not gaps or median(durations) <= min(gaps):
        return ""
    usual, gap = wording.span(median(durations)), wording.span(min(gaps))
    return f"This job usually takes {usual}, and is due again after {gap}. {OVERRUNS.get(scheduler.overlap, '')}"


def title(outcome: RecentRun, zone_name: str) -> str:
    took = f", {wording.span(outcome.duration)}" if outcome.duration is not None else ""
    return f"{wording.stamp(outcome.scheduled_for, zone_name)}: {outcome.state}{took}"


def strip(outcomes: Sequence[RecentRun], zone_name: str, executions_url: str) -> str:
    """Oldest first. Only the newest is a tab stop, or a list of schedulers would have hundreds."""
    if not outcomes:
        return format_html("<small>{}</small>", "No runs")
    marks = format_html_join(
        "",
        '<a class="is-{}" href="{}{}/" title="{}" tabindex="{}"></a>',
        ((o.state, executions_url, o.id, title(o, zone_name), 0 if o is outcomes[-1] else -1) for o in outcomes),
    )
    return format_html('<span class="ob-strip">{}</span>', marks)
