"""The numbers behind the dashboard, `/stats`, `/metrics`, `/healthz` and the commands.

Each takes a fixed number of queries and returns frozen dataclasses. Durations are seconds.
"""

from schedulers.stats.dead_letters import DeadLetterGroup, dead_letter_causes, dead_letters_like
from schedulers.stats.keys import Key, busiest_keys
from schedulers.stats.metrics import Histogram, Totals, prometheus, totals
from schedulers.stats.processes import Queue, live_processes, queues
from schedulers.stats.runs import (
    Overall,
    Point,
    RecentRun,
    SchedulerStats,
    not_run_since,
    overall,
    recent_outcomes,
    scheduler_stats,
    series,
)
from schedulers.stats.troubles import Item, Trouble, in_trouble, trouble
from schedulers.stats.upcoming import Forecast, PileUp, Upcoming, forecast
from schedulers.stats.vitals import Health, health

__all__ = [
    "DeadLetterGroup",
    "Forecast",
    "Health",
    "Histogram",
    "Item",
    "Key",
    "Overall",
    "PileUp",
    "Point",
    "Queue",
    "RecentRun",
    "SchedulerStats",
    "Totals",
    "Trouble",
    "Upcoming",
    "busiest_keys",
    "dead_letter_causes",
    "dead_letters_like",
    "forecast",
    "health",
    "in_trouble",
    "live_processes",
    "not_run_since",
    "overall",
    "prometheus",
    "queues",
    "recent_outcomes",
    "scheduler_stats",
    "series",
    "totals",
    "trouble",
]
