"""What is done to many schedulers at once."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import groupby
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse

from schedulers import conf, db, permissions
from schedulers.admin import bulk
from schedulers.admin.listing import Action, ListPages
from schedulers.admin.pages import actor
from schedulers.admin.scheduler.running import BackfillForm
from schedulers.errors import Conflict, error_message
from schedulers.models import Scheduler
from schedulers.models.audit import Actor
from schedulers.operations import backfill, runs, schedules
from schedulers.operations.editing import PAUSE
from schedulers.operations.fields import SchedulerFields
from schedulers.text import parsing, wording
from schedulers.timing import zones

#: Running and backfilling take one operation for each scheduler, and all must fit in one request.
MOST_AT_ONCE = 1000
REFUSALS_SHOWN = 5
REFUSALS = (Conflict, ObjectDoesNotExist, ValidationError)
CHANGEABLE = {"queue": "Queue", "app": "App", "priority": "Priority", "timezone": "Time zone"}

#: The schedulers that were refused, each with the cause.
Refused = dict[Scheduler, str]
#: Does something to the chosen schedulers.
BulkAction = Callable[[list[Scheduler], Actor], Refused]


class ChangeForm(forms.Form):
    field = forms.ChoiceField(label="Change their", choices=list(CHANGEABLE.items()))
    value = forms.CharField(label="To", required=False, help_text="Leave it empty for the default.")


class BulkPages(ListPages[Scheduler]):
    bulk = (
        Action("run", "Run now"),
        Action("pause", "Pause", changes=Q(status=True)),
        Action("resume", "Resume", changes=~Q(status=True, paused_until=None)),
        Action("backfill", "Backfill", changes=Q(schedule__isnull=False), asks=True),
        Action("change", "Change", permissions.EDIT, asks=True),
        Action("delete", "Delete", permissions.to("delete", Scheduler), asks=True),
    )

    def run_chosen(self, request: HttpRequest, rows: QuerySet[Scheduler]) -> HttpResponse:
        return self._each(request, rows, partial(_one_by_one, runs.run), "Started")

    def pause_chosen(self, request: HttpRequest, rows: QuerySet[Scheduler]) -> HttpResponse:
        return self._each(request, rows, _updating(PAUSE), "Paused")

    def resume_chosen(self, request: HttpRequest, rows: QuerySet[Scheduler]) -> HttpResponse:
        return self._each(request, rows, _updating(schedules.RESUME), "Resumed")

    def delete_chosen(self, request: HttpRequest, rows: QuerySet[Scheduler]) -> HttpResponse:
        if "post" in request.POST:
            # Newest first, since those are mostly the ones that others trigger.
            return self._each(request, rows, _delete, "Deleted", order="-pk")
        lead = "Their waiting runs are cancelled, and their history is kept. This cannot be undone."
        page = {"lead": lead, "button": "Delete", "button_class": "is-bad", **bulk.listing(request, rows)}
        return self.render(request, "confirm", "Delete?", trail=self.trail(), **page)

    def change_chosen(self, request: HttpRequest, rows: QuerySet[Scheduler]) -> HttpResponse:
        def change(typed: dict[str, Any]) -> HttpResponse:
            value = typed["value"] or SchedulerFields.model_fields[typed["field"]].default
            # A value that suits no scheduler is an error on the form, which keeps the selection.
            asked = parsing.parse(SchedulerFields, {typed["field"]: value})
            with parsing.timing_errors():
                zones.zone(asked.timezone) if asked.timezone else None
            return self._each(request, rows, _updating(asked.given()), "Changed")

        form = ChangeForm(request.POST if "post" in request.POST else None)
        page = {"template": "confirm", "button": "Change", "trail": self.trail(), **bulk.listing(request, rows)}
        return self.ask(request, "Change schedulers", form, change, **page)

    def backfill_chosen(self, request: HttpRequest, rows: QuerySet[Scheduler]) -> HttpResponse:
        form, page = BackfillForm(request.POST if "start" in request.POST else None), bulk.listing(request, rows)
        preview: dict[str, object] = {}
        if form.is_valid():
            plans, notes = _dry_runs(_limited(rows, "pk"), form.cleaned_data)
            if (total := sum(len(plan.slots) for plan in plans.values())) > conf.MAX_BACKFILL_SLOTS:
                form.add_error("end", f"That is {total:,} slots, more than the limit of {conf.MAX_BACKFILL_SLOTS:,}.")
            else:
                preview = {"total": total, "digest": str(db.digest({pk: plan.digest for pk, plan in plans.items()}))}
                if request.POST.get("previewed") == preview["digest"]:
                    wanted = rows.filter(pk__in=[pk for pk, plan in plans.items() if plan.slots])
                    operation = partial(_one_by_one, partial(backfill.backfill, request=form.cleaned_data))
                    return self._each(request, wanted, operation, "Backfilled")
            for row in page["rows"]:
                vars(row)["note"] = notes.get(row.pk, "")
        return self.render(request, "backfill_many", "Backfill", form=form, trail=self.trail(), **page, **preview)

    def _each(
        self, request: HttpRequest, rows: QuerySet[Scheduler], action: BulkAction, verb: str, order: str = "pk"
    ) -> HttpResponse:
        """One that is refused does not hold up the others."""
        if not (chosen := _limited(rows, order)):
            self.message_user(request, "Nothing was changed, since it applies to none of those.", messages.WARNING)
            return self.back(request)
        refused = action(chosen, actor(request))
        if refused:
            count = wording.counted(len(refused), "scheduler")
            causes = " ".join(f"{one}: {cause}" for one, cause in list(refused.items())[:REFUSALS_SHOWN])
            self.message_user(request, f"Refused for {count}. {causes}", messages.ERROR)
        if refused and len(refused) == len(chosen):
            return self.back(request)
        return self.done(request, f"{verb} {wording.counted(len(chosen) - len(refused), 'scheduler')}.")


def _one_by_one(operation: Callable[..., object], chosen: list[Scheduler], by: Actor) -> Refused:
    return {s: why for one in chosen for s, why in _refusals(lambda ids: operation(*ids, by=by), [one]).items()}


def _together(operation: Callable[..., object], chosen: list[Scheduler], by: Actor) -> Refused:
    """Work in batches. A locked scheduler is done alone, so that waiting for it keeps no other locked."""
    with db.operation():
        rows = Scheduler.objects.filter(pk__in=db.numbers(scheduler.pk for scheduler in chosen))
        free = set(rows.select_for_update(skip_locked=True).values_list("pk", flat=True))
    groups = groupby(chosen, lambda scheduler: None if scheduler.pk in free else scheduler.pk)
    return {s: why for _, some in groups for s, why in _refusals(partial(operation, by=by), list(some)).items()}


def _delete(chosen: list[Scheduler], by: Actor) -> Refused:
    """One cannot be deleted before those that it triggers, so the refused are tried again once others have gone."""
    refused = _together(schedules.delete_many, chosen, by)
    while 0 < len(refused) < len(chosen):
        refused = _together(schedules.delete_many, chosen := list(refused), by)
    return refused


def _updating(values: Mapping[str, object]) -> BulkAction:
    return partial(_together, partial(schedules.update_all, values=values))


def _refusals(operation: Callable[[list[int]], object], chosen: list[Scheduler]) -> Refused:
    """An operation is all or nothing, so a list that is refused is halved until those at fault are found."""
    try:
        operation([scheduler.pk for scheduler in chosen])
    except REFUSALS as error:
        if not (half := len(chosen) // 2):
            return {chosen[0]: error_message(error)}
        return _refusals(operation, chosen[:half]) | _refusals(operation, chosen[half:])
    return {}


def _limited(rows: QuerySet[Scheduler], order: str) -> list[Scheduler]:
    chosen = list(rows.only("name", "description").order_by(order)[: MOST_AT_ONCE + 1])
    if len(chosen) > MOST_AT_ONCE:
        raise Conflict(f"Nothing was changed: the limit is {MOST_AT_ONCE:,} schedulers at a time. Narrow the list.")
    return chosen


def _dry_runs(
    chosen: list[Scheduler], asked: Mapping[str, object]
) -> tuple[dict[int, backfill.Backfill], dict[int, str]]:
    """By id: the plan of each that can be backfilled, and for all of them what would happen, in words."""
    plans, notes = {}, {}
    for scheduler in chosen:
        try:
            plans[scheduler.pk] = plan = backfill.backfill(scheduler.pk, {**asked, "dry_run": True})
        except REFUSALS as error:
            notes[scheduler.pk] = f"Left out. {error_message(error)}"
            continue
        parts = {"would run": len(plan.slots), "left alone": plan.already_run, "with pruned history": plan.unknown}
        notes[scheduler.pk] = ", ".join(f"{count:,} {what}" for what, count in parts.items() if count) or "No slots"
    return plans, notes
