"""A form that is sent twice is acted on once, and one that is sent after the session has ended says so.

Django masks the CSRF token anew for each page, so the same token with the same values is the same form sent again.
The first request to insert their digest acts. Any other waits for it, and is given the same answer.
"""

import time
from collections.abc import Callable
from functools import wraps
from html import unescape
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db import IntegrityError
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.utils.crypto import salted_hmac
from django.utils.html import strip_tags
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.safestring import SafeData

from schedulers import db
from schedulers.models import Submission
from schedulers.process import clock

TOKEN = "csrfmiddlewaretoken"
WAIT_SECONDS = 20.0
POLL_SECONDS = 0.05
REPEATED = "The form was sent twice, and the repeat was ignored."
UNANSWERED = "This form was already sent, and is still being handled or has failed. Check what it did before you retry."
NOT_DONE = "Nothing was done. If you had to log in, press the button again."
#: Ends the address that a form was sent to, if the session had ended.
UNSENT = "unsent=1"

View = Callable[..., HttpResponseBase]


def once(view: View) -> View:
    """Act only once on a form that is sent twice. Put this inside the checks of the login and the CSRF token.

    A redirect means that the view has acted. Any other answer, such as a form with errors, may be asked for again,
    unless the view has passed it to `acted`.
    """

    @wraps(view)
    def guarded(request: HttpRequest, *args: Any, **options: Any) -> HttpResponseBase:
        # Both an admin site and its pages may have wrapped the view.
        if request.method != "POST" or TOKEN not in request.POST or hasattr(request, "submission"):
            return view(request, *args, **options)
        request.submission = digest = _digest(request)  # type: ignore[attr-defined]
        stored = Submission.objects.filter(digest=digest)
        if repeat := _claim_or_repeat(request, digest):
            return repeat
        try:
            response = view(request, *args, **options)
        except (Http404, PermissionDenied):
            # After any other error the view may have done part of its work, so the row stays.
            stored.delete()
            raise
        _record(request, response, stored)
        return response

    return guarded


def marking_unsent(
    view: View, admits: Callable[[HttpRequest], bool] = lambda request: request.user.is_authenticated
) -> View:
    """Tell the user if a form was sent after the session ended. Put this outside the login check, `admits`.

    The login leads back to a form's address as a GET, which would look like any other visit to the page.
    """

    @wraps(view)
    def marking(request: HttpRequest, *args: Any, **options: Any) -> HttpResponseBase:
        address = request.get_full_path()
        # Changing a password ends the session, so a repeat of that form arrives logged out, although it was acted on.
        if request.method == "POST" and not admits(request) and not _is_repeat(request):
            return HttpResponseRedirect(f"{address}{'&' if '?' in address else '?'}{UNSENT}")
        if request.method == "GET" and address.endswith((f"?{UNSENT}", f"&{UNSENT}")) and admits(request):
            return not_done(request, address.removesuffix(UNSENT)[:-1])
        return view(request, *args, **options)

    return marking


def not_done(request: HttpRequest, location: str) -> HttpResponse:
    """Warn only once, even if `location` is a button's own address, which redirects again."""
    if (messages.WARNING, NOT_DONE) not in _told(request):
        messages.warning(request, NOT_DONE, fail_silently=True)
    return HttpResponseRedirect(location)


def acted(response: HttpResponse, location: str, message: str) -> HttpResponse:
    """For a view that acts and answers with a page. A repeat is sent to `location`, and told `message`."""
    response.on_repeat = location, [(messages.WARNING, message)]  # type: ignore[attr-defined]
    return response


def origin(request: HttpRequest) -> str:
    """The page that the request came from, if it is one of ours."""
    address = request.headers.get("Referer", "")
    return address if url_has_allowed_host_and_scheme(address, request.get_host()) else ""


def _digest(request: HttpRequest) -> str:
    # The first token is the page's own. After a new login, sending.js adds the present one.
    values = [(name, sent[:1] if name == TOKEN else sent) for name, sent in sorted(request.POST.lists())]
    whole = repr((request.get_full_path(), values))
    # Keyed, because the values may include a password.
    return salted_hmac("onbeat.submission", whole, algorithm="sha256").hexdigest()


def _is_repeat(request: HttpRequest) -> bool:
    return Submission.objects.filter(digest=_digest(request)).exists()


def _claim_or_repeat(request: HttpRequest, digest: str) -> HttpResponse | None:
    """None if this request is the one to act."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        first = Submission.objects.filter(digest=digest).first()
        if first is None and _claim(digest):
            return None
        if first and first.location:
            # A browser shows only its last request, so the first one's messages may never have been seen.
            for level, text in [*first.messages, (messages.INFO, REPEATED)] if first.messages else ():
                messages.add_message(request, level, text, fail_silently=True)
            return HttpResponseRedirect(first.location)
        if time.monotonic() >= deadline:
            messages.warning(request, UNANSWERED, fail_silently=True)
            return HttpResponseRedirect(origin(request) or request.get_full_path())
        time.sleep(POLL_SECONDS)


def _claim(digest: str) -> bool:
    try:
        with db.short_transaction():
            Submission.objects.create(digest=digest, at=clock.now())
    except IntegrityError:
        return False
    return True


def _record(request: HttpRequest, response: HttpResponseBase, stored: QuerySet[Submission]) -> None:
    # The work is done, and its answer matters more than this record.
    with db.tolerating_outage():
        if on_repeat := getattr(response, "on_repeat", None):
            stored.update(location=on_repeat[0], messages=on_repeat[1])
        elif isinstance(response, HttpResponseRedirect):
            stored.update(location=response.url, messages=_told(request))
        else:
            stored.delete()


def _told(request: HttpRequest) -> list[tuple[int, str]]:
    """The messages that wait to be shown, as plain text."""
    storage: Any = messages.get_messages(request)
    told = [(m.level, unescape(strip_tags(str(m))) if isinstance(m.message, SafeData) else str(m)) for m in storage]
    if told:
        storage.used = False
    return told
