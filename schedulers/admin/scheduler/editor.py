"""Adding, changing and duplicating a scheduler, with the form's preview and pickers."""

from copy import copy
from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse
from django.template.response import TemplateResponse

from schedulers import permissions, stats
from schedulers.admin import lookups
from schedulers.admin.addresses import number
from schedulers.admin.conditional import check_unchanged
from schedulers.admin.fields import refusals
from schedulers.admin.pages import FORM, READ, WRITE, Pages, Route, actor, posted
from schedulers.admin.scheduler import summary
from schedulers.admin.scheduler.form import TIMES, SchedulerForm
from schedulers.errors import Conflict, error_message
from schedulers.models import TARGETS, Scheduler, SchedulerExecution
from schedulers.operations import preview, runs, schedules
from schedulers.operations.fields import SchedulerFields
from schedulers.process import clock
from schedulers.text import parsing
from schedulers.timing import forms, zones

FIRINGS = 6
PREVIEWED = ("schedule", "every", "timezone", "calendar_id", "closed_day", "jitter", "max_runs", "overlap", *TIMES)
TIME_BOXES = ("schedule", "interval", "minute", "weekday", "day", "time", "date_time")
UNTIMED = {
    "triggers": "It runs when its conditions are met.",
    "always": "A supervisor keeps one copy running, and restarts it if it ends.",
    "hand": "It runs only when somebody starts it.",
}


class EditorPages(Pages):
    routes: tuple[Route, ...] = (
        Route("add/", "add", "add", FORM),
        Route("<pk>/change/", "change", "view", FORM),
        Route("<int:pk>/duplicate/", "duplicate", "add", FORM),
        Route("preview/", "preview", permissions.EDIT, WRITE),
        Route("<int:pk>/preview/", "preview", permissions.EDIT, WRITE),
        Route("lookup/", "lookup", permissions.EDIT),
    )
    scheduler_form = SchedulerForm

    def add_page(self, request: HttpRequest) -> HttpResponse:
        target = {f"{kind}_id": number(request.GET.get(f"{kind}_id")) for kind in TARGETS}
        return self._edit(request, Scheduler(created_by_id=request.user.pk, **target), "Add scheduler")

    def change_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        if request.method in READ and not self.right("change").held_by(request.user):
            return HttpResponseRedirect(self.url("detail", scheduler.pk))
        self.right("change").require(request.user)
        return self._edit(request, scheduler, f"Edit {scheduler}")

    def duplicate_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        twin: Any = copy(scheduler)
        twin.pk, twin.name, twin.created_by_id = None, scheduler.name and f"{scheduler.name}-copy", request.user.pk
        return self._edit(request, twin, f"Duplicate {scheduler}")

    def lookup_page(self, request: HttpRequest) -> HttpResponse:
        return JsonResponse(lookups.find(request.GET.get("of", ""), request.GET.get("term", "")))

    def preview_page(self, request: HttpRequest, scheduler: Scheduler | None = None) -> HttpResponse:
        form = self.scheduler_form(request.POST, scheduler or Scheduler(), request.user, self.lookup_url)
        form.is_valid()
        try:
            context = _preview(form)
        except ValidationError as error:
            context = {"refusal": " ".join(error.messages)}
        return TemplateResponse(request, "onbeat/admin/parts/preview.html", context | {"commands": form.commands()})

    def _edit(self, request: HttpRequest, source: Scheduler, title: str) -> HttpResponse:
        form = self.scheduler_form(posted(request), source, request.user, self.lookup_url)
        if form.is_valid():
            with refusals(form, form.places):
                return self._saved(request, self._store(request, form))
        stored = [source.pk] if source.pk else []
        return self.render(
            request,
            "scheduler_form",
            title,
            form=form,
            scheduler=source,
            trail=self.trail(source if stored else None),
            preview_url=self.url("preview", *stored),
            add_urls={
                kind: self.url("add", of=m)
                for kind, m in TARGETS.items()
                if permissions.to("add", m).held_by(request.user)
            },
        )

    def _store(self, request: HttpRequest, form: SchedulerForm) -> Scheduler:
        source, values = form.source, form.values()
        permissions.check_scheduler(request.user, values, source if source.pk else None)
        if not source.pk:
            return schedules.create(values | ({"status": False} if "_test" in request.POST else {}), by=actor(request))
        check_unchanged(form, source)
        return schedules.update(source, values, by=actor(request), version=source.version)

    def _saved(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        message, url = f"Saved {scheduler}.", self.url("detail", scheduler.pk)
        if "_test" in request.POST:
            try:
                permissions.check_run(request.user)
                url = self.url("detail", runs.run(scheduler, by=actor(request)).pk, of=SchedulerExecution)
            except (Conflict, ValidationError) as error:
                self.message_user(request, f"It could not be run. {error_message(error)}", "error")
        else:
            message += f" {summary.outlook(scheduler, clock.now())}"
        return self.done(request, message, url)


def _preview(form: SchedulerForm) -> dict[str, object]:
    """It needs no target, so the preview works from the first keystroke."""
    if words := UNTIMED.get(form.cleaned_data.get("starts", "")):
        return {"sentence": words}
    if box := next((name for name in TIME_BOXES if name in form.errors), None):
        return {
            "refusal": f"{form[box].label}: {form.errors[box][0]}"
            if form[box].data
            else "Say when it runs, and see it here."
        }
    typed = form.typed()
    values = parsing.parse(SchedulerFields, {name: typed[name] for name in PREVIEWED}).given()
    draft = Scheduler(
        pk=form.source.pk, run_count=form.source.run_count, **{**values, "timezone": values["timezone"] or ""}
    )
    with parsing.timing_errors():
        draft.schedule = forms.read(draft.every).expression if draft.every else draft.schedule
        for name in filter(values.get, TIMES):
            setattr(draft, name, zones.moment(getattr(draft, name), zones.zone(draft.zone_name)))
    found = preview.of_scheduler(draft, {"count": FIRINGS})
    return {
        "sentence": found.description,
        "firings": found.next,
        "zone": found.timezone,
        "refusal": "" if found.next else "It would never fire from now on.",
        "held": _held(typed),
        "warning": summary.overrun(draft, _like_runs(form.source.pk, typed), found.next),
    }


def _held(typed: dict[str, object]) -> str:
    """What on the form keeps the previewed runs from being made."""
    if typed["stage"] == "development":
        return "These runs will not be made while its stage is Development."
    return "" if typed["status"] else "These runs will not be made unless Enabled is ticked."


def _like_runs(pk: int | None, typed: dict[str, object]) -> list[stats.RecentRun]:
    """Its own recent runs, or for a new scheduler those of others with the same target."""
    target = {field: typed[field] for kind in TARGETS if typed[field := f"{kind}_id"]}
    others = Scheduler.objects.filter(**target).values_list("pk", flat=True)[:5] if target else []
    return [run for found in stats.recent_outcomes([pk] if pk else list(others), 20).values() for run in found]
