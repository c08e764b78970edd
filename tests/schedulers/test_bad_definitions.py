"""Whatever plain SQL puts in a worker, a watcher or any other definition, it can be shown, corrected and deleted.

No loop fails, and the schedulers that do not use it are untouched.
"""

import json
import random
from functools import partial

import pytest
from django.db.models import F, Sum

from schedulers import models, resources, stats
from schedulers.definition_files import exporting
from schedulers.models import tolerance
from schedulers.models.audit import PYTHON
from schedulers.operations import definitions, model_fields, records, schedules
from tests.schedulers.test_bad_rows import API_LISTS, EVERY_MINUTE, Installation, blaming
from tests.support.admin import SCHEDULERS
from tests.support.sql_values import store, text, value_for
from workers.models import AlertRule, Channel


class BadDefinition:
    """A definition, and a scheduler that uses it."""

    def __init__(self, site, model, number):
        name, timed = f"bad {number}", {"schedule": EVERY_MINUTE}
        self.damage, self.user = {}, None
        match model:
            case models.Worker:
                self.row = model(name=name, handler="noop")
            case models.Reminder:
                self.row, timed = model(name=name), timed | {"params": {"recipients": ["a@example.com"]}}
            case models.Report:
                self.row = model(name=name, controller="AdminSales")
            case models.Calendar:
                self.row = model(name=name, closed_dates=["12-24"])
            case models.ConcurrencyLimit:
                self.row = model(name=name, size=5, rate="100/s")
            case models.Watcher:
                self.row = model(name=name, location=str(site.folder), interval=10)
            case models.DataSource:
                self.row = model(name=name, url=f"sqlite:///{site.folder}/sales.db")
            case _ if model is Channel:
                self.row = model(name=name, url="json://127.0.0.1:9/hook")
            case _:
                self.user = site.make("fail", params={"permanent": True}, **timed)
                event = ["failed", "failures_in_a_row", "no_success", "running_too_long"][number % 4]
                own = {"failures_in_a_row": {"failures": 1}, "no_success": {"deadline": EVERY_MINUTE}}
                self.row = AlertRule(event=event, scheduler=self.user, **own.get(event, {}))
        definitions.saver(model)(self.row, by=PYTHON)
        key = {models.ConcurrencyLimit: "concurrency_limit_id"}.get(model, f"{model._meta.model_name}_id")
        if model is models.Watcher:
            self.user = site.make(triggers=[{"type": "watcher", key: self.row.pk}])
        elif model in (models.Worker, models.Reminder, models.Report, models.Calendar, models.ConcurrencyLimit):
            self.user = site.make(**timed | {key: self.row.pk})
        resource = resources.table()[model]
        self.api = f"/{resource.path or resource.key.replace('_', '-')}"
        self.admin = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"

    def spoil(self, column, value):
        if stored := store(self.row, column, value):
            self.damage[column] = value
        return stored

    def __str__(self):
        values = ", ".join(f"{column} = {value[:200]}" for column, value in self.damage.items())
        return f"{type(self.row).__name__} {self.row.pk}: {values}"


def check_listed(site, rows):
    for path in {*(f"/{path}" for path in API_LISTS), *(row.api for row in rows)}:
        assert (answer := site.api.get(path)).status_code == 200, (path, answer.content)
    for path in {"/admin/", SCHEDULERS, *(row.admin for row in rows)}:
        assert site.admin.get(path).status_code == 200, path
    assert exporting.export()


def check_shown(site, row):
    assert (answer := site.api.get(f"{row.api}/{row.row.pk}")).status_code == 200, answer.content
    assert site.admin.get(f"{row.admin}{row.row.pk}/change/").status_code == 200
    if row.user:
        assert site.admin.get(f"{SCHEDULERS}{row.user.pk}/").status_code == 200


def check_flagged(rows):
    """Each that is read as something other than it holds is on the dashboard."""
    shown = [item.name for one in stats.trouble(1000) if one.code == "invalid_definition" for item in one.items]
    for model in {type(row.row) for row in rows}:
        for pk, fields in tolerance.unusable(model, "TRUE").items():
            assert not any(field.editable for field in fields) or f"{model._meta.verbose_name} {pk}" in shown


def check_corrected(site, row):
    old = {field.attname: getattr(row.row, field.attname) for field in model_fields.editable(type(row.row))}
    answer = site.api.patch(f"{row.api}/{row.row.pk}", json.loads(records.as_json(old)))
    assert answer.status_code == 200, answer.content
    assert row.row.pk not in tolerance.unusable(type(row.row), "TRUE")


def check_deleted(site, row):
    if row.user and type(row.row) is not AlertRule:
        schedules.delete(row.user)
    assert (answer := site.api.delete(f"{row.api}/{row.row.pk}")).status_code == 204, answer.content


def check_all_claims(site, seed, wanted):
    """`wanted` has a model, a column and a function that gives SQL values, for each row."""
    expected, rows, corrected_at = site.life_without_bad_rows(seed), [], []

    def damage():
        for row, (_, column, value) in zip(rows, wanted, strict=True):
            any(row.spoil(column, value()) for _ in range(10))
        # No loop has seen the damage yet.
        for row in rows:
            with blaming(row):
                check_shown(site, row)

    def show_and_correct():
        check_listed(site, rows)
        check_flagged(rows)
        for row in rows:
            with blaming(row):
                check_shown(site, row)
                check_corrected(site, row)
        corrected_at.append(site.sim.now)

    def damage_again_and_delete():
        for row in rows:
            with blaming(row):
                assert not (row.user and schedules.get(row.user).problem)
                if isinstance(row.row, models.Watcher):
                    assert models.Watcher.objects.get(pk=row.row.pk).polled_at > corrected_at[0]
                for column, value in row.damage.items():
                    store(row.row, column, value)
                check_deleted(site, row)

    def create():
        rows.extend(BadDefinition(site, model, number) for number, (model, *_) in enumerate(wanted))

    seen = site.life(seed, [create, damage, show_and_correct, damage_again_and_delete, lambda: None])
    with blaming(*rows):
        assert seen == expected


@pytest.fixture
def installation(sim, make, tmp_path, caplog):
    return Installation(sim, make, tmp_path, caplog)


def test_any_value_in_any_column_of_a_definition_stays_in_its_row(installation):
    chance = random.Random(seed := 0)
    fields = [field for model in resources.table() for field in model._meta.concrete_fields if not field.primary_key]

    def value(field):
        # A generated location might name a real folder.
        return text(f"{installation.folder}/missing\n") if field.name == "location" else value_for(field, chance)

    check_all_claims(installation, seed, [(field.model, field.column, partial(value, field)) for field in fields])


def test_a_sum_or_a_calculation_is_not_held_to_the_range_of_its_column(make):
    for _ in range(2):
        make(priority=1_000_000)
    assert models.Scheduler.objects.aggregate(total=Sum("priority")) == {"total": 2_000_000}
    assert list(models.Scheduler.objects.values_list(F("priority") + F("priority"), flat=True)) == [2_000_000] * 2
