"""A type of trigger is one class, and the interfaces know it only through `TYPES`."""

from typing import Literal, get_args

import pytest

from schedulers import why
from schedulers.definition_files import exporting
from schedulers.triggers import types
from tests.support.admin import SCHEDULERS, Visitor
from tests.support.api import client_for


@pytest.mark.parametrize(("name", "kind"), types.TYPES.items())
def test_each_type_is_one_class_that_says_all_that_the_interfaces_ask(name, kind):
    assert get_args(kind.model_fields["type"].annotation) == (name,) and kind.label and kind.noun
    for method in ("topic", "describe", "source", "summary"):
        assert getattr(kind, method) is not getattr(types.Condition, method)


def test_a_new_class_is_all_that_saving_the_api_the_admin_files_and_why_need(make, monkeypatch):
    class Tide(types.Condition):
        label, noun = "The tide turns", "a tide"

        type: Literal["tide"]
        harbour: str

        def topic(self):
            return f"tide:{self.harbour}"

        def describe(self, row):
            return f"the tide turns at {self.harbour}"

        def source(self, row):
            return types.Source("tide", self.harbour, self.harbour)

    monkeypatch.setitem(types.TYPES, "tide", Tide)
    triggers = [{"type": "tide", "harbour": "Dover"}]
    scheduler = make(triggers=triggers)
    assert client_for().get(f"/schedulers/{scheduler.pk}").json()["triggers"] == triggers
    assert exporting.export()["schedulers"][0]["triggers"] == triggers
    assert "the tide turns at Dover" in Visitor().read(f"{SCHEDULERS}{scheduler.pk}/")
    assert "the tide turns at Dover" in str(why.explain(scheduler).findings)
