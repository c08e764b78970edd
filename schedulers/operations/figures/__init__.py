"""The figures behind the dashboard, `/stats`, `/metrics`, `/healthz` and the commands.

Each takes a fixed number of queries and returns frozen dataclasses. Durations are seconds.
"""

from schedulers.operations.figures.dead_letters import Cause, dead_letter_causes, dead_letters_like
from schedulers.operations.figures.metrics import Histogram, Totals, prometheus, totals
from schedulers.operations.figures.outlook import Forecast, PileUp, Upcoming, forecast
from schedulers.operations.figures.processes import Health, Queue, health, live_processes, queues
from schedulers.operations.figures.runs import (
    Outcome,
    Overall,
    Point,
    SchedulerStats,
    not_run_since,
    overall,
    recent_outcomes,
    scheduler_stats,
    series,
)
from schedulers.operations.figures.troubles import Item, Trouble, in_trouble, trouble

__all__ = [
    "Cause",
    "Forecast",
    "Health",
    "Histogram",
    "Item",
    "Outcome",
    "Overall",
    "PileUp",
    "Point",
    "Queue",
    "SchedulerStats",
    "Totals",
    "Trouble",
    "Upcoming",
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
