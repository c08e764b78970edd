"""What a suspended run waits for, in words."""

from collections.abc import Sequence

from schedulers import db
from schedulers.models import Step
from schedulers.text import wording
from schedulers.triggers import matching


def in_words(steps: Sequence[Step]) -> str:
    """The words that come after "waiting for"."""
    more = f", and {wording.counted(len(steps) - 3, 'more step')}" if len(steps) > 3 else ""
    return db.storable(
        "; ".join(f"{subject_of(step)} (step {step.name}{_deadline(step)})" for step in steps[:3]) + more, 2000
    )


def subject_of(step: Step) -> str:
    detail = step.wait or {}
    match step.kind:
        case Step.Kind.SLEEP:
            return f"the end of its sleep, at {wording.full_time(step.until or step.started_at)}"
        case Step.Kind.EVENT:
            return f"the event {detail['event']}{matching.in_words(detail['match'])}"
        case Step.Kind.APPROVAL:
            who = f"the group {detail['group']}" if detail["group"] else "an operator"
            return f"approval by {who}: {detail['question']}"
    count = detail.get("count", 0) if step.kind == Step.Kind.MAP else 1
    runs = "a run" if count == 1 else f"the last of {count:,} runs"
    return f"{runs} of {detail.get('target')}"


def _deadline(step: Step) -> str:
    return f", until {wording.full_time(step.until)}" if step.until and step.kind != Step.Kind.SLEEP else ""
