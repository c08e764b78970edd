from django.urls import URLPattern, URLResolver, re_path

from schedulers.api import health

urlpatterns: list[URLPattern | URLResolver] = [
    re_path(r"^healthz/?$", health.healthz, name="healthz"),
]
