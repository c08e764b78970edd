"""Pages for recipients, who need no admin rights: the inbox, and download links."""

from collections.abc import Callable

from django.conf import settings
from django.contrib.auth import views as auth_views
from django.contrib.auth.decorators import login_not_required, login_required
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import path, re_path, reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt, csrf_protect
from django.views.decorators.http import require_http_methods, require_safe

from schedulers.admin import submissions
from schedulers.admin.login import RepeatableLoginView
from schedulers.conf import TIMEZONE, Setting
from schedulers.db import paging
from schedulers.errors import NotFound
from schedulers.pipelines import approvals
from workers.delivery import inbox, links, operations

PAGE = 30
LOGIN = "onbeat:login"
#: Off in a host project, whose own login may ask for a second factor that a form of onbeat's would bypass.
OWN_LOGIN = Setting("ONBEAT_INBOX_LOGIN", False)


def page_with_a_form(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponseBase]:
    """For anybody who is logged in. A form that is sent twice is acted on once."""
    logged_in = submissions.marking_unsent(login_required(submissions.once(view), login_url=LOGIN))
    # A host's login middleware would send people to its own login, and not to `LOGIN`.
    return never_cache(csrf_protect(require_http_methods(["GET", "HEAD", "POST"])(login_not_required(logged_in))))


@page_with_a_form
def inbox_page(request: HttpRequest) -> HttpResponse:
    items = inbox.of(request.user)
    if request.method == "POST":
        # Items that arrived after the page was shown stay unread.
        chosen = {"pk": _number(request.POST["item"])} if "item" in request.POST else {}
        inbox.mark(items.filter(pk__lte=_number(request.POST.get("newest", "")), **chosen), read=True)
        return redirect(request.get_full_path())
    before = _number(request.GET.get("before", ""))
    page = paging.by_id(items, PAGE, before or None)
    context = {
        "items": page.rows,
        "older": page.last and page.last.pk,
        "before": before,
        "user": request.user,
        "unread": items.filter(read_at=None).count(),
        "approvals": approvals.visible_to(request.user).count(),
        "zone": TIMEZONE(),
        "own_login": OWN_LOGIN(),
    }
    return render(request, "onbeat/inbox/list.html", context)


@require_safe
@login_not_required
@login_required(login_url=LOGIN)
def own_file(request: HttpRequest, id: int) -> HttpResponseBase:
    try:
        return operations.download(operations.file_for(request.user, id))
    except NotFound as error:
        return _gone(request, error)


@require_safe
@login_not_required
def linked_file(request: HttpRequest, token: str) -> HttpResponseBase:
    try:
        return operations.download(links.follow(token))
    except NotFound as error:
        return _gone(request, error)


@csrf_exempt
@login_not_required
def login(request: HttpRequest) -> HttpResponseBase:
    """`RepeatableLoginView` checks the CSRF token."""
    if not OWN_LOGIN():
        return auth_views.redirect_to_login(request.GET.get("next") or reverse("onbeat:inbox"), settings.LOGIN_URL)
    return RepeatableLoginView.as_view(template_name="onbeat/inbox/login.html", next_page="onbeat:inbox")(request)


@csrf_protect
@login_not_required
@submissions.marking_unsent
@login_required(login_url=LOGIN)
@submissions.once
def change_password(request: HttpRequest) -> HttpResponseBase:
    if not OWN_LOGIN():
        raise Http404
    done = reverse("onbeat:inbox-password") + "?changed"
    return auth_views.PasswordChangeView.as_view(template_name="onbeat/inbox/password.html", success_url=done)(request)


def _gone(request: HttpRequest, error: NotFound) -> HttpResponse:
    status = 410 if isinstance(error, links.Expired) else 404
    return render(request, "onbeat/inbox/gone.html", {"cause": error}, status=status)


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 19 else 0


urlpatterns = [
    re_path(r"^inbox/?$", inbox_page, name="inbox"),
    path("inbox/login", login, name="login"),
    path("inbox/logout", auth_views.LogoutView.as_view(next_page="onbeat:inbox"), name="inbox-logout"),
    path("inbox/password", change_password, name="inbox-password"),
    path("inbox/files/<int:id>", own_file, name="inbox-file"),
    path("download/<token>", linked_file, name="download"),
]
