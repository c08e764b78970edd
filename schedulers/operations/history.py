"""Reading what an execution's attempts did."""

import codecs
from collections.abc import Iterator
from datetime import datetime
from typing import TypedDict, cast

from schedulers.models import LogChunk, SchedulerExecution


class AttemptRecord(TypedDict):
    number: int
    #: An `Attempt.Ending`, "succeeded" or "running".
    ending: str
    claimed_by: str | None
    started_at: datetime | None
    finished_at: datetime | None
    reason: str
    traceback: str


def attempts(execution: SchedulerExecution, after: int = 0) -> list[AttemptRecord]:
    """Every attempt after this number, oldest first."""
    past = execution.past_attempts.filter(number__gt=after).order_by("number")
    found = cast(list[AttemptRecord], list(past.values(*AttemptRecord.__annotations__)))
    if execution.state in ("running", "succeeded"):
        last = AttemptRecord(
            number=execution.attempt,
            ending=execution.state,
            claimed_by=execution.claimed_by,
            started_at=execution.started_at,
            finished_at=execution.finished_at,
            reason="",
            traceback="",
        )
        found.append(last)
    return found


def log_pieces(execution: SchedulerExecution, after: int = 0) -> Iterator[tuple[LogChunk, str]]:
    """The log as text, in order, from the chunk whose id follows `after`."""
    chunks = execution.log_chunks.filter(pk__gte=after).order_by("attempt", "position")
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    attempt, position = 0, 0
    for chunk in chunks.iterator(chunk_size=50):
        note = ""
        if chunk.attempt != attempt:
            attempt, position = chunk.attempt, chunk.position if after and not attempt else 0
            note = f"--- attempt {attempt} ---\n" if execution.attempt > 1 else ""
        if chunk.position > position:
            note += f"\n--- {chunk.position - position:,} bytes dropped ---\n"
        position = chunk.position + len(chunk.data)
        text = decoder.decode(bytes(chunk.data))
        if chunk.pk != after:
            yield chunk, note + text


def log_text(execution: SchedulerExecution, step: str | None = None) -> str:
    return "".join(text for chunk, text in log_pieces(execution) if step in (None, chunk.step))
