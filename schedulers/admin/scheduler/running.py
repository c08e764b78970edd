"""The buttons on a scheduler's page."""

from django import forms
from django.http import HttpRequest, HttpResponse

from schedulers import permissions
from schedulers.admin.corrections import ParamsForm
from schedulers.admin.fields import LocalTime, refusals
from schedulers.admin.pages import FORM, WRITE, Pages, Route, actor, posted
from schedulers.admin.scheduler import summary
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.operations import backfill, runs, schedules, services, stages
from schedulers.process import clock
from schedulers.text.wording import counted


class RunForm(ParamsForm):
    at = LocalTime(label="Start at", help_text="In the scheduler's zone. Leave it empty to start now.")


class BackfillForm(forms.Form):
    start = LocalTime(label="From", required=True, help_text="In the scheduler's zone.")
    end = LocalTime(label="To", required=True)
    rerun = forms.TypedChoiceField(
        label="Slots that already ran",
        choices=[("", "Leave them alone"), ("failed", "Rerun those that did not succeed"), ("all", "Rerun them all")],
        required=False,
        empty_value=None,
    )
    confirm = forms.BooleanField(label="Also where history has been pruned", required=False)


class RunningPages(Pages):
    routes: tuple[Route, ...] = (
        Route("<int:pk>/run/", "run", permissions.OPERATE, WRITE),
        Route("<int:pk>/run-with/", "run_with", permissions.EDIT, FORM),
        Route("<int:pk>/backfill/", "backfill", permissions.OPERATE, FORM),
        Route("<int:pk>/pause/", "pause", permissions.OPERATE, WRITE),
        Route("<int:pk>/resume/", "resume", permissions.OPERATE, WRITE),
        Route("<int:pk>/restart/", "restart", permissions.OPERATE, WRITE),
        Route("<int:pk>/promote/", "promote", permissions.EDIT, WRITE),
        Route("<pk>/delete/", "delete", "delete", FORM),
    )

    def run_page(self, request: HttpRequest, scheduler: Scheduler, **asked: object) -> HttpResponse:
        began = clock.now()
        execution = runs.run(scheduler, asked, by=actor(request))
        merged = f"Made no new run: {scheduler} merges requests that are alike, and this run was already waiting."
        message = merged if execution.executed_at < began else f"Made a run of {scheduler}."
        return self.done(request, message, self.url("detail", execution.pk, of=SchedulerExecution))

    def run_with_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        def run(values: dict[str, object]) -> HttpResponse:
            with form.applying(request, scheduler.pk):
                return self.run_page(request, scheduler, params=values["params"], replace_params=True, at=values["at"])

        form = RunForm(posted(request), scheduler.params)
        return self.ask(request, "Run with other params", form, run, trail=self.trail(scheduler), button="Run")

    def backfill_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        form, plan = BackfillForm(posted(request)), None
        if form.is_valid():
            with refusals(form):
                # The preview stays on the page if the real request is refused.
                plan = backfill.backfill(scheduler, {**form.cleaned_data, "dry_run": True}, by=actor(request))
                if "previewed" in request.POST:
                    shown = request.POST["previewed"]
                    plan = backfill.backfill(scheduler, form.cleaned_data, by=actor(request), previewed=shown)
                if not plan.dry_run:
                    queued = counted(len(plan.slots), "run")
                    return self.done(request, f"Queued {queued}, oldest first.", self.url("detail", scheduler.pk))
        lead = "Run the slots of a past range that never ran, or run them again. What follows this scheduler runs too."
        page = {"form": form, "plan": plan, "zone": scheduler.zone_name, "trail": self.trail(scheduler), "lead": lead}
        return self.render(request, "backfill", "Backfill", **page)

    def pause_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        schedules.pause(scheduler, by=actor(request))
        return self.done(request, "Paused. Runs that were already made go on.", self.url("detail", scheduler.pk))

    def resume_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        outlook = summary.outlook(schedules.resume(scheduler, by=actor(request)), clock.now())
        return self.done(request, f"Enabled. {outlook}", self.url("detail", scheduler.pk))

    def restart_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        services.restart(scheduler, by=actor(request))
        return self.done(request, "Asked its supervisor to restart it.", self.url("detail", scheduler.pk))

    def promote_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        stages.promote(scheduler, by=actor(request))
        return self.done(request, "Promoted to production. It can now be scheduled.", self.url("detail", scheduler.pk))

    def delete_page(self, request: HttpRequest, scheduler: Scheduler) -> HttpResponse:
        def delete(values: object) -> HttpResponse:
            schedules.delete(scheduler, by=actor(request))
            return self.done(request, f"Deleted {scheduler}.", self.url("changelist"))

        lead = "Its waiting runs are cancelled, and its history is kept. To stop it for a while, pause it instead."
        page = {"trail": self.trail(scheduler), "lead": lead, "button": "Delete", "button_class": "is-bad"}
        return self.ask(request, f"Delete {scheduler}?", forms.Form(posted(request)), delete, **page)
