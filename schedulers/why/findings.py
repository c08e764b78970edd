"""The parts of an answer, and how they spell a time."""

from dataclasses import dataclass
from datetime import datetime

from schedulers.models import Scheduler
from schedulers.text import wording

START_BEAT = "Start `onbeat beat`, or restart the one that hangs."


@dataclass(frozen=True)
class Finding:
    code: str
    #: One sentence each.
    cause: str
    remedy: str
    execution_id: int | None = None


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def spelled(moment: datetime, scheduler: Scheduler) -> str:
    return wording.full_time(moment, scheduler.zone_name)


def clause(text: str | None) -> str:
    """A stored reason or error as one short line with no full stop, to end a sentence with."""
    line = " ".join((text or "no reason was recorded").split())
    return (line if len(line) <= 300 else line[:299] + "…").rstrip(".")
