"""What an execution built, and who received it."""

from django.db.models import Case, Count, When
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase

from schedulers import permissions
from schedulers.admin import executions
from schedulers.admin.pages import WRITE, Route, actor
from schedulers.models import SchedulerExecution
from workers.delivery import operations, resending
from workers.models import Delivery

DELIVERIES_SHOWN = 100
TONES = {"sent": "good", "saved": "warn", "deferred": "warn", "failed": "bad", "pending": "busy"}


class ExecutionPages(executions.ExecutionPages):
    routes = (
        *executions.ExecutionPages.routes,
        Route("<int:pk>/resend/", "resend", permissions.OPERATE, WRITE),
        Route("files/<int:file_id>/", "file"),
    )
    detail_template = "delivered_execution"

    def about(self, request: HttpRequest, execution: SchedulerExecution) -> dict[str, object]:
        if execution.kind == "worker":
            return {}
        deliveries = Delivery.objects.filter(execution=execution)
        counts = dict(deliveries.order_by().values_list("state").annotate(Count("pk")))
        refused_first = deliveries.order_by(Case(When(state__in=Delivery.REFUSED, then=0), default=1), "pk")
        allowed = set(operations.files_for(request.user).filter(build__execution=execution))
        resendable = execution.state == "failed" and not counts.keys().isdisjoint(Delivery.REFUSED)
        return {
            "files": [(file, file in allowed) for file in operations.files_of(execution)],
            "deliveries": [(row, TONES.get(row.state, "idle")) for row in refused_first[:DELIVERIES_SHOWN]],
            "delivery_counts": [(label, counts[state]) for state, label in Delivery.State.choices if state in counts],
            "resendable": resendable,
            "corrections": _corrections(execution) if resendable else {},
        }

    def resend_page(self, request: HttpRequest, execution: SchedulerExecution) -> HttpResponse:
        typed = dict(zip(request.POST.getlist("refused"), request.POST.getlist("address"), strict=False))
        permissions.check_run(request.user, typed)
        resending.resend(execution.pk, typed or None, on_scheduler="on_scheduler" in request.POST, by=actor(request))
        return self.done(request, "Sending again to those who failed.", self.url("detail", execution.pk))

    def file_page(self, request: HttpRequest, file_id: int) -> HttpResponseBase:
        return operations.download(operations.file_for(request.user, file_id))


def _corrections(execution: SchedulerExecution) -> dict[str, str]:
    """Each refused address, with what its box starts with."""
    known = resending.corrected_on_scheduler(execution)
    refused = [delivery.recipient for delivery in resending.correctable(execution)[:DELIVERIES_SHOWN]]
    return {address: known.get(address.lower(), address) for address in refused}
