"""What goes wrong outside any endpoint: a page for a browser, and JSON for a program."""

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views import defaults


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if _from_browser(request):
        return defaults.bad_request(request, exception)
    unknown_host = "This host name is neither that of ONBEAT_BASE_URL nor in ALLOWED_HOSTS."
    return _json(unknown_host if isinstance(exception, DisallowedHost) else "The request is malformed.", 400)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if _from_browser(request):
        return defaults.page_not_found(request, exception)
    return _json("There is nothing at this path; /openapi.json lists the paths.", 404)


def server_error(request: HttpRequest) -> HttpResponse:
    if _from_browser(request):
        return defaults.server_error(request)
    return _json("onbeat failed; the cause is in its log.", 500)


def _from_browser(request: HttpRequest) -> bool:
    return "text/html" in request.headers.get("Accept", "")


def _json(detail: str, status: int) -> JsonResponse:
    return JsonResponse({"detail": detail}, status=status)
