"""/notifications, /files, /channels, and an execution's files and deliveries."""

from datetime import datetime

from django.http import HttpResponseBase
from django.urls import reverse
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from schedulers import permissions
from schedulers.api import schemas
from schedulers.api.endpoints import Endpoint, Page, PageQuery, each, find, operation, route
from schedulers.operations import records, runs
from schedulers.text import parsing
from workers import models
from workers.delivery import inbox, operations, resending


class File(schemas.Shape):
    id: int
    name: str
    format: str
    size: int
    created_at: datetime
    url: str


class Delivery(schemas.Shape):
    id: int
    medium: models.Delivery.Medium
    recipient: str
    user_id: int | str | None
    state: models.Delivery.State
    state_text: str
    detail: str
    attempts: int
    message_id: str
    updated_at: datetime


class Notification(schemas.Shape):
    id: int
    subject: str
    message: str
    figures: list[dict[str, str]]
    url: str
    execution_id: int | None
    files: list[File]
    created_at: datetime
    read_at: datetime | None


class NotificationQuery(PageQuery):
    unread: bool = False


class NotificationFields(parsing.Fields):
    read: bool


class ResendFields(parsing.Fields):
    addresses: dict[str, parsing.Text] | None = Field(
        None, description="The right address for each that was refused. By default, as corrected on the scheduler."
    )
    on_scheduler: bool = Field(True, description="Correct the addresses on the scheduler too.")


def _fields(shape: type[schemas.Shape], row: object, **others: object) -> records.Record:
    return {name: others[name] if name in others else getattr(row, name) for name in shape.model_fields}


def _file(file: models.ReportFile) -> records.Record:
    return _fields(File, file, url=reverse("onbeat:file", args=[file.pk]))


def _delivery(delivery: models.Delivery) -> records.Record:
    return _fields(Delivery, delivery, state_text=delivery.get_state_display().lower())


def _notification(item: models.Notification) -> records.Record:
    build = item.build
    files = [_file(file) for file in build.files.all()] if build else []
    return _fields(Notification, item, execution_id=build and build.execution_id, files=files)


class Notifications(Endpoint):
    @operation(permissions.USER, query=NotificationQuery, returns=Page(Notification))
    def get(self, request: Request) -> Response:
        """List the caller's inbox, newest first"""
        items = inbox.of(request.user)
        return self.page(items.filter(read_at=None) if self.query.unread else items, each(_notification))


class OneNotification(Endpoint):
    @operation(permissions.USER, returns=Notification)
    def get(self, request: Request, id: str) -> Response:
        """Read an item of the caller's inbox"""
        return Response(_notification(find(inbox.of(request.user), id)))

    @operation(permissions.USER, body=NotificationFields, example={"read": True}, returns=Notification)
    def patch(self, request: Request, id: str) -> Response:
        """Mark an item as read or unread"""
        items = inbox.of(request.user)
        inbox.mark(items.filter(pk=find(items, id).pk), read=parsing.parse(NotificationFields, request.data).read)
        return Response(_notification(find(items, id)))


class Download(Endpoint):
    @operation(permissions.USER, returns="application/octet-stream")
    def get(self, request: Request, id: str) -> HttpResponseBase:
        """Download a report's file, as one of its recipients or an editor"""
        return operations.download(operations.file_for(request.user, id))


class Files(Endpoint):
    @operation(permissions.VIEW, query=PageQuery, returns=Page(File))
    def get(self, request: Request, id: str) -> Response:
        """List the files that an execution built"""
        return self.page(operations.files_of(runs.get(id)), each(_file), newest_first=False)


class Deliveries(Endpoint):
    @operation(permissions.VIEW, query=PageQuery, returns=Page(Delivery))
    def get(self, request: Request, id: str) -> Response:
        """List how each recipient of an execution was served"""
        return self.page(models.Delivery.objects.filter(execution=runs.get(id)), each(_delivery), newest_first=False)


class Resend(Endpoint):
    @operation(permissions.OPERATE, body=ResendFields, example={}, returns=schemas.ExecutionInFull)
    def post(self, request: Request, id: str) -> Response:
        """Resend to those who failed

        Correcting `addresses` needs an editor.
        """
        asked = parsing.parse(ResendFields, request.data)
        permissions.check_run(request.user, asked.addresses)
        execution = resending.resend(id, asked.addresses, on_scheduler=asked.on_scheduler, by=self.actor)
        return Response(records.execution_in_full(execution))


class TryChannel(Endpoint):
    @operation(permissions.SUPERUSER, status=204)
    def post(self, request: Request, id: str) -> Response:
        """Post a test message to a channel"""
        operations.try_channel(find(models.Channel.objects.all(), id), by=self.actor)
        return Response(status=204)


urlpatterns = [
    route("notifications", Notifications),
    route("notifications/{id}", OneNotification),
    route("files/{id}", Download, "file"),
    route("executions/{id}/files", Files),
    route("executions/{id}/deliveries", Deliveries),
    route("executions/{id}/resend", Resend),
    route("channels/{id}/test", TryChannel),
]
