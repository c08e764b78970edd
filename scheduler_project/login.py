"""The site's login. The admin's own would tell a user with no staff status that their password is wrong."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse

from schedulers.admin.login import RepeatableLoginView


class LoginView(RepeatableLoginView):
    template_name = "admin/login.html"

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.user.is_authenticated:
            return HttpResponseRedirect(self.get_success_url())
        return super().get(request, *args, **kwargs)

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        page = {"title": "Log in", "app_path": self.request.get_full_path()}
        return super().get_context_data(**context) | admin.site.each_context(self.request) | page

    def get_success_url(self) -> str:
        wanted, home = self.get_redirect_url(), reverse("admin:index")
        if admin.site.has_permission(self.request):
            return wanted or home
        return wanted if wanted and not wanted.startswith(home) else reverse("onbeat:inbox")
