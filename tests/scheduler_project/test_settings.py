"""A variable that cannot be read stops the service with its name, and is never taken for something else."""

import runpy

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError

from scheduler_project import installation
from tests.support.stack import ROOT
from workers.alerts.rules import DEFAULT_ALERTS


@pytest.fixture
def load(monkeypatch):
    def with_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return runpy.run_path(str(ROOT / "scheduler_project/settings.py"))

    return with_variables


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ONBEAT_LOG_LEVEL", "loud"),
        ("ONBEAT_BASE_URL", "onbeat.example.com"),
        ("ONBEAT_FILES_URL", "files"),
        ("EMAIL_URL", "mail.example.com:25"),
        ("DATABASE_URL", "oracle://db.example.com/onbeat"),
    ],
)
def test_a_malformed_variable_is_named(load, name, value):
    with pytest.raises(ImproperlyConfigured, match=f"^{name} must"):
        load(**{name: value})


def test_an_empty_variable_counts_as_unset(load):
    unset = load()
    empty = load(ONBEAT_LOG_LEVEL="", ONBEAT_BASE_URL="", ONBEAT_LEASE="", ALLOWED_HOSTS="", EMAIL_URL="")
    assert all(empty[name] == unset.get(name) for name in empty if name.isupper())


@pytest.mark.parametrize("start", [installation.set_up, installation.check_before_serving])
@pytest.mark.parametrize(
    ("name", "value"), [("ONBEAT_LEASE", "20s"), ("ONBEAT_DEFAULT_ALERTS", "ture"), ("ONBEAT_TIMEZONE", "Europe/Berln")]
)
def test_no_role_starts_with_a_setting_that_cannot_be_read(settings, start, name, value):
    setattr(settings, name, value)
    with pytest.raises(CommandError, match=f"^{name}.*{value}"):
        start()


@pytest.mark.parametrize(("text", "meant"), [("true", True), (" Yes", True), ("1", True), ("OFF", False), ("0", False)])
def test_a_switch_is_read_as_people_write_it(settings, text, meant):
    settings.ONBEAT_DEFAULT_ALERTS = text
    assert DEFAULT_ALERTS() is meant
