"""A scheduler's record, in a form that is short enough to compare."""

from datetime import UTC, datetime


def at(text):
    """A time in 2030, such as "01-07 08:00", in UTC."""
    return datetime.fromisoformat(f"2030-{text}").replace(tzinfo=UTC)


def record(scheduler, when="%H:%M"):
    """Each execution in order of slot: "08:00 succeeded", or for a skipped one "08:00 missed" or "08:00 missed x3"."""
    return [
        f"{run.scheduled_for:{when}} {run.skip_reason.partition(':')[0] if run.skip_reason else run.state}"
        + (f" x{run.slot_count}" if run.slot_count > 1 else "")
        for run in scheduler.executions.order_by("scheduled_for", "pk")
    ]
