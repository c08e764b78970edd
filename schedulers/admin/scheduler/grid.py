"""The pipeline page: a row for each scheduler of a chain and each of its steps, and a column for each slot."""

from datetime import datetime, timedelta
from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict
from django.utils.http import urlencode

from schedulers import db, permissions
from schedulers.admin import logs, tree
from schedulers.admin.addresses import BadAddress, check_names, given_id
from schedulers.admin.pages import Pages, Route, refreshing
from schedulers.db.expressions import EPOCH
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.operations import grids, reruns, trees
from schedulers.process import clock
from schedulers.text import wording

#: So that colour is not all that tells the states apart.
MARKS = {
    "succeeded": "✓",
    "failed": "✕",
    "running": "▸",
    "retrying": "↻",
    "pending": "…",
    "suspended": "‖",
    "waiting": "‖",
    "cancelled": "⊘",
    "skipped": "»",
}
RUNS_SHOWN = 10


class GridPages(Pages):
    routes: tuple[Route, ...] = (Route("<int:pk>/pipeline/", "pipeline"),)

    def pipeline_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        check_names(request.GET, ["before", "after", "run", "step"])
        grid = grids.of(scheduler, _slot(request.GET, "before"), _slot(request.GET, "after"))
        paging = {name: request.GET[name] for name in ("before", "after") if name in request.GET}
        chosen = self._chosen(request, {scheduler.pk, *(row.scheduler_id for row in grid.rows)})
        marked = chosen and (chosen["run"].pk, chosen["step"] and chosen["step"].name)

        def cell(row: grids.Row, column: list[datetime]) -> dict[str, object]:
            slot = grid.slot_of(row, column)
            label = f"{row.step or row.scheduler}, {wording.stamp(slot, scheduler.zone_name)}"
            if (found := row.cells.get(slot)) is None:
                why_url = "" if row.step else self.url("detail", row.scheduler_id, at=slot.isoformat())
                return {"label": f"{label}: no run. Ask why", "why_url": why_url}
            query: dict[str, Any] = {**paging, "run": found.execution_id} | ({"step": row.step} if row.step else {})
            others = f", the newest of {found.runs:,} runs, of which {found.failures:,} failed"
            return {
                "label": f"{label}: {found.state}{others if found.runs > 1 else ''}",
                "url": f"?{urlencode(query)}#cell",
                "found": found,
                "mark": MARKS.get(found.state, "?"),
                "is_chosen": marked == (found.execution_id, row.step),
            }

        zone = wording.zone_of(scheduler.zone_name)
        return self.render(
            request,
            "pipeline",
            f"Pipeline of {scheduler}",
            scheduler=scheduler,
            zone=scheduler.zone_name,
            trail=self.trail(scheduler),
            slots=[(slot, _heading(slot.astimezone(zone))) for slot in map(max, grid.columns)],
            rows=[(row, [cell(row, column) for column in grid.columns]) for row in grid.rows],
            truncated=grid.truncated,
            listed={
                "newer": grid.has_newer and grid.columns and db.microseconds(max(grid.columns[0])),
                "older": grid.has_older and grid.columns and db.microseconds(min(grid.columns[-1])),
            },
            is_paged=bool(paging),
            marks={state: mark for state, mark in MARKS.items() if state != "waiting"},
            chosen=chosen,
            refresh=5,
        )

    def _chosen(self, request: HttpRequest, shown: set[int]) -> dict[str, Any] | None:
        """What is shown of the cell that was clicked."""
        runs = SchedulerExecution.objects.filter(scheduler_id__in=shown)
        key, asked_step = given_id(request.GET, "run"), request.GET.get("step", "").replace("\0", "")
        if asked_step and key is None:
            raise BadAddress("step needs a run.")
        if (run := runs.filter(pk=key or 0).first()) is None:
            return None
        step = run.steps.filter(name=asked_step).last()
        if asked_step and not step:
            return None
        branch = step and trees.of_step(step)
        # A call or a map prints nothing itself, so the log is a child's: a failed one, if there is one.
        logged = branch.children[0].run if branch and branch.children else run
        name = step.name if step and logged == run else None
        only_step: dict[str, Any] = {"step": name} if name else {}
        others = grids.runs_for(run.scheduler_id, run.scheduled_for, RUNS_SHOWN) if run.scheduler_id else []
        return {
            "run": run,
            "step": step,
            "branch": branch,
            "remark": step and tree.remark(step),
            "logged": logged,
            "log": None if refreshing(request) else logs.tail(logged, step=name),
            "log_url": self.url("log", logged.pk, of=SchedulerExecution, **only_step),
            "whole_log_url": self.url("whole_log", logged.pk, of=SchedulerExecution, **only_step),
            "follow": not logged.finished,
            "others": [] if step else [other for other in others if other != run],
            "may_rerun": permissions.OPERATE.held_by(request.user) and not reruns.refusal(run),
        }


def _slot(query: QueryDict, name: str) -> datetime | None:
    """Slots are paged by their microseconds since 1970."""
    try:
        return EPOCH + timedelta(microseconds=count) if (count := given_id(query, name)) is not None else None
    except OverflowError:
        raise BadAddress(f"{name} is not a slot that this page's links gave.") from None


def _heading(local: datetime) -> list[str]:
    """The lines of a column's heading, with the year unless it is this one."""
    year = [] if local.year == clock.now().astimezone(local.tzinfo).year else [str(local.year)]
    return [*year, f"{local.day} {local:%b}", f"{local:%H:%M}"]
