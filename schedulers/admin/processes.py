"""Live processes, queues, and the keys, limits and rates that hold runs back."""

from django.db.models import Count
from django.http import HttpRequest, HttpResponse

from schedulers import permissions, stats, why
from schedulers.admin.addresses import check_names
from schedulers.admin.pages import WRITE, Pages, Route, actor
from schedulers.models import Leader, Scheduler, SchedulerExecution
from schedulers.models.execution import UNFINISHED
from schedulers.operations import queues
from schedulers.process import clock

SHOWN = 200
LINES_SHOWN = 10


class ProcessPages(Pages):
    routes = (
        Route("", "changelist"),
        Route("pause-queue/", "pause", permissions.OPERATE, WRITE),
        Route("resume-queue/", "resume", permissions.OPERATE, WRITE),
    )

    def changelist_page(self, request: HttpRequest) -> HttpResponse:
        check_names(request.GET, [])
        running = SchedulerExecution.objects.filter(phase="running")
        busy = dict(running.values_list("lease_id").annotate(count=Count("*")))
        known = sorted(stats.queues(), key=lambda queue: (not queue.unserved, not queue.paused, -queue.waiting))
        return self.render(
            request,
            "processes",
            "Processes and queues",
            health=stats.health(),
            processes=[(process, busy.get(process.pk, 0)) for process in stats.live_processes()[:SHOWN]],
            leader=Leader.objects.filter(expires_at__gt=clock.now()).values_list("holder", flat=True).first(),
            queues=known[:SHOWN],
            held_back=_held_back(),
            keys=stats.busiest_keys(LINES_SHOWN),
            limits=queues.limits().order_by("name")[:SHOWN],
            refresh=5,
        )

    def pause_page(self, request: HttpRequest) -> HttpResponse:
        queue = queues.pause(request.POST.get("queue", ""), by=actor(request))
        return self.done(request, f"Paused the queue {queue.name}. What is running goes on.", self.url("changelist"))

    def resume_page(self, request: HttpRequest) -> HttpResponse:
        queue = queues.resume(request.POST.get("queue", ""), by=actor(request))
        return self.done(request, f"Resumed the queue {queue.name}.", self.url("changelist"))


def _held_back() -> list[dict[str, object]]:
    """The longest lines for a scheduler's turn, key or rate, or for a limit, and what the first of each waits for."""
    waiting = SchedulerExecution.objects.filter(UNFINISHED, phase__in=["turn", "limit"])
    lines = waiting.values("scheduler_id", "phase").annotate(count=Count("*")).order_by("-count")[:LINES_SHOWN]
    schedulers = Scheduler.objects.in_bulk([line["scheduler_id"] for line in lines])
    found = []
    for line in lines:
        runs = waiting.filter(scheduler_id=line["scheduler_id"], phase=line["phase"])
        first = runs.order_by("precedence", "place", "pk").first()
        if first and (scheduler := schedulers.get(line["scheduler_id"])):
            standing = why.standing(first, scheduler, clock.now())
            found.append({"scheduler": scheduler, "count": line["count"], "first": first, "standing": standing})
    return found
