"""One scheduler's page."""

from contextlib import suppress

from django import forms
from django.db.models import prefetch_related_objects
from django.http import HttpRequest, HttpResponse, JsonResponse

from schedulers import stats, why
from schedulers.admin import charts, logs, markup
from schedulers.admin.addresses import check_names, given_id
from schedulers.admin.executions import history_of
from schedulers.admin.fields import LocalTime, refusals
from schedulers.admin.listing import Page
from schedulers.admin.pages import Pages, Route, refreshing
from schedulers.admin.scheduler import graph, next_runs, summary
from schedulers.lifecycle import options
from schedulers.models import ConcurrencyLimit, Scheduler, SchedulerExecution, Step
from schedulers.operations import preview, services
from schedulers.process import clock
from schedulers.text import wording
from schedulers.timing.errors import TimingError
from schedulers.triggers import state as condition_states

CHARTED = 50
HISTORY = 12


class WhyForm(forms.Form):
    at = LocalTime(label="It should have run at")


class DetailPages(Pages):
    routes: tuple[Route, ...] = (
        Route("<int:pk>/", "detail"),
        Route("<int:pk>/log/", "log"),
        Route("<int:pk>/log.txt", "whole_log"),
    )

    def detail_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        check_names(request.GET, ["before", "after", *WhyForm.base_fields])
        now = clock.now()
        prefetch_related_objects([scheduler], *summary.RELATED)
        kind, target = summary.target(scheduler)
        outcomes = stats.recent_outcomes([scheduler.pk], CHARTED)[scheduler.pk]
        history = history_of(SchedulerExecution.objects.defer("params", "inputs", "result"), scheduler.pk)
        flow, picture = options.flow_of(scheduler), graph.picture(self, scheduler, now)
        return self.render(
            request,
            "scheduler",
            scheduler,
            scheduler=scheduler,
            zone=scheduler.zone_name,
            trail=self.trail(),
            state=markup.badge(*summary.state(scheduler, outcomes, now)),
            resumable=not scheduler.status or (scheduler.paused_until or now) > now,
            schedule_words=summary.schedule(scheduler),
            next_run=next_runs.of([scheduler], now).get(scheduler.pk),
            kind=kind,
            target=target,
            target_url=target and self.url("change", target.pk, of=type(target)),
            stats=stats.scheduler_stats(scheduler),
            durations=self._durations(scheduler, outcomes),
            listed=Page(history, request.GET, HISTORY),
            graph=picture,
            is_pipeline=picture or Step.objects.filter(execution_id__in=[run.id for run in outcomes]).exists(),
            flow=flow,
            limit=flow.concurrency_limit_id and ConcurrencyLimit.objects.filter(pk=flow.concurrency_limit_id).first(),
            conditions=condition_states.of(scheduler, now),
            audit_url=self.audit_url(request, scheduler),
            refresh=5,
            overrun=_overrun(scheduler, outcomes),
            more_tools=self.more_tools(request, scheduler),
            **self._service(request, scheduler),
            **_why(request, scheduler),
        )

    def more_tools(self, request: HttpRequest, scheduler: Scheduler) -> list[tuple[str, str]]:
        """The less used links on a scheduler's page."""
        offered = {
            "run_with": not scheduler.stay_alive and "Run with other params",
            "backfill": scheduler.schedule and "Backfill",
            "duplicate": "Duplicate",
        }
        return [
            (label, self.url(name, scheduler.pk))
            for name, label in offered.items()
            if label and self.may(request, name)
        ]

    def log_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        check_names(request.GET, ["after"])
        text, after = services.log(scheduler, given_id(request.GET, "after") or 0)
        return JsonResponse({"text": text[-logs.SHOWN_BYTES :], "after": after, "more": True})

    def whole_log_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        check_names(request.GET, [])
        return logs.plain(services.log(scheduler)[0])

    def _service(self, request: HttpRequest, scheduler: Scheduler) -> dict[str, object]:
        if not scheduler.stay_alive:
            return {}
        status = services.get(scheduler)
        text, after = ("", 0) if refreshing(request) else services.log(scheduler)
        log = logs.Tail(text[-logs.SHOWN_BYTES :], after, len(text) > logs.SHOWN_BYTES)
        state = summary.service_state(scheduler, status, clock.now())
        return {"service": status, "log": log, "service_state": markup.badge(*state)}

    def _durations(self, scheduler: Scheduler, outcomes: list[stats.RecentRun]) -> dict[str, object] | None:
        executions = self.url("changelist", of=SchedulerExecution)
        bars = [
            charts.Bar(
                summary.title(run, scheduler.zone_name),
                [(run.state, run.duration or 1e-6)],
                url=f"{executions}{run.id}/",
            )
            for run in outcomes
            if run.duration is not None
        ]
        return charts.of_seconds("Duration of each recent run", bars, CHARTED // 2) if bars else None


def _overrun(scheduler: Scheduler, outcomes: list[stats.RecentRun]) -> str:
    # Plain SQL may have broken its calendar, which beat has yet to notice.
    with suppress(TimingError):
        if not (scheduler.problem or scheduler.unplanned):
            return summary.overrun(scheduler, outcomes, preview.upcoming(scheduler, 6))
    return ""


def _why(request: HttpRequest, scheduler: Scheduler) -> dict[str, object]:
    form, explanation = WhyForm(request.GET), None
    form.fields["at"].help_text = f"In {wording.zone_of(scheduler.zone_name)}."
    if form.is_valid():
        with refusals(form):
            explanation = why.explain(scheduler, form.cleaned_data["at"])
    return {"why_form": form, "why": explanation}
