"""Who depends on whom."""

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from django.db.models import Q

from schedulers.models import Scheduler, Trigger, Worker
from schedulers.triggers import conditions, topics, types
from schedulers.triggers.types import declared_steps


def _app_topics(scheduler: Scheduler) -> list[str]:
    return [topics.step(scheduler.app, step) for step in declared_steps(scheduler)] if scheduler.app else []


class Links(NamedTuple):
    """What a scheduler that follows a job adds to the graph."""

    node: int
    sources: set[Hashable]
    #: The topics by which a condition on its app hears of its steps.
    steps: list[str]

    @classmethod
    def of(cls, scheduler: Scheduler) -> "Links | None":
        """None if it cannot be part of a cycle. Nothing can follow a new scheduler, except through its app."""
        if not scheduler.triggers:
            return None
        sources: set[Hashable] = {t.upstream_id or t.topic for t in conditions.rows(scheduler) if _follows_a_job(t)}
        steps = _app_topics(scheduler)
        return cls(scheduler.pk or -id(scheduler), sources, steps) if sources and (scheduler.pk or steps) else None


class Cycles:
    """Finds the cycle that saving a scheduler would close. It remembers each, for the rest of a list."""

    def __init__(self) -> None:
        # A node is a scheduler's id, an unsaved scheduler's identity, or the topic of a step of an app.
        self.followers: dict[Hashable, set[Hashable]] = defaultdict(set)
        self.sources: dict[Hashable, set[Hashable]] = defaultdict(set)
        self.labels: dict[Hashable, str] = {}
        self._loaded = False

    def through(self, scheduler: Scheduler) -> list[str]:
        """The schedulers on the way from this one back to itself, or nothing."""
        if not (links := Links.of(scheduler)):
            return []
        self._place(links)
        self.labels[links.node] = str(scheduler) if scheduler.pk or scheduler.name else "this scheduler"
        path = [stop for stop in self._way_back(links.node) if isinstance(stop, int)]
        stored = Scheduler.objects.in_bulk([pk for pk in path if pk not in self.labels])
        return [self.labels.get(pk) or str(stored.get(pk, pk)) for pk in path]

    def lie_below(self, batch: Iterable[Links | None]) -> bool:
        """Whether any of these would be on a cycle, or lead to one. Unlike `through`, it walks a chain only once."""
        line: list[Hashable] = []
        for links in filter(None, batch):
            self._place(links)
            line.append(links.node)
        reached: dict[Hashable, set[Hashable]] = {}
        while line:
            if (node := line.pop()) not in reached:
                reached[node] = self.followers[node]
                line += reached[node]
        try:
            TopologicalSorter(reached).prepare()
        except CycleError:
            return True
        return False

    def _place(self, links: Links) -> None:
        """Put a scheduler's links in the graph, replacing any that it had."""
        self._load()
        node = links.node
        for source in self.sources.pop(node, ()):
            self.followers[source].discard(node)
        self.followers[node] = {follower for follower in self.followers[node] if not isinstance(follower, str)}
        self._link([(source, node) for source in links.sources] + [(node, step) for step in links.steps])

    def _way_back(self, start: Hashable) -> list[Hashable]:
        came_from: dict[Hashable, Hashable] = {}
        line = deque([start])
        while line and start not in came_from:
            node = line.popleft()
            for follower in self.followers[node] - came_from.keys():
                came_from[follower] = node
                line.append(follower)
        if start not in came_from:
            return []
        path = [start, came_from[start]]
        while path[-1] != start:
            path.append(came_from[path[-1]])
        return path[::-1]

    def _link(self, edges: Iterable[tuple[Hashable, Hashable]]) -> None:
        for source, follower in edges:
            self.followers[source].add(follower)
            self.sources[follower].add(source)

    def _load(self) -> None:
        if self._loaded:
            return
        self._loaded = True
        chained = Trigger.objects.filter(Q(upstream__isnull=False) | ~Q(step=""))
        self._link((up or topic, pk) for up, topic, pk in chained.values_list("upstream_id", "topic", "scheduler_id"))
        # Only a scheduler that itself follows another can be part of a cycle.
        members = Scheduler.objects.filter(pk__in=chained.values("scheduler_id"), worker__steps__isnull=False)
        members = members.exclude(app="").select_related("worker").only("app", "steps", "worker__steps")
        self._link((member.pk, step) for member in members for step in _app_topics(member))


@dataclass(frozen=True)
class Node:
    #: "scheduler", "app", "watcher", "event" or "time".
    kind: str
    #: A scheduler's or watcher's id, or else the label.
    id: int | str
    label: str


@dataclass(frozen=True)
class Edge:
    source: Node
    target: Node
    label: str


@dataclass
class Graph:
    #: Each node's distance from the middle: negative upstream, positive downstream.
    levels: dict[Node, int]
    edges: list[Edge] = field(default_factory=list)
    #: Some nodes were left out.
    truncated: bool = False


def around(scheduler: Scheduler, depth: int = 3, width: int = 30) -> Graph:
    """What leads to a scheduler and what it leads to. Each of `depth` levels takes a few queries and `width` links."""
    graph = Graph({_node(scheduler): 0})
    for direction, links in ((-1, _into), (1, _out_of)):
        frontier = [scheduler]
        for distance in range(1, depth + 1):
            found = links(frontier, width + 1) if frontier else []
            graph.truncated |= len(found) > width
            frontier = []
            for edge, reached in found[:width]:
                far = edge.source if direction < 0 else edge.target
                if edge not in graph.edges:
                    graph.edges.append(edge)
                if far not in graph.levels:
                    graph.levels[far] = direction * distance
                    frontier += [reached] if reached else []
    return graph


def dependents(scheduler: Scheduler) -> list[Scheduler]:
    """The schedulers whose conditions name this one."""
    return list(Scheduler.objects.filter(conditions__upstream=scheduler).exclude(pk=scheduler.pk).distinct())


def followers_of_steps(worker: Worker, steps: Collection[str]) -> list[tuple[str, Scheduler]]:
    """The (step, follower) pairs whose condition could no longer be met if this worker lost these steps."""
    found = []
    for trigger in Trigger.objects.filter(step__in=steps).select_related("scheduler").order_by("pk"):
        named = Q(pk=trigger.upstream_id) if trigger.upstream_id else Q(app=trigger.entry["app"])
        upstream = Scheduler.objects.filter(named).select_related("worker")
        others = (each for each in upstream.exclude(worker=worker) if trigger.step in declared_steps(each))
        if upstream.filter(worker=worker).exists() and not any(others):
            found.append((trigger.step, trigger.scheduler))
    return found


Link = tuple[Edge, Scheduler | None]


def _into(frontier: Collection[Scheduler], most: int) -> list[Link]:
    by_id = {scheduler.pk: scheduler for scheduler in frontier}
    stored = Trigger.objects.filter(scheduler_id__in=by_id).select_related("upstream", "watcher")
    triggers = list(stored.order_by("pk")[:most])
    members = defaultdict(list)
    if apps := {trigger.entry["app"] for trigger in triggers if "app" in trigger.entry}:
        for member in Scheduler.objects.filter(app__in=apps, worker__steps__isnull=False).select_related("worker"):
            for step in _app_topics(member):
                members[step].append(member)
    links: list[Link] = []
    for trigger in triggers:
        target = _node(by_id[trigger.scheduler_id])
        sources = [trigger.upstream] if trigger.upstream else members[trigger.topic]
        links += [(Edge(_node(source), target, _label(trigger)), source) for source in sources]
        if not sources:
            links.append((Edge(_outside(trigger), target, _label(trigger)), None))
    return links


def _out_of(frontier: Collection[Scheduler], most: int) -> list[Link]:
    sources: dict[object, list[Scheduler]] = defaultdict(list)
    for scheduler in frontier:
        for key in (scheduler.pk, *_app_topics(scheduler)):
            sources[key].append(scheduler)
    steps = [key for key in sources if isinstance(key, str)]
    triggers = Trigger.objects.filter(Q(upstream__in=frontier) | Q(topic__in=steps)).select_related("scheduler__worker")
    return [
        (Edge(_node(source), _node(trigger.scheduler), _label(trigger)), trigger.scheduler)
        for trigger in triggers.order_by("pk")[:most]
        for source in sources[trigger.upstream_id or trigger.topic]
    ]


def _node(scheduler: Scheduler) -> Node:
    return Node("scheduler", scheduler.pk, str(scheduler))


def _outside(trigger: Trigger) -> Node:
    return Node(**types.of(trigger.entry).source(trigger)._asdict())


def _label(trigger: Trigger) -> str:
    return types.of(trigger.entry).edge_label()


def _follows_a_job(trigger: Trigger) -> bool:
    return bool(trigger.upstream_id or trigger.step)
