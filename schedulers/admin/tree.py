"""A run's steps, its children and their steps, as the rows of one time line."""

from collections.abc import Iterator
from datetime import datetime

from schedulers.admin import timeline
from schedulers.models import SchedulerExecution, Step
from schedulers.operations import trees
from schedulers.pipelines import waits
from schedulers.text.json_types import JsonObject

STEPS_SHOWN = 200


class Row(timeline.Timed, total=False):
    """A step, a child, or a count of what was left out."""

    depth: int
    state: str
    # A step.
    branch: trees.StepNode
    run: SchedulerExecution
    remark: str
    # A child.
    child: trees.RunNode
    item: JsonObject
    # What was left out.
    steps_left_out: int
    children_of: trees.StepNode


UNTIMED = Row(started_at=None, finished_at=None)


def rows(execution: SchedulerExecution, now: datetime) -> list[dict[str, object]]:
    return timeline.spans(list(_below(trees.of(execution, STEPS_SHOWN), 0)), now, "state")


def remark(step: Step) -> str:
    """What it waits for, who decided it, or why it failed."""
    if step.kind == Step.Kind.APPROVAL and (decision := step.result):
        verdict = "Approved" if decision["approved"] else "Rejected"
        return f"{verdict} by {decision['by']}. {decision['comment']}".strip()
    return f"Waiting for {waits.subject_of(step)}" if step.state == Step.State.WAITING else step.reason


def _below(node: trees.RunNode, depth: int) -> Iterator[Row]:
    if node.steps_left_out:
        yield {**UNTIMED, "depth": depth, "steps_left_out": node.steps_left_out}
    for branch in node.steps:
        step = branch.step
        own: list[Row] = [{**_timed(step, depth), "branch": branch, "run": node.run, "remark": remark(step)}]
        for child in branch.children:
            own.append({**_timed(child.run, depth + 1), "child": child, "item": _item(child, branch)})
            own += _below(child, depth + 2)
        # A step that a rerun kept may be days older, and would squeeze the others into the end of the line.
        yield from own if step.attempt else (row | UNTIMED for row in own)
        if branch.left_out:
            yield {**UNTIMED, "depth": depth + 1, "children_of": branch}


def _timed(subject: Step | SchedulerExecution, depth: int) -> Row:
    return Row(depth=depth, state=subject.state, started_at=subject.started_at, finished_at=subject.finished_at)


def _item(child: trees.RunNode, branch: trees.StepNode) -> JsonObject:
    """The params that tell a child from the others that are shown."""
    # Plain SQL can store params that are no object.
    if not isinstance(child.run.params, dict):
        return {}
    others = [sibling.run.params for sibling in branch.children if isinstance(sibling.run.params, dict)]
    return {name: value for name, value in child.run.params.items() if any(p.get(name) != value for p in others)}
