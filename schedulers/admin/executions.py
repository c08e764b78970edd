"""The history, one execution, and the dead letters."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db.models import Case, F, Prefetch, Q, When
from django.http import HttpRequest, HttpResponse, JsonResponse

from schedulers import conf, db, permissions, stats, why
from schedulers.admin import bulk, logs, pipelines, timeline, tree
from schedulers.admin.addresses import check_names, given_id, id_in_address, number
from schedulers.admin.corrections import ParamsForm
from schedulers.admin.fields import refusals
from schedulers.admin.history import SearchForm
from schedulers.admin.listing import Action, Listed, ListPages
from schedulers.admin.pages import FORM, WRITE, Route, Trail, actor, posted, refreshing
from schedulers.admin.sorting import Orders, Sort, SortedPages, scheduler_label
from schedulers.errors import Conflict
from schedulers.models import TARGETS, Scheduler, SchedulerExecution, Target
from schedulers.models.execution import DEAD_LETTER
from schedulers.operations import deleted, history, reruns, runs, selection
from schedulers.operations.param_edits import Edit
from schedulers.operations.selection import Executions
from schedulers.pipelines import approvals
from schedulers.process import clock
from schedulers.text.wording import counted
from schedulers.triggers import types

CAUSES_SHOWN = 30
#: Capped, since a job that polls with `Snooze` may make any number of attempts.
ATTEMPTS_SHOWN = 100
RETRIABLE = Q(state="failed", scheduler_id__in=Scheduler.objects.values("pk"))
CAUSES = {
    "cron": "Its schedule",
    "date": "Its one-time date",
    "catch-up": "A missed slot, caught up",
    "backfill": "A backfill",
    "manual": "Started by hand or by a program",
    "trigger": "Its triggers",
    "child": "A step of its parent",
    "rerun": "A rerun",
}


def with_schedulers(executions: Executions) -> Executions:
    """For a list. A scheduler that was deleted reads as None."""
    names = Scheduler.objects.only("name", "description", "timezone")
    return executions.defer("params", "inputs", "result").prefetch_related(Prefetch("scheduler", names))


def history_of(executions: Executions, scheduler_id: int | None) -> Executions:
    if not scheduler_id:
        return executions.none()
    return executions & selection.newest(selection.executions(selection.ExecutionFilter(scheduler_id=scheduler_id)))


class ExecutionPages(SortedPages[SchedulerExecution], pipelines.PipelinePages):
    routes: tuple[Route, ...] = (
        *ListPages.routes,
        *pipelines.PipelinePages.routes,
        Route("dead-letters/", "dead_letters"),
        Route("<int:pk>/", "detail"),
        Route("<pk>/change/", "change"),
        Route("<int:pk>/log/", "log"),
        Route("<int:pk>/log.txt", "whole_log"),
        Route("<int:pk>/cancel/", "cancel", permissions.OPERATE, WRITE),
        Route("<int:pk>/retry/", "retry", permissions.OPERATE, WRITE),
        Route("<int:pk>/dismiss/", "dismiss", permissions.OPERATE, WRITE),
        Route("<int:pk>/correct/", "correct", permissions.EDIT, FORM),
    )
    row_page = "detail"
    list_template = "execution_list"
    detail_template = "execution"
    search_help_text = "An execution's id, or a scheduler's exact name"
    scopes = ("scheduler_id", "parent_step_id", "like")
    orders: Orders = {
        # `queue` is NULL only for a deleted scheduler. Its name is only in the audit log, so its runs come last.
        "scheduler": Case(When(scheduler__queue__isnull=False, then=scheduler_label("scheduler__"))),
        "state": F("state"),
        "due": F("scheduled_for"),
        "duration": db.Microseconds("finished_at") - db.Microseconds("started_at"),
    }
    indexed_orders = ("due",)
    newest_first = True
    bulk = (
        Action("retry", "Retry", changes=RETRIABLE),
        Action("correct", "Retry with corrected params", permissions.EDIT, RETRIABLE, asks=True),
        Action("dismiss", "Dismiss", changes=DEAD_LETTER),
        Action("cancel", "Cancel", changes=Q(phase__isnull=False)),
    )

    def scope(self, rows: Executions, name: str, value: str) -> Executions:
        key = id_in_address(name, value)
        if name == "parent_step_id":
            return rows.filter(parent_step_id=key)
        if name == "scheduler_id":
            # The search form applies this filter, since it decides which index is read.
            return rows if key else rows.none()
        # Leave out dead letters newer than the one that the page showed, since the user has not seen them.
        return rows.filter(pk__lte=key) & stats.dead_letters_like(key)

    def search(self, rows: Executions, text: str) -> Executions:
        if key := number(text.lstrip("#")):
            return rows.filter(pk=key)
        return rows if deleted.by_name(text) else rows.none()

    def reads(self, name: str) -> bool:
        return super().reads(name) or SearchForm.reads(name)

    def ordered(self, request: HttpRequest, rows: Executions, sort: Sort | None) -> Listed[SchedulerExecution]:
        listed = (form := SearchForm(request.GET)).page(rows, sort)
        listed.form = form
        return listed

    def matching(self, request: HttpRequest, rows: Executions) -> Executions:
        return SearchForm(request.GET).matching(rows, selected=request.POST.get("select_across") != "1")

    def shown(self, rows: Executions) -> Executions:
        return with_schedulers(rows)

    def describe(self, request: HttpRequest, rows: list[SchedulerExecution]) -> dict[str, object]:
        deleted.fill_in(rows)
        return {}

    def retry_chosen(self, request: HttpRequest, rows: Executions, edit: Edit | None = None) -> HttpResponse:
        retry = partial(runs.retry_many, corrections=edit)
        return self._each(request, rows, retry, "Retrying", "failed run", " that can be retried")

    def dismiss_chosen(self, request: HttpRequest, rows: Executions) -> HttpResponse:
        return self._each(request, rows, runs.dismiss_many, "Dismissed", "dead letter")

    def cancel_chosen(self, request: HttpRequest, rows: Executions) -> HttpResponse:
        return self._each(request, rows, runs.cancel_many, "Cancelled", "unfinished run")

    def correct_chosen(self, request: HttpRequest, rows: Executions) -> HttpResponse:
        """The newest run's params are edited, and the same edit is shown for each run before it is made."""
        page = bulk.listing(request, rows)
        if len(page["owners"]) > 1:
            raise Conflict("Those runs belong to several schedulers. Correct the params of one scheduler at a time.")
        newest = page["rows"][0]
        form = ParamsForm(request.POST if "params" in request.POST else None, newest.params)
        form.fields["params"].help_text = f"Those of {newest}. Each run gets what you change, and keeps the rest."
        digest = ""
        if form.is_valid():
            digest = str(db.digest(page["carried"], newest.params, form.cleaned_data["params"]))
            if request.POST.get("previewed") == digest:
                with refusals(form), form.applying(request, newest.scheduler_id):
                    response = self.retry_chosen(request, rows, form.edit)
                    response["Location"] = self.url("dead_letters")
                    return response
            for run in page["rows"]:
                vars(run)["corrected"] = form.edit.onto(run.params)
        trail = [("Dead letters", self.url("dead_letters"))]
        return self.render(
            request, "corrections", "Retry with corrected params", form=form, trail=trail, digest=digest, **page
        )

    def _each(
        self,
        request: HttpRequest,
        rows: Executions,
        operation: Callable[..., int],
        verb: str,
        noun: str,
        which: str = "",
    ) -> HttpResponse:
        ids = list(rows.order_by("pk").values_list("pk", flat=True)[: conf.MAX_LIST_ITEMS + 1])
        count = operation(SchedulerExecution.objects.filter(pk__in=ids[: conf.MAX_LIST_ITEMS]), by=actor(request))
        if not count:
            raise Conflict(f"Nothing was changed: you chose no {noun}{which}.")
        more = " That is the most at one time; do it again for the rest." if len(ids) > conf.MAX_LIST_ITEMS else ""
        response = self.done(request, f"{verb} {counted(count, noun)}.{more}")
        if "like" in request.GET:
            # The list's address names one dead letter as the example of its cause, and that one may just have been
            # dealt with.
            response["Location"] = self.url("dead_letters")
        return response

    def dead_letters_page(self, request: HttpRequest) -> HttpResponse:
        check_names(request.GET, [])
        causes = stats.dead_letter_causes(CAUSES_SHOWN)
        names = Scheduler.objects.only("name", "description").in_bulk([cause.scheduler_id or 0 for cause in causes])
        gone = deleted.stand_ins({cause.scheduler_id for cause in causes if cause.scheduler_id} - names.keys())
        shown = [
            (
                cause,
                names.get(cause.scheduler_id),
                gone.get(cause.scheduler_id or 0),
                self.url("changelist", like=cause.example_id),
            )
            for cause in causes
        ]
        lead = "Runs that failed for good, grouped by scheduler and cause. Each stays until it is retried or dismissed."
        return self.render(request, "dead_letters", "Dead letters", causes=shown, lead=lead, refresh=10)

    def detail_page(self, request: HttpRequest, execution: SchedulerExecution) -> HttpResponse:
        scheduler = Scheduler.objects.filter(pk=execution.scheduler_id or 0).first()
        if scheduler:
            execution.scheduler = scheduler
        deleted.fill_in([execution])
        attempts, now = history.attempts(execution, execution.attempt - ATTEMPTS_SHOWN), clock.now()
        is_waiting = execution.phase not in (None, "running")
        asked = approvals.waiting().filter(execution=execution)[: pipelines.APPROVALS_SHOWN]
        return self.render(
            request,
            self.detail_template,
            execution,
            execution=execution,
            scheduler=scheduler,
            zone=execution.scheduler and execution.scheduler.zone_name,
            cause=CAUSES.get(execution.cause, execution.cause),
            target=self._target(request, execution),
            trail=self._trail(execution.scheduler),
            attempts=timeline.spans(attempts, now),
            traceback=next((attempt for attempt in reversed(attempts) if attempt["traceback"]), None),
            tree=tree.rows(execution, now),
            standing=why.standing(execution, scheduler, now) if scheduler and is_waiting else None,
            approvals=[] if execution.finished else pipelines.waiting_approvals(request, list(asked)),
            parent=execution.parent_id and SchedulerExecution.objects.filter(pk=execution.parent_id).first(),
            rerun_of=reruns.first_id(execution),
            may_rerun=scheduler and not reruns.refusal(execution) and self.may(request, "rerun"),
            inputs=[(types.summary(cause), cause.get("execution_id")) for cause in execution.inputs or ()],
            log=None if refreshing(request) else logs.tail(execution),
            audit_url=self.audit_url(request, execution),
            refresh=0 if execution.finished else 3 if execution.phase == "suspended" else 1.5,
            **self.about(request, execution),
        )

    change_page = detail_page

    def about(self, request: HttpRequest, execution: SchedulerExecution) -> dict[str, object]:
        """Extra template context for the execution's page."""
        return {}

    def log_page(self, request: HttpRequest, execution: SchedulerExecution) -> HttpResponse:
        check_names(request.GET, ["step", "after"])
        # The execution was read first, so if it had ended, all of its log is here.
        step = request.GET.get("step", "").replace("\0", "") or None
        piece = logs.tail(execution, given_id(request.GET, "after") or 0, step)
        gap = "\n--- output left out; see the whole log ---\n" if piece.cut else ""
        return JsonResponse({"text": gap + piece.text, "after": piece.after, "more": not execution.finished})

    def whole_log_page(self, request: HttpRequest, execution: SchedulerExecution) -> HttpResponse:
        check_names(request.GET, ["step"])
        step = request.GET.get("step")
        return logs.plain("".join(text for chunk, text in history.log_pieces(execution) if step in (None, chunk.step)))

    def cancel_page(self, request: HttpRequest, execution: SchedulerExecution) -> HttpResponse:
        ended = runs.cancel(execution.pk, by=actor(request)).finished
        return self.done(request, "Cancelled." if ended else "Asked it to stop.", self.url("detail", execution.pk))

    def retry_page(self, request: HttpRequest, execution: SchedulerExecution, edit: Edit | None = None) -> HttpResponse:
        runs.retry(execution.pk, edit, by=actor(request))
        return self.done(request, "Sent it back to its queue.", self.url("detail", execution.pk))

    def dismiss_page(self, request: HttpRequest, execution: SchedulerExecution) -> HttpResponse:
        runs.dismiss(execution.pk, by=actor(request))
        return self.done(request, "Dismissed.", self.url("detail", execution.pk))

    def correct_page(self, request: HttpRequest, execution: SchedulerExecution) -> HttpResponse:
        def retry(values: dict[str, Any]) -> HttpResponse:
            with form.applying(request, execution.scheduler_id):
                return self.retry_page(request, execution, Edit(values["params"]))

        form = ParamsForm(posted(request), execution.params)
        page = {"trail": self.trail(execution), "lead": execution.failed_reason, "button": "Retry"}
        return self.ask(request, "Retry with corrected params", form, retry, **page)

    def _trail(self, scheduler: Scheduler | None) -> Trail:
        own = [(str(scheduler), self.url("changelist", scheduler_id=scheduler.pk))] if scheduler else []
        return [*self.trail(), *own]

    def _target(self, request: HttpRequest, execution: SchedulerExecution) -> tuple[Target, str] | None:
        model = TARGETS.get(execution.kind)
        target = model.objects.filter(pk=execution.target_id or 0).first() if model else None
        return (target, self.url("change", target.pk, of=model)) if target else None
