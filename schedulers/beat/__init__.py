"""Beat: it makes executions, and hosts the chores."""

from schedulers.beat.service import BeatScheduler

__all__ = ["BeatScheduler"]
