import pytest
from django.contrib.auth.models import User
from django.test import Client

from schedulers.models import LoginAttempt


@pytest.fixture(autouse=True)
def accounts(sim):
    for name in ("admin", "other"):
        User.objects.create_user(name, password="right", is_staff=True)


def log_in(password, name="admin", address="192.0.2.1", path="/admin/login/", client=None, **headers):
    """A new client has its own instance of the middleware, as another web process has."""
    form = {"username": name, "password": password}
    return (client or Client()).post(path, form, REMOTE_ADDR=address, **headers)


@pytest.mark.parametrize("path", ["/admin/login/", "/inbox/login"])
def test_after_five_failures_even_the_right_password_waits(sim, path):
    for name in ("admin", "admin", "Admin", " admin", "ａdmin"):
        assert log_in("wrong", name, path=path).status_code == 200
    sim.jump(600)
    refused = log_in("right", path=path)
    assert (refused.status_code, refused["Retry-After"], b"5 min" in refused.content) == (429, "300", True)
    assert log_in("right", address="192.0.2.2", path=path).status_code == 302
    assert log_in("right", "other", path=path).status_code == 302
    sim.jump(300)
    assert log_in("right", path=path).status_code == 302
    assert not LoginAttempt.objects.exists()


def test_a_success_clears_only_its_own_account():
    browser = Client()
    for _ in range(5):
        assert log_in("right", "other", client=browser).status_code == 302
        assert log_in("wrong", client=browser).status_code == 200
    assert log_in("right").status_code == 429


def test_failures_spread_over_addresses_or_accounts_are_counted_too(settings):
    settings.ONBEAT_LOGIN_FAILURES = 1
    for n in range(10):
        log_in("wrong", address=f"198.51.100.{n}")
        log_in("wrong", f"user{n}", "203.0.113.1")
    assert log_in("right").status_code == log_in("right", "other", "203.0.113.1").status_code == 429
    assert log_in("right", "other").status_code == 302


def test_a_forwarded_address_counts_only_behind_a_proxy_and_only_the_last(settings):
    settings.ONBEAT_LOGIN_FAILURES = 1
    log_in("wrong", HTTP_X_FORWARDED_FOR="198.51.100.1")
    assert log_in("right", HTTP_X_FORWARDED_FOR="198.51.100.2").status_code == 429
    settings.SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    log_in("wrong", HTTP_X_FORWARDED_FOR="203.0.113.1, 198.51.100.1")
    assert log_in("right", HTTP_X_FORWARDED_FOR="203.0.113.2, 198.51.100.1").status_code == 429
    assert log_in("right", HTTP_X_FORWARDED_FOR="198.51.100.2").status_code == 302


def test_a_form_with_no_username_is_not_counted_as_one_account():
    Client().post("/admin/login/", {"email": "someone@example.com", "password": "wrong"})
    assert not LoginAttempt.objects.exists()
