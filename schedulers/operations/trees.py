"""A run with its steps and its children, as far as a page or a terminal can show them."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from django.db.models import Case, Count, When

from schedulers import db
from schedulers.models import SchedulerExecution, Step
from schedulers.operations import deleted

#: The most children shown for one step, and the most runs for a whole tree.
MOST_CHILDREN, MOST_RUNS = 10, 200
#: The order in which a step's children are shown.
STATES = ["failed", "cancelled", "skipped", "retrying", "running", "suspended", "pending", "succeeded"]
#: The order in which a child is picked for its log. One in the last three states may never have started.
LOGGED_STATES = ["failed", "retrying", "running", "suspended", "succeeded", "cancelled", "pending", "skipped"]

executions = SchedulerExecution.objects.defer("result", "inputs")


@dataclass
class StepNode:
    step: Step
    #: All of its children, by state.
    counts: Counter[str] = field(default_factory=Counter)
    children: list["RunNode"] = field(default_factory=list)

    @property
    def counts_in_order(self) -> list[tuple[str, int]]:
        return [(state, self.counts[state]) for state in STATES if self.counts[state]]

    @property
    def left_out(self) -> int:
        return self.counts.total() - len(self.children)


@dataclass
class RunNode:
    run: SchedulerExecution
    name: str = ""
    steps: list[StepNode] = field(default_factory=list)
    steps_left_out: int = 0


def of(run: SchedulerExecution, most_steps: int | None = None) -> RunNode:
    """Breadth first, so what is left out of a large tree is its deepest part. `most_steps` is for each level."""
    nodes = [root := RunNode(run)]
    levels = deque([[root]])
    while levels:
        below: list[RunNode] = []
        for step in _add_steps(levels.popleft(), most_steps):
            room = min(MOST_CHILDREN, MOST_RUNS - len(nodes) - len(below))
            step.children = [RunNode(child) for child in _first_children(step, STATES, room)]
            below += step.children
        nodes += below
        levels += [below] if below else []
    names = deleted.names([node.run.scheduler_id for node in nodes])
    for node in nodes:
        node.name = names[node.run.scheduler_id]
    return root


def of_step(step: Step) -> StepNode:
    """The step with just one child, whose log is shown as the step's. That child's steps and name are not read."""
    node = StepNode(step, child_counts([step]).get(step.pk, Counter()))
    node.children = [RunNode(child) for child in _first_children(node, LOGGED_STATES, 1)]
    return node


def child_counts(steps: list[Step]) -> dict[int, Counter[str]]:
    """By step id: how many of its children are in each state."""
    owners = {step.pk: _owner(step) for step in steps if _owner(step)}
    counts: dict[int | None, Counter[str]] = defaultdict(Counter)
    children = executions.filter(parent_step_id__in=db.numbers(filter(None, owners.values())))
    for owner, state, count in children.values_list("parent_step_id", "state").annotate(Count("pk")) if owners else ():
        counts[owner][state] = count
    return {pk: counts[owner] for pk, owner in owners.items()}


def _owner(step: Step) -> int | None:
    """The step that made its children. A rerun's copy of a step has those of the original."""
    return step.wait.get("step_id") if isinstance(step.wait, dict) else None


def _add_steps(level: list[RunNode], most: int | None) -> list[StepNode]:
    """Returns those that have children. Of too many, those that did not succeed are kept, and then the newest."""
    by_id = {node.run.pk: node for node in level}
    every = Step.objects.filter(execution_id__in=db.numbers(by_id))
    kept = every.order_by(Case(When(state=Step.State.SUCCEEDED, then=1), default=0), "-pk")
    steps = sorted(kept.defer("result", "error")[:most], key=lambda step: (step.number or 0, step.pk))
    # Results may be large, so only approvals' are read, which hold just the decision.
    asked = [step.pk for step in steps if step.kind == Step.Kind.APPROVAL]
    decided = Step.objects.in_bulk(asked)
    steps = [decided.get(step.pk, step) for step in steps]
    counts = child_counts(steps)
    for step in steps:
        by_id[step.execution_id].steps.append(StepNode(step, counts.get(step.pk, Counter())))
    if len(steps) == most:
        for pk, count in every.order_by().values_list("execution_id").annotate(Count("pk")):
            by_id[pk].steps_left_out = count - len(by_id[pk].steps)
    return [step for node in level for step in node.steps if step.counts]


def _first_children(node: StepNode, states: list[str], most: int) -> list[SchedulerExecution]:
    found: list[SchedulerExecution] = []
    for state in states:
        if node.counts[state] and len(found) < most:
            alike = executions.filter(parent_step_id=_owner(node.step), state=state)
            found += alike.order_by("pk")[: most - len(found)]
    return found
