"""All of onbeat's URLs. A host project includes this one module."""

from django.urls import URLPattern, URLResolver, include, path

app_name = "onbeat"

urlpatterns: list[URLPattern | URLResolver] = [
    path("", include("schedulers.api.urls")),
    path("", include("workers.alerts.api")),
    path("", include("workers.reports.api")),
    path("", include("workers.delivery.api")),
    path("", include("workers.delivery.pages")),
]
