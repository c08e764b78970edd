"""Health, figures and explanations."""

from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.response import Response

from schedulers import access
from schedulers.api.endpoints import Endpoint, operation, route
from schedulers.operations import figures, why


class Health(Endpoint):
    authentication_classes = ()

    @operation(None, query=None, returns=figures.Health)
    def get(self, request: Request) -> Response:
        """Whether schedules are being fired

        503 when the database is out of reach, or no beat has completed a tick for 30 seconds.
        """
        health = figures.health()
        return Response(health, 200 if health.ok else 503)


class Stats(Endpoint):
    @operation(access.VIEW, returns=figures.Overall)
    def get(self, request: Request) -> Response:
        """What is running now, and how today has gone"""
        return Response(figures.overall())


class Metrics(Endpoint):
    @operation(access.VIEW, returns="text/plain")
    def get(self, request: Request) -> HttpResponse:
        """Metrics for Prometheus, the same from every web process"""
        return HttpResponse(figures.prometheus(), figures.metrics.CONTENT_TYPE)


class SchedulerStats(Endpoint):
    @operation(access.VIEW, returns=figures.SchedulerStats)
    def get(self, request: Request, id: str) -> Response:
        """A scheduler's counts, success rate and average duration"""
        return Response(figures.scheduler_stats(id))


class Why(Endpoint):
    @operation(access.VIEW, query=why.WhyFields, returns=why.Explanation)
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
