"""/healthz, /stats, /metrics, and a scheduler's stats and `why`."""

from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.response import Response

from schedulers import permissions, stats, why
from schedulers.api.endpoints import Endpoint, operation, route
from schedulers.operations import schedules


class Health(Endpoint):
    authentication_classes = ()

    @operation(None, query=None, returns=stats.Health)
    def get(self, request: Request) -> Response:
        """Whether schedules are being fired

        503 when the database is out of reach, or for 30 seconds no beat has ticked or a chore has kept failing.
        """
        health = stats.health()
        return Response(health, 200 if health.ok else 503)


class Stats(Endpoint):
    @operation(permissions.VIEW, returns=stats.Overall)
    def get(self, request: Request) -> Response:
        """What is running now, and how today has gone"""
        return Response(stats.overall())


class Metrics(Endpoint):
    @operation(permissions.VIEW, returns="text/plain")
    def get(self, request: Request) -> HttpResponse:
        """Metrics for Prometheus, the same from every web process"""
        return HttpResponse(stats.prometheus(), stats.metrics.CONTENT_TYPE)


class SchedulerStats(Endpoint):
    @operation(permissions.VIEW, returns=stats.SchedulerStats)
    def get(self, request: Request, id: str) -> Response:
        """A scheduler's counts, success rate and average duration"""
        return Response(stats.scheduler_stats(schedules.get(id)))


class Why(Endpoint):
    @operation(permissions.VIEW, query=why.WhyFields, returns=why.Explanation)
    def get(self, request: Request, id: str) -> Response:
        """Why a scheduler did not run, now or at a given time"""
        return Response(why.explain(id, self.query.at))


urlpatterns = [
    route("healthz", Health),
    route("stats", Stats),
    route("metrics", Metrics),
    route("schedulers/{id}/stats", SchedulerStats),
    route("schedulers/{id}/why", Why),
]
