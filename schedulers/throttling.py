"""Slows the guessing of passwords, by any number of web processes together."""

import hashlib
import math
import unicodedata
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db.models import Q
from django.http import HttpRequest, HttpResponse

from schedulers.conf import Setting
from schedulers.models import LoginAttempt
from schedulers.process import clock
from schedulers.process.log import log, one_line

FAILURES = Setting("ONBEAT_LOGIN_FAILURES", 5)
WINDOW = Setting("ONBEAT_LOGIN_WINDOW", 900.0)
# One account from all addresses, or all accounts from one address, may fail this many times as often. So it is hard to
# lock somebody else out.
WIDER = 10

attempts = LoginAttempt.objects


class LoginThrottle:
    """Middleware that guards every URL named `login` that takes a `username`, as the admin's and Django's own do."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = self.get_response(request)
        attempt = getattr(request, "login_attempt", None)
        if attempt and response.status_code == 302 and _account(request.user.get_username()) == attempt.account:
            attempts.filter(account=attempt.account, address=attempt.address).delete()
        return response

    def process_view(self, request: Any, *view: object) -> HttpResponse | None:
        if request.method != "POST" or request.resolver_match.url_name != "login" or "username" not in request.POST:
            return None
        now, window = clock.now(), timedelta(seconds=WINDOW())
        attempts.filter(at__lte=now - window).delete()
        # Stored before it is counted, so that guesses which arrive together see each other.
        attempt = attempts.create(account=_account(request.POST["username"]), address=_address(request), at=now)
        account, address = Q(account=attempt.account), Q(address=attempt.address)
        others = attempts.exclude(pk=attempt.pk).order_by("-at").values_list("at", flat=True)
        allowed = {account & address: FAILURES(), account: FAILURES() * WIDER, address: FAILURES() * WIDER}
        blocking = [at for scope, most in allowed.items() for at in others.filter(scope)[most - 1 : most]]
        if not blocking:
            request.login_attempt = attempt
            return None
        # A refused attempt tried no password, so it does not lengthen the wait.
        attempt.delete()
        log.warning("Refused a login from %s after too many failures", one_line(attempt.address))
        seconds = math.ceil((max(blocking) + window - now).total_seconds())
        message = f"Too many failed logins. Try again in {math.ceil(seconds / 60)} min.\n"
        return HttpResponse(message, "text/plain", 429, headers={"Retry-After": str(seconds)})


def _account(name: str) -> str:
    return hashlib.sha256(unicodedata.normalize("NFKC", name.strip()).casefold().encode()).hexdigest()


def _address(request: HttpRequest) -> str:
    """Behind a proxy, the address that the proxy added; those before it are only the client's claim."""
    forwarded = request.headers.get("X-Forwarded-For", "") if settings.SECURE_PROXY_SSL_HEADER else ""
    return (forwarded.rpartition(",")[2].strip() or request.META.get("REMOTE_ADDR", ""))[:64]
