"""The base of every view. All that DRF would take from a project's settings is set here, since a host has its own.

class Pause(Endpoint):
    @operation(permissions.OPERATE, returns=schemas.Scheduler)
    def post(self, request: Request, id: str) -> Response:
        '''The first line is the summary in the OpenAPI schema.'''

urlpatterns = [route("schedulers/{id}/pause", Pause)]
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from django.db import models, transaction
from django.urls import URLPattern, re_path
from pydantic import BaseModel, Field
from rest_framework import authentication, exceptions, views
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from schedulers import permissions
from schedulers.api import bodies, errors
from schedulers.api.authentication import TokenAuthentication
from schedulers.db import paging
from schedulers.errors import NotFound
from schedulers.models.audit import Actor
from schedulers.text import parsing

M = TypeVar("M", bound=models.Model)
Method = TypeVar("Method", bound=Callable[..., object])

METHODS = ("get", "post", "put", "patch", "delete")

Limit = Annotated[int, Field(ge=1, le=1000)]


class NoFields(parsing.Fields):
    pass


class PageQuery(parsing.Fields):
    limit: Limit = 100
    cursor: parsing.Id | None = Field(None, description="Follow `next` rather than setting this.")


@dataclass(frozen=True)
class Page:
    """As `returns`: a page of these."""

    item: object
    #: What the page may have beside `results` and `next`.
    more: type[BaseModel] | None = None


@dataclass(frozen=True)
class Operation:
    #: None if it needs no login.
    right: permissions.Right | None
    #: The query string, which is parsed into `self.query` before the method is called. None ignores it.
    query: type[parsing.Fields] | None = NoFields
    #: The rest are for the OpenAPI schema. A type is whatever pydantic can describe, or a Django model.
    body: object = None
    example: object = None
    #: Also a `Page`, or a media type such as "text/plain".
    returns: object = None
    status: int = 200


def operation(right: permissions.Right | None, **described: Any) -> Callable[[Method], Method]:
    """Say who may call a method, and what it takes and returns. The keywords are `Operation`'s fields."""

    def declare(method: Method) -> Method:
        method.operation = Operation(right, **described)  # type: ignore[attr-defined]
        return method

    return declare


class HoldsRight(BasePermission):
    def has_permission(self, request: Request, view: Any) -> bool:
        right = view.operation.right
        if right is not None:
            if request.successful_authenticator is None:
                raise exceptions.NotAuthenticated("Send the header `Authorization: Token KEY`.")
            right.require(request.user)
        return True


class Endpoint(views.APIView):
    authentication_classes: Sequence[type[authentication.BaseAuthentication]] = [
        TokenAuthentication,
        authentication.SessionAuthentication,
    ]
    permission_classes = [HoldsRight]
    parser_classes = [bodies.Parser]
    renderer_classes = [bodies.Renderer]
    content_negotiation_class = bodies.AlwaysJSON
    http_method_names = [*METHODS, "head"]
    throttle_classes = ()
    versioning_class = None
    schema = None

    query: Any

    def __init_subclass__(cls) -> None:
        for name in METHODS:
            if hasattr(cls, name) and not hasattr(getattr(cls, name), "operation"):
                raise TypeError(f"{cls.__name__}.{name} must say who may call it, with @operation.")

    @property
    def operation(self) -> Operation:
        name = str(self.request.method).lower()
        if name not in self.http_method_names or not hasattr(self, name):
            raise exceptions.MethodNotAllowed(name.upper())
        return getattr(self, name).operation

    @property
    def actor(self) -> Actor:
        return Actor("api", self.request.user)

    def get_exception_handler(self) -> Callable[..., Response | None]:
        return errors.respond

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        bodies.measure(request._request)
        if any("\0" in part for part in kwargs.values()):
            raise NotFound("No id or name holds a NUL character.")
        if fields := self.operation.query:
            self.query = parsing.parse(fields, bodies.query(request._request))
        if request.method == "POST" and self.operation.body is None:
            parsing.parse(NoFields, request.data)

    def page(
        self, rows: models.QuerySet[M], show: Callable[[Sequence[M]], Sequence[object]], *, newest_first: bool = True
    ) -> Response:
        """One page of `rows`, for a method whose `query` is a `PageQuery`. `show` gets the whole page at once."""
        page = paging.by_id(rows, self.query.limit, self.query.cursor, newest_first=newest_first)
        return self.listed(show(page.rows), page.last.pk if page.last else None)

    def listed(self, results: Sequence[object], cursor: int | str | None) -> Response:
        following = replace_query_param(self.request.build_absolute_uri(), "cursor", cursor) if cursor else None
        return Response({"results": results, "next": following})


def each(show: Callable[[M], object]) -> Callable[[Sequence[M]], list[object]]:
    """For `page`, where a row is shown with no further query."""
    return lambda rows: [show(row) for row in rows]


def find(rows: models.QuerySet[M], id: str) -> M:
    if not id.isdecimal() or (found := rows.filter(pk=id).first()) is None:
        raise NotFound(f"There is no {rows.model._meta.verbose_name} {id!r}.")
    return found


def route(path: str, endpoint: type[Endpoint], name: str | None = None) -> URLPattern:
    """Serve a path such as `schedulers/{id}/run`, with and without a trailing slash."""
    pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path.replace(".", r"\."))
    if path.startswith(("schedulers/{id}", "services/{id}")):
        # A name may hold slashes, so it runs up to the action, if the path ends in one.
        actions = "run|pause|resume|preview|backfill|promote|stats|why|logs|restart"
        whole = rf"(?!.*/(?:{actions})/?$)" if path.endswith("}") else ""
        pattern = pattern.replace("(?P<id>[^/]+)", f"{whole}(?P<id>.+?)")
    # Operations make their own transactions, and a host's ATOMIC_REQUESTS would turn an outage into a 500.
    view: Any = transaction.non_atomic_requests(endpoint.as_view())
    view.onbeat_path = path
    return re_path(f"^{pattern}/?$", view, name=name or "-".join(re.findall(r"\w+", path)))
