"""The pages on which people decide approvals. They need no admin rights."""

from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path, reverse

from schedulers import permissions
from schedulers.conf import TIMEZONE
from schedulers.errors import Conflict, NotFound, error_message
from schedulers.models import Step
from schedulers.models.audit import Actor
from schedulers.pipelines import approvals
from workers.api.pages import page_with_a_form
from workers.delivery.links import to_page

SHOWN = 100


@page_with_a_form
def approvals_page(request: HttpRequest, id: int | None = None) -> HttpResponse:
    """One run's approvals, decided or not, or else all that wait."""
    error, status = "", 200
    if request.method == "POST" and id is not None:
        try:
            _decide(request, id)
            return redirect(reverse("onbeat:approval", args=[id]))
        except (Conflict, NotFound, PermissionDenied, ValidationError) as refusal:
            error, status = error_message(refusal), 403 if isinstance(refusal, PermissionDenied) else 409
    steps = list((approvals.visible_to(request.user) if id is None else approvals.of_run(id, request.user))[:SHOWN])
    cards = [
        {
            "step": step,
            "approval": approval,
            "mine": approvals.may_decide(request.user, step),
            "run_url": _run(request, step),
        }
        for step, approval in zip(steps, approvals.described(steps), strict=True)
    ]
    context = {"cards": cards, "error": error, "one_run": id is not None, "zone": TIMEZONE(), "typed": request.POST}
    return render(request, "onbeat/inbox/approvals.html", context, status=status if steps or id is None else 404)


def _decide(request: HttpRequest, execution_id: int) -> None:
    if (decision := request.POST.get("decision")) not in ("approve", "reject"):
        raise Conflict("Press Approve or Reject.")
    given = {"comment": request.POST.get("comment", ""), "step": request.POST.get("step") or None}
    approvals.decide(execution_id, decision == "approve", given, by=Actor("inbox", request.user))


def _run(request: HttpRequest, step: Step) -> str:
    may_see = getattr(request.user, "is_staff", False) and permissions.VIEW.held_by(request.user)
    return to_page("admin:schedulers_schedulerexecution_change", step.execution_id) if may_see else ""


urlpatterns = [
    path("inbox/approvals", approvals_page, name="approvals-page"),
    path("inbox/approvals/<int:id>", approvals_page, name="approval"),
]
