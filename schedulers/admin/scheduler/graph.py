"""The picture of what a scheduler depends on and what depends on it: a column for each level."""

from collections import defaultdict
from datetime import datetime
from typing import Any, NamedTuple

from schedulers import stats
from schedulers.admin.pages import Pages
from schedulers.admin.scheduler import summary
from schedulers.models import Scheduler, Watcher
from schedulers.triggers import graph

WIDTH, HEIGHT = 156, 46
ACROSS, DOWN = WIDTH + 40, HEIGHT + 12
MARGIN = 3


class Look(NamedTuple):
    state: str
    tone: str
    url: str


def picture(pages: Pages, scheduler: Scheduler, now: datetime) -> dict[str, object] | None:
    found = graph.around(scheduler, depth=2, width=12)
    if not found.edges:
        return None
    columns = defaultdict(list)
    for node, level in found.levels.items():
        columns[level].append(node)
    tallest = max(map(len, columns.values()))
    places = {
        node: (MARGIN + (level - min(columns)) * ACROSS, MARGIN + (2 * index + tallest - len(nodes)) * DOWN // 2)
        for level, nodes in columns.items()
        for index, node in enumerate(nodes)
    }
    looks = _looks(pages, list(places), now)
    boxes = []
    for node, (x, y) in places.items():
        state, tone, url = looks.get((node.kind, node.id), (node.kind, "idle", ""))
        box = {"name": node.label, "state": state, "tone": tone, "url": url, "is_self": not found.levels[node]}
        boxes.append({**box, "x": x, "y": y})
    return {
        "boxes": boxes,
        "arrows": [(_curve(places[edge.source], places[edge.target]), edge.label) for edge in found.edges],
        "width": (len(columns) - 1) * ACROSS + WIDTH + 2 * MARGIN,
        "height": (tallest - 1) * DOWN + HEIGHT + 2 * MARGIN,
        "box_width": WIDTH,
        "box_height": HEIGHT,
        "truncated": found.truncated,
    }


def _looks(pages: Pages, nodes: list[graph.Node], now: datetime) -> dict[tuple[str, int | str], Look]:
    ids: dict[str, list[Any]] = {kind: [n.id for n in nodes if n.kind == kind] for kind in ("scheduler", "watcher")}
    outcomes = stats.recent_outcomes(ids["scheduler"], 5)
    looks: dict[tuple[str, int | str], Look] = {}
    for scheduler in Scheduler.objects.filter(pk__in=ids["scheduler"]).defer("params", "planned_params"):
        state, tone = summary.state(scheduler, outcomes[scheduler.pk], now)
        if state == "active":
            state, tone = ("succeeded", "good") if summary.last_verdict(outcomes[scheduler.pk]) else ("waiting", "idle")
        looks["scheduler", scheduler.pk] = Look(state, tone, pages.url("detail", scheduler.pk))
    for watcher in Watcher.objects.filter(pk__in=ids["watcher"]):
        state, tone = summary.watcher_state(watcher)
        looks["watcher", watcher.pk] = Look(f"watcher, {state}", tone, pages.url("change", watcher.pk, of=Watcher))
    return looks


def _curve(source: tuple[int, int], target: tuple[int, int]) -> str:
    (x1, y1), (x2, y2) = source, target
    x1, y1, y2 = x1 + WIDTH, y1 + HEIGHT // 2, y2 + HEIGHT // 2
    return f"M{x1} {y1} C{x1 + 22} {y1} {x2 - 22} {y2} {x2 - 1} {y2}"
