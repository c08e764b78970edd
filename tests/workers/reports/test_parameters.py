"""A query's parameters, in the forms and when the query changes."""

import pytest
from django.core.exceptions import ValidationError

from schedulers.definition_files import applying
from schedulers.models import DataSource, Report, Scheduler
from schedulers.operations import definitions
from tests.support.admin import SCHEDULERS, Visitor, words


@pytest.fixture
def report(sim, tmp_path):
    (tmp_path / "sales.db").touch()
    source = DataSource.objects.create(name="sales", url=f"sqlite:///{tmp_path}/sales.db")
    return Report.objects.create(name="Sales", data_source=source, query="SELECT :day, :code, :least, 1 IN (:ids)")


def test_the_scheduler_form_has_a_box_for_each_and_keeps_what_is_not_touched(report):
    editor, page = Visitor("editor"), f"{SCHEDULERS}add/?report_id={report.pk}"
    assert '<option value="{{next_month_start}}">' in editor.get(page).text
    typed = {"parameters-day": "{{yesterday}}", "parameters-code": "007", "parameters-ids": "[1, 2,]"}
    assert "uses :least, which is not given" in words(editor.submit(page, schedule="@daily", **typed))
    editor.save(page, schedule="@daily", **typed, **{"parameters-least": "5"})
    scheduler = Scheduler.objects.get()
    assert scheduler.params == {"report_params": {"day": "{{yesterday}}", "code": "007", "least": 5, "ids": [1, 2]}}

    awkward = {"day": "", "code": "12", "least": None, "ids": " 1\n", "include_charts": True}
    Scheduler.objects.update(params={"report_params": awkward})
    editor.save(f"{SCHEDULERS}{scheduler.pk}/change/", **{"parameters-least": "1.5"})
    assert Scheduler.objects.get().params == {"report_params": awkward | {"least": 1.5}}


def test_the_preview_has_a_box_for_each(report, make):
    scheduler = make(report_id=report.pk, params={"report_params": {"day": "{{today}}", "code": "a", "ids": []}})
    editor, page = Visitor("editor"), f"/admin/schedulers/report/{report.pk}/preview/?scheduler_id={scheduler.pk}"
    assert editor.boxes(page)["parameters-day"] == ["{{today}}"]
    assert b"2030-01-07,a,3,0" in editor.submit(page, format="CSV", **{"parameters-least": "3"}).getvalue()


def test_adding_a_parameter_that_a_scheduler_lacks_is_refused_with_both_names(report, make):
    given = {"report_params": dict.fromkeys(["day", "code", "least", "ids", "spare"]), "recipients": "a@example.com"}
    make(report_id=report.pk, name="monthly", schedule="@monthly", params=given)
    make(report_id=report.pk, name="by-hand")
    report.query += ", :spare"
    definitions.save(report)
    report.query += ", :region"
    with pytest.raises(ValidationError, match="now uses :region, which monthly would not give"):
        definitions.save(report)


def test_a_file_may_add_a_parameter_to_a_query_and_its_scheduler_together(report, tmp_path):
    def apply(query, given):
        (tmp_path / "all.yaml").write_text(
            f"reports: [{{name: Daily, data_source: sales, query: '{query}'}}]\n"
            "schedulers: [{name: d, report: Daily, schedule: '@daily',"
            f" params: {{recipients: a@example.com, report_params: {given}}}}}]"
        )
        applying.apply([str(tmp_path / "all.yaml")])

    apply("SELECT :a", "{a: 1}")
    apply("SELECT :a, :b", "{a: 1, b: 2}")
    with pytest.raises(ValidationError, match="now uses :c"):
        apply("SELECT :a, :b, :c", "{a: 1, b: 2}")
    assert Report.objects.get(name="Daily").query == "SELECT :a, :b"
