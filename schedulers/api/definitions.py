"""A definition model as a collection: list, create, read, change and delete."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic

from django.core.exceptions import ValidationError
from django.urls import URLPattern
from rest_framework.request import Request
from rest_framework.response import Response

from schedulers import permissions
from schedulers.api.endpoints import Endpoint, Page, PageQuery, find, operation, route
from schedulers.models.audit import Actor
from schedulers.operations import definitions, model_fields, records
from schedulers.resources import M, Resource
from schedulers.text import parsing


class NamedQuery(PageQuery):
    name: parsing.Text | None = None


class Collection(Generic[M]):
    """The endpoints of one row of the table of definitions. A subclass may show more than the model's columns."""

    #: The types of the read-only fields that a subclass's `show` adds.
    added: dict[str, type] = {}

    def __init__(self, resource: Resource[M]) -> None:
        self.path = resource.path or resource.key.replace("_", "-")
        self.model = resource.model
        self.example = resource.example

    def show(self, rows: Sequence[M]) -> list[records.Record]:
        return [records.row(row) for row in rows]

    def store(self, definition: M, body: object, by: Actor, *, whole: bool = False) -> records.Record:
        editable = {field.attname: field for field in model_fields.editable(self.model)}
        if isinstance(body, Mapping):
            # A client may send back what it read, so read-only fields are ignored.
            read_only = {*records.row(definition), *self.added} - editable.keys()
            body = {name: value for name, value in body.items() if name not in read_only}
        values = parsing.parse(model_fields.taken(self.model, new=definition.pk is None), body).given()
        if whole:
            # A secret is never shown, so leaving it out keeps it.
            secret = getattr(self.model, "secret_fields", ())
            values = {name: f.get_default() for name, f in editable.items() if f.name not in secret} | values
        for name, value in values.items():
            setattr(definition, name, value)
        try:
            definitions.saver(self.model)(definition, by=by)
        except ValidationError as error:
            # A model calls a relation `calendar` where a request says `calendar_id`.
            names = {field.name: name for name, field in editable.items()}
            causes = error.update_error_dict({})
            raise ValidationError({names.get(name, name): cause for name, cause in causes.items()}) from None
        return self.show([definition])[0]

    def routes(self) -> list[URLPattern]:
        collection, model, rows = self, self.model, self.model._default_manager
        shown = model_fields.shown(model, **self.added)
        writing: dict[str, Any] = {"body": model_fields.taken(model), "example": self.example, "returns": shown}
        query = NamedQuery if "name" in model_fields.taken(model).model_fields else PageQuery

        class Many(Endpoint):
            @operation(permissions.to("view", model), query=query, returns=Page(shown))
            def get(self, request: Request) -> Response:
                """List {plural}"""
                chosen = rows.filter(**self.query.model_dump(include={"name"}, exclude_none=True))
                return self.page(chosen, collection.show, newest_first=False)

            @operation(
                permissions.to("add", model), status=201, **writing | {"body": model_fields.taken(model, new=True)}
            )
            def post(self, request: Request) -> Response:
                """Create one {noun}"""
                return Response(collection.store(model(), request.data, self.actor), 201)

        class One(Endpoint):
            @operation(permissions.to("view", model), returns=shown)
            def get(self, request: Request, id: str) -> Response:
                """Read one {noun}"""
                return Response(collection.show([find(rows.all(), id)])[0])

            @operation(permissions.to("change", model), **writing)
            def put(self, request: Request, id: str) -> Response:
                """Replace one {noun}"""
                return Response(collection.store(find(rows.all(), id), request.data, self.actor, whole=True))

            @operation(permissions.to("change", model), **writing)
            def patch(self, request: Request, id: str) -> Response:
                """Change the given fields of one {noun}"""
                return Response(collection.store(find(rows.all(), id), request.data, self.actor))

            @operation(permissions.to("delete", model), status=204)
            def delete(self, request: Request, id: str) -> Response:
                """Delete one {noun} that nothing uses"""
                definitions.delete(find(rows.all(), id), by=self.actor)
                return Response(status=204)

        for method in (Many.get, Many.post, One.get, One.put, One.patch, One.delete):
            words = {"noun": model._meta.verbose_name, "plural": model._meta.verbose_name_plural}
            method.__doc__ = str(method.__doc__).format(**words)
        return [route(self.path, Many), route(self.path + "/{id}", One)]
