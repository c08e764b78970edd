"""In a project that has DRF settings, middleware and URLs of its own."""

import pytest
from django.urls import include, path
from rest_framework.views import APIView

from schedulers.api.endpoints import Endpoint
from tests.support.api import client_for

urlpatterns = [path("jobs/", include("workers.urls"))]


@pytest.fixture(autouse=True)
def host(settings):
    settings.ROOT_URLCONF = __name__
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    settings.REST_FRAMEWORK = {
        "UNAUTHENTICATED_USER": None,
        "EXCEPTION_HANDLER": "operator.add",
        "DATETIME_FORMAT": "%d %b",
        "NON_FIELD_ERRORS_KEY": "errors",
        "PAGE_SIZE": 1,
    }


def test_no_policy_is_left_to_the_projects_defaults():
    policies = {name for name in vars(APIView) if name.endswith(("_class", "_classes"))}
    # The metadata class answers only OPTIONS, which is not served.
    assert policies - vars(Endpoint).keys() == {"metadata_class"}


def test_the_api_answers_the_same_under_a_prefix(api, make):
    for _ in range(3):
        make(schedule="0 8 * * *")
    page = api.get("/jobs/schedulers?limit=2").json()
    assert [row["next_run_at"] for row in page["results"]] == ["2030-01-07T08:00:00Z"] * 2
    assert len(api.get(page["next"]).json()["results"]) == 1
    assert list(api.post("/jobs/schedulers", 3).json()) == ["non_field_errors"]
    assert client_for("stranger").get("/jobs/schedulers").status_code == 401
    assert client_for("stranger").get("/jobs/healthz").json()["status"] == "No beat is ticking."
    assert api.get("/jobs/openapi.json").json()["servers"] == [{"url": "/jobs"}]
    assert b'data-schema="/jobs/openapi.json"' in api.get("/jobs/docs").content
