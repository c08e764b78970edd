from datetime import timedelta

from django.db import Error, transaction
from django.http import HttpRequest, JsonResponse
from django.urls import re_path
from django.views.decorators.http import require_safe

from schedulers import clock
from schedulers.models import Process

SILENT_AFTER = timedelta(seconds=30)


@transaction.non_atomic_requests
@require_safe
def healthz(request: HttpRequest) -> JsonResponse:
    try:
        ticking = Process.objects.filter(role="beat", ticked_at__gte=clock.now() - SILENT_AFTER).exists()
    except Error:
        return JsonResponse({"status": "The database is out of reach."}, status=503)
    return JsonResponse({"status": "ok"}) if ticking else JsonResponse({"status": "No beat is ticking."}, status=503)


urlpatterns = [re_path(r"^healthz/?$", healthz, name="healthz")]
