"""The standalone service's admin site."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.template.response import TemplateResponse


class OnbeatSite(admin.AdminSite):
    site_header = site_title = "onbeat"
    index_title = "Home"
    site_url = None

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        """Make Django's own forms, such as those for users, safe to submit twice or after the session has ended."""
        from schedulers.admin import submissions

        return submissions.marking_unsent(super().admin_view(submissions.once(view), cacheable), self.has_permission)

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        return {**super().each_context(request), "site_has_menu": True}

    def index(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> TemplateResponse:
        from schedulers.models import Scheduler

        pages: Any = self.get_model_admin(Scheduler)
        if pages.may(request, "dashboard"):
            return pages.dashboard_page(request)
        return super().index(request, extra_context)
