"""What all of onbeat's pages share: their addresses, who may open them, and how a refusal is shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ObjectDoesNotExist, PermissionDenied, ValidationError
from django.db import models
from django.http import (
    HttpRequest,
    HttpResponse,
    HttpResponseNotAllowed,
    HttpResponseRedirect,
    QueryDict,
)
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.http import urlencode
from django.utils.text import capfirst

from schedulers import permissions
from schedulers.admin import submissions
from schedulers.admin.addresses import BadAddress
from schedulers.admin.fields import connect_pickers, refusals
from schedulers.errors import Conflict, NotFound, error_message
from schedulers.models import AuditEntry, Scheduler
from schedulers.models.audit import Actor

READ = ("GET", "HEAD")
WRITE = ("POST",)
FORM = READ + WRITE

Trail = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Route:
    """A page below a model's list. The method `NAME_page` answers, and is given the row if the path has a `pk`."""

    path: str
    name: str
    #: A right, or an action on the model's rows.
    needs: permissions.Right | permissions.Action = "view"
    methods: tuple[str, ...] = READ


def actor(request: HttpRequest) -> Actor:
    return Actor("admin", request.user)


class Pages(admin.ModelAdmin):
    """A ModelAdmin, so that any admin site can register it. `DefinitionPages` says why it has its own views."""

    routes: tuple[Route, ...] = ()
    #: The route that shows one row.
    row_page = "change"

    def get_urls(self) -> list[URLPattern]:
        prefix = f"{self.opts.app_label}_{self.opts.model_name}"
        return [path(route.path, self._view(route), name=f"{prefix}_{route.name}") for route in self.routes]

    def _view(self, route: Route) -> submissions.View:
        view = self.admin_site.admin_view(submissions.once(partial(self._serve, route)))
        return submissions.marking_unsent(view, self.admin_site.has_permission)

    def _serve(self, route: Route, request: HttpRequest, **parts: object) -> HttpResponse:
        try:
            self.right(route.needs).require(request.user)
            if request.method == "GET" and route.methods == WRITE:
                return self._not_pressed(request, parts.get("pk"))
            if request.method not in route.methods:
                return HttpResponseNotAllowed(route.methods)
            rows = [self._row(request, str(parts.pop("pk")))] if "pk" in parts else []
            return getattr(self, f"{route.name}_page")(request, *rows, **parts)
        except PermissionDenied as error:
            return self._refusal(request, 403, "Not allowed", error)
        except (Conflict, ObjectDoesNotExist, ValidationError) as error:
            if isinstance(error, BadAddress):
                instead = {"instead": request.path, "whole": "list" if route.name == "changelist" else "page"}
                return self._refusal(request, 400, "This address cannot be used", error, **instead)
            if request.method in READ:
                return self._refusal(request, 404, "Not found", error)
            self.message_user(request, error_message(error), messages.ERROR)
            return self.back(request)

    def _not_pressed(self, request: HttpRequest, key: object) -> HttpResponse:
        """A button that is pressed after the session has ended comes back from the login as a GET."""
        has_page = key and self.may(request, self.row_page)
        return submissions.not_done(request, self.url(self.row_page, key) if has_page else self.url("changelist"))

    def _row(self, request: HttpRequest, key: str) -> models.Model:
        # The admin's widgets put a placeholder in place of an id, so the paths that they use cannot insist on digits.
        if not key.isdecimal() or (row := self.get_queryset(request).filter(pk=key).first()) is None:
            raise NotFound(f"There is no {self.opts.verbose_name} {key[:20]}. It may have been deleted or pruned.")
        return row

    def _refusal(self, request: HttpRequest, status: int, title: str, error: Exception, **more: str) -> HttpResponse:
        response = self.render(request, "base", title, lead=error_message(error), **more)
        response.status_code = status
        return response

    def right(self, needs: permissions.Right | permissions.Action) -> permissions.Right:
        return needs if isinstance(needs, permissions.Right) else permissions.to(needs, self.model)

    def may(self, request: HttpRequest, name: str) -> bool:
        """Whether the user may open the route of this name."""
        return any(route.name == name and self.right(route.needs).held_by(request.user) for route in self.routes)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: models.Model | None = None) -> bool:
        return self.may(request, "changelist")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "add")

    def has_change_permission(self, request: HttpRequest, obj: models.Model | None = None) -> bool:
        return self.may(request, "add") and self.right("change").held_by(request.user)

    def has_delete_permission(self, request: HttpRequest, obj: models.Model | None = None) -> bool:
        # Django asks this of a user's tokens before it deletes the user.
        return self.right("delete").held_by(request.user)

    def url(self, name: str, *args: object, of: type[models.Model] | None = None, **query: str | int) -> str:
        options = (of or self.model)._meta
        view = f"admin:{options.app_label}_{options.model_name}_{name}"
        address = reverse(view, args=args, current_app=self.admin_site.name)
        return f"{address}?{urlencode(query)}" if query else address

    @property
    def lookup_url(self) -> str:
        return self.url("lookup", of=Scheduler)

    def audit_url(self, request: HttpRequest, row: models.Model) -> str:
        if not permissions.to("view", AuditEntry).held_by(request.user):
            return ""
        return self.url("changelist", of=AuditEntry, subject=f"{self.opts.verbose_name} {row.pk}")

    def trail(self, row: models.Model | None = None) -> Trail:
        """The breadcrumbs down to the list, or to a row."""
        top = [(str(capfirst(self.opts.verbose_name_plural)), self.url("changelist"))]
        return top if row is None else [*top, (str(row), self.url(self.row_page, row.pk))]

    def render(self, request: HttpRequest, template: str, title: object, **context: object) -> HttpResponse:
        request.current_app = self.admin_site.name
        shared = {**self.admin_site.each_context(request), "opts": self.opts, "title": str(title)}
        shared["may_operate"] = permissions.OPERATE.held_by(request.user)
        shared["may_edit"] = permissions.EDIT.held_by(request.user)
        if refreshing(request):
            # A page that refreshes itself must not use up a message that is meant for another tab.
            shared["messages"] = ()
        if isinstance(form := context.get("form"), forms.BaseForm):
            connect_pickers(form, self.lookup_url)
            shared["media"] = form.media
        return PageResponse(request, f"onbeat/admin/{template}.html", shared | context)

    def ask(
        self,
        request: HttpRequest,
        title: str,
        form: forms.BaseForm,
        do: Callable[[dict[str, object]], HttpResponse],
        **context: object,
    ) -> HttpResponse:
        """Show a form until it is valid and `do`, given its values, is not refused."""
        if form.is_valid():
            with refusals(form):
                return do(form.cleaned_data)
        return self.render(request, str(context.pop("template", "ask")), title, form=form, **context)

    def done(self, request: HttpRequest, message: str, url: str = "") -> HttpResponse:
        self.message_user(request, message, messages.SUCCESS)
        return HttpResponseRedirect(url) if url else self.back(request)

    def back(self, request: HttpRequest) -> HttpResponse:
        return HttpResponseRedirect(submissions.origin(request) or self.url("changelist"))


class PageResponse(TemplateResponse):
    def make_bytes(self, value: object) -> bytes:
        """JSON that plain SQL has stored may hold half of a surrogate pair, which UTF-8 cannot spell."""
        return value.encode(errors="replace") if isinstance(value, str) else super().make_bytes(value)


def posted(request: HttpRequest) -> QueryDict | None:
    """What to bind a form to."""
    return request.POST if request.method == "POST" else None


def refreshing(request: HttpRequest) -> bool:
    """Whether a page is fetching itself again, for its live regions alone."""
    return "X-Onbeat-Refresh" in request.headers
