"""/services: always-on schedulers as they run. A service's id is its scheduler's."""

from dataclasses import asdict
from typing import Annotated

from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from schedulers import permissions
from schedulers.api import schemas
from schedulers.api.endpoints import Endpoint, Page, PageQuery, each, operation, route
from schedulers.operations import services
from schedulers.text import parsing


class ServiceLogQuery(parsing.Fields):
    after: Annotated[int, Field(ge=0, lt=2**63)] = Field(0, description="The `after` of an earlier answer.")


class ServiceLog(schemas.Shape):
    text: str
    after: int


class Services(Endpoint):
    @operation(permissions.VIEW, query=PageQuery, returns=Page(services.Status))
    def get(self, request: Request) -> Response:
        """List always-on services, with their uptime and restarts"""
        return self.page(services.listing(), each(lambda row: asdict(services.status(row))), newest_first=False)


class OneService(Endpoint):
    @operation(permissions.VIEW, returns=services.Status)
    def get(self, request: Request, id: str) -> Response:
        """Read an always-on service"""
        return Response(asdict(services.get(id)))


class ServiceLogs(Endpoint):
    @operation(permissions.VIEW, query=ServiceLogQuery, returns=ServiceLog)
    def get(self, request: Request, id: str) -> Response:
        """Read the last 5 MB of a service's output"""
        text, after = services.log(id, self.query.after)
        return Response({"text": text, "after": after})


class RestartService(Endpoint):
    @operation(permissions.OPERATE, returns=services.Status, status=202)
    def post(self, request: Request, id: str) -> Response:
        """Have a service stopped and started again"""
        return Response(asdict(services.restart(id, by=self.actor)), 202)


urlpatterns = [
    route("services", Services),
    route("services/{id}", OneService),
    route("services/{id}/logs", ServiceLogs),
    route("services/{id}/restart", RestartService),
]
