"""/watchers, and the files that each has seen."""

from collections.abc import Sequence
from typing import Literal

from django.db.models import Count
from rest_framework.request import Request
from rest_framework.response import Response

from schedulers import permissions
from schedulers.api import schemas
from schedulers.api.definitions import Collection
from schedulers.api.endpoints import Endpoint, Page, PageQuery, find, operation, route
from schedulers.models import WatchedFile, Watcher
from schedulers.operations import model_fields, records
from schedulers.watchers import by_hand, editing

File = model_fields.shown(WatchedFile, outcomes=list[schemas.Outcome])


class FileQuery(PageQuery):
    state: Literal["existing", "waiting", "fired"] | None = None


class Released(schemas.Shape):
    count: int


class Watchers(Collection[Watcher]):
    added = {"waiting": int}

    def show(self, rows: Sequence[Watcher]) -> list[records.Record]:
        files = WatchedFile.objects.filter(watcher__in=[row.pk for row in rows], state="waiting")
        waiting = dict(files.values_list("watcher_id").annotate(count=Count("pk")))
        return [records.row(row) | {"waiting": waiting.get(row.pk, 0)} for row in rows]


class Files(Endpoint):
    @operation(permissions.to("view", Watcher), query=FileQuery, returns=Page(File))
    def get(self, request: Request, id: str) -> Response:
        """List the files that a watcher has seen, with what each waits for or has started"""
        files = find(Watcher.objects.all(), id).files
        return self.page(files.filter(**self.query.model_dump(include={"state"}, exclude_none=True)), records.files)


class FireOne(Endpoint):
    @operation(permissions.OPERATE, returns=File)
    def post(self, request: Request, id: str, file: str) -> Response:
        """Treat one file as new, even if it has fired before"""
        watcher = find(Watcher.objects.all(), id)
        return Response(records.files([by_hand.fire(watcher, find(watcher.files.all(), file).pk, by=self.actor)])[0])


class FireExisting(Endpoint):
    @operation(permissions.OPERATE, returns=Released)
    def post(self, request: Request, id: str) -> Response:
        """Treat the files that were there before the watcher as new"""
        return Response({"count": editing.fire_existing(find(Watcher.objects.all(), id), by=self.actor)})


urlpatterns = [
    route("watchers/{id}/files", Files),
    route("watchers/{id}/files/{file}/fire", FireOne),
    route("watchers/{id}/fire-existing", FireExisting),
]
