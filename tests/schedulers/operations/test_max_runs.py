"""Timed and triggered schedulers that have reached `max_runs` start again by one rule, and only when asked to."""

import json
from types import SimpleNamespace

import pytest
from django.core.management import call_command

from schedulers import client, why
from schedulers.definition_files import exporting
from schedulers.models import AuditEntry, Scheduler
from schedulers.models.audit import PYTHON
from schedulers.operations.editing import Edits
from tests.support.admin import SCHEDULERS, Visitor
from tests.support.api import client_for
from tests.support.triggers import event

ADDRESS = "/schedulers/twice"


@pytest.fixture(params=[{"schedule": "* * * * *"}, {"triggers": [event("go")]}], ids=["timed", "triggered"])
def spent(request, sim, make):
    scheduler = make(name="twice", max_runs=2, **request.param)

    def runs_in_three_chances():
        before = scheduler.executions.count()
        for _ in range(3):
            client.send_event("go")
            sim.advance(60)
        return scheduler.executions.count() - before

    assert runs_in_three_chances() == 2
    assert (client.get_schedule("twice").run_count, why.explain(scheduler).code) == (2, "ended")
    return SimpleNamespace(pk=scheduler.pk, api=client_for(), more_runs=runs_in_three_chances)


def test_setting_the_same_limit_again_starts_the_count_again_and_is_audited(spent):
    answer = spent.api.patch(ADDRESS, {"max_runs": 2}).json()
    assert (answer["state"], answer["run_count"], spent.more_runs()) == ("active", 0, 2)
    entry = AuditEntry.objects.latest("pk")
    assert (entry.before, entry.after) == ({"run_count": 2}, {"run_count": 0})
    client.update_schedule("twice", max_runs=2)
    assert spent.more_runs() == 2


def test_any_other_limit_keeps_the_count_as_does_one_that_is_not_reached(spent):
    for _ in range(2):
        client.update_schedule("twice", max_runs=1)
    assert spent.more_runs() == 0
    for _ in range(2):
        client.update_schedule("twice", max_runs=3)
    assert spent.more_runs() == 1


def test_what_only_repeats_the_limit_starts_nothing(spent, tmp_path):
    shown = spent.api.get(ADDRESS).json()
    written = {name: shown[name] for name in ("name", "worker_id", "schedule", "triggers", "max_runs")}
    answers = [spent.api.put(ADDRESS, written), spent.api.put(ADDRESS, shown), spent.api.patch(ADDRESS, shown)]
    assert [answer.status_code for answer in answers] == [200] * 3
    client.create_schedule("twice", max_runs=2)
    Visitor().save(f"{SCHEDULERS}{spent.pk}/change/", description="Saved")
    (tmp_path / "all.json").write_text(json.dumps({"schedulers": exporting.export()["schedulers"]}))
    call_command("apply", str(tmp_path / "all.json"))
    assert (client.get_schedule("twice").description, spent.more_runs()) == ("Saved", 0)


def test_a_restart_survives_being_planned_again_under_the_lock(spent, sim):
    edits = Edits({spent.pk: {"max_runs": 2}}, PYTHON, may_restart=True)
    Scheduler.objects.update(planned_after=sim.now)
    edits.store()
    assert spent.more_runs() == 2
