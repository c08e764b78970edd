from django.urls import include, path

AREAS = [
    "schedules",
    "executions",
    "targets",
    "timing",
    "triggers",
    "queues",
    "services",
    "monitoring",
    "accounts",
    "docs",
]

urlpatterns = [path("", include(f"schedulers.api.{area}")) for area in AREAS]
