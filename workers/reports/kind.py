"""The `report` kind of target."""

from collections.abc import Mapping
from functools import partial

from schedulers.errors import invalid
from schedulers.models import Report, Scheduler
from schedulers.operations import deferred_checks
from schedulers.text import wording
from workers.delivery.kind import Delivered, runs_by_itself
from workers.jobs.job import Job, Preparation
from workers.reports import controllers, options, placeholders


class ReportKind(Delivered):
    def check_definition(self, target: Report) -> None:
        if target.controller and (target.query or target.data_source):
            raise invalid("controller", "Give a controller, or a query and its data source, but not both.")
        if target.controller and target.controller not in controllers.registered:
            raise invalid("controller", controllers.unknown(target.controller))
        if target.data_source:
            placeholders.check(target.query, target.data_source.vendor)
            if added := set(options.parameters(target)) - set(options.parameters(_stored(target))):
                deferred_checks.run(partial(_check_schedulers_give, target, added))
        elif target.query:
            raise invalid("data_source", "A query needs a data source.")

    def check_params(self, target: Report, params: Mapping[str, object], *, complete: bool) -> None:
        options.read(target, params, complete=complete)

    def always_sends(self, scheduler: Scheduler) -> bool:
        """A controller may do other work, and have nothing to deliver."""
        return bool(scheduler.report and scheduler.report.query) and not (scheduler.params or {}).get("controller")

    def prepare(self, target: Report) -> Preparation:
        # The memory that rendering takes goes back to the system when the process ends.
        return Preparation(isolated=True)

    def run(self, target: Report, job: Job[object]) -> dict[str, object] | None:
        from workers.reports import running

        return running.run(target, job)


def _stored(report: Report) -> Report | None:
    return Report.objects.filter(pk=report.pk).first() if report.pk else None


def _check_schedulers_give(report: Report, names: set[str]) -> None:
    schedulers = list(filter(runs_by_itself, report.schedulers.all())) if report.pk else []
    for name in sorted(names):
        if lacking := [scheduler for scheduler in schedulers if _lacks(scheduler.params or {}, name)]:
            cause = f"The query of {report} now uses :{name}, which {wording.some_of(lacking)} would not give it."
            raise invalid("query", f"{cause} Add {name} to their report_params first.")


def _lacks(params: object, name: str) -> bool:
    return isinstance(params, dict) and not params.get("controller") and name not in (params.get("report_params") or {})
