import re
import smtplib

import pytest
from django.core.mail.backends.locmem import EmailBackend

from schedulers.models import ApiToken, AuditEntry, Calendar, DataSource, Event, Report, Watcher, Worker
from schedulers.operations import definitions, runs, schedules, tokens
from tests.support.admin import EXECUTIONS, SECRET, Visitor, words
from tests.support.api import client_for, user_with
from workers.delivery import channels
from workers.delivery.message import Refused
from workers.models import AlertRule, Channel

ROOT = "/admin/schedulers"


def test_a_worker_is_typed_as_a_command_line_or_as_steps(admin):
    add = f"{ROOT}/worker/add/"
    assert "No shell runs, so | has" in words(admin.submit(add, name="sync", command="cat x | wc"))
    assert "No closing quotation" in words(admin.submit(add, name="sync", command="echo 'a"))
    admin.save(add, name="sync", command="grep '|' 'two words'", no_retry_exit_codes="2, 64", secrets="API_KEY")
    worker = Worker.objects.get()
    assert (worker.command, worker.no_retry_exit_codes, worker.secrets) == (
        ["grep", "|", "two words"],
        [2, 64],
        ["API_KEY"],
    )

    form = f"{ROOT}/worker/{worker.pk}/change/"
    rows = {"TOTAL_FORMS": 2, "0-name": "get", "0-runs": "command", "0-command": "./get -v", "1-name": "put"}
    rows |= {"1-runs": "handler", "1-handler": "noop", "1-command": "left 'behind"}
    admin.save(form, runs="steps", **{f"steps-{name}": value for name, value in rows.items()})
    steps = [{"name": "get", "command": ["./get", "-v"]}, {"name": "put", "handler": "noop"}]
    assert Worker.objects.values_list("command", "steps").get() == (None, steps)
    admin.save(form)
    assert Worker.objects.get().steps == steps
    admin.save(form, runs="handler", handler="noop")
    assert Worker.objects.values_list("handler", "steps", "secrets").get() == ("noop", None, None)


@pytest.mark.parametrize("model", ["worker", "report", "reminder", "calendar", "concurrencylimit", "datasource"])
def test_saving_an_untouched_definition_changes_nothing(admin, made, model):
    row = getattr(made, model)
    before = definitions.values_of(row)
    admin.save(f"{ROOT}/{model}/{row.pk}/change/")
    assert definitions.values_of(type(row).objects.get(pk=row.pk)) == before


def test_a_second_editor_of_a_definition_is_told_and_one_in_use_is_not_deleted(admin, made):
    form = f"{ROOT}/concurrencylimit/{made.concurrencylimit.pk}/change/"
    stale = admin.boxes(form)
    admin.save(form, size="5")
    refused = admin.send(form, stale, size="9")
    assert re.search("Somebody else changed this concurrency limit.* by superuser.*: size", words(refused))
    assert "is still used by" in words(admin.submit(form.replace("change", "delete")))
    made.concurrencylimit.refresh_from_db()
    assert made.concurrencylimit.size == 5
    admin.confirm(refused)
    made.concurrencylimit.refresh_from_db()
    assert made.concurrencylimit.size == 9


def test_a_secret_is_kept_when_left_empty_and_never_comes_back(admin):
    url = f"postgres://u:{SECRET}@db.example.com/sales"
    refused = admin.submit(f"{ROOT}/datasource/add/", url=url).text
    assert SECRET not in refused and "Type it again" in refused
    admin.save(f"{ROOT}/datasource/add/", name="sales", url=url)
    admin.save(f"{ROOT}/datasource/{DataSource.objects.get().pk}/change/", name="shop")
    assert DataSource.objects.values_list("name", "url").get() == ("shop", url)
    assert SECRET not in admin.get(f"{ROOT}/auditentry/").text


def test_the_list_of_data_sources_says_which_database_each_is(admin):
    DataSource.objects.create(name="sales", url="mysql://db.example.com/sales")
    assert "sales mysql" in admin.read(f"{ROOT}/datasource/")


def test_a_calendar_lists_its_closed_days_and_replans_its_schedulers(admin, make):
    admin.save(f"{ROOT}/calendar/add/", name="Office", weekend=["friday", "saturday"], closed_dates="12-24\r\n")
    calendar = Calendar.objects.get()
    scheduler = make(schedule="0 9 * * *", calendar_id=calendar.pk)
    form = f"{ROOT}/calendar/{calendar.pk}/change/"
    assert "Tue 24 Dec 2030" in admin.read(form) and admin.boxes(form)["weekend"] == ["friday", "saturday"]
    assert "Closed dates: " in words(admin.submit(form, closed_dates="Christmas"))
    admin.save(form, closed_dates="2030-01-07")
    assert schedules.get(scheduler).next_run_at.day == 8


def test_a_watcher_shows_the_files_that_were_there_and_fires_them_on_request(admin, tmp_path):
    (tmp_path / "old.csv").write_text("1")
    admin.save(f"{ROOT}/watcher/add/", name="drop", location=str(tmp_path))
    page = f"{ROOT}/watcher/{Watcher.objects.get().pk}/"
    assert re.search("old.csv .* Already there", admin.read(f"{page}change/"))
    assert "1 file will fire" in words(admin.send(f"{page}fire-existing/"))
    admin.confirm(admin.send(f"{ROOT}/watcher/", action="disable", select_across="1"))
    assert not Watcher.objects.get().status


def test_an_event_is_sent(admin):
    admin.save(f"{ROOT}/event/add/", name="invoice.paid", payload='{"id": 4}')
    assert Event.objects.values_list("name", "payload").get() == ("invoice.paid", {"id": 4})


def test_an_alert_rule_takes_its_recipients_as_ordinary_fields(admin, make):
    add = f"/admin/workers/alertrule/add/?scheduler_id={make().pk}"
    assert "Failures: Say after" in words(admin.submit(add, event="failures_in_a_row"))
    admin.save(
        add,
        event="no_success",
        deadline="06:00",
        failures="3",
        to_users=[admin.user.pk],
        to_addresses="ops@example.com",
    )
    admin.save(f"/admin/workers/alertrule/{AlertRule.objects.get().pk}/change/")
    rule = AlertRule.objects.get()
    assert (rule.failures, rule.next_deadline_at.hour, bool(rule.scheduler)) == (None, 6, True)
    assert rule.deliver_to == {"user_id": [admin.user.pk], "email": ["ops@example.com"]}


def test_a_preview_builds_the_report_and_sends_nothing(admin, mailoutbox):
    report = Report.objects.create(name="Sales", controller="AdminSales")
    assert b"North,12" in admin.submit(f"{ROOT}/report/{report.pk}/preview/", format="CSV").getvalue()
    assert not mailoutbox


def test_deliveries_show_the_servers_words_and_are_resent_to_those_who_failed(
    admin, make, sim, mailoutbox, monkeypatch
):
    def refuse(backend, messages, send=EmailBackend.send_messages):
        if "b@example.com" in messages[0].to:
            raise smtplib.SMTPRecipientsRefused({"b@example.com": (550, b"Mailbox full")})
        return send(backend, messages)

    report = Report.objects.create(name="Sales", controller="AdminSales")
    scheduler = make(report_id=report.pk, params={"recipients": ["a@example.com", "b@example.com"]})
    page = f"{EXECUTIONS}{runs.run(scheduler).pk}/"
    with monkeypatch.context() as patch:
        patch.setattr(EmailBackend, "send_messages", refuse)
        sim.run()
    assert "Mailbox full Failed" in admin.read(page)
    assert "for its recipients and editors only" in Visitor("operator").read(page)
    assert b"North" in admin.get(re.search(r'href="(\S*/files/\d+/)"', admin.get(page).text)[1]).getvalue()
    admin.send(f"{page}resend/")
    sim.run()
    assert [mail.to for mail in mailoutbox] == [["a@example.com"], ["b@example.com"]]


def test_people_make_and_revoke_their_own_tokens_and_see_each_key_once(sim):
    viewer, other = Visitor("viewer"), tokens.issue(user_with("superuser"), {"name": "not-theirs"})[0]
    key = viewer.submit(f"{ROOT}/apitoken/add/", name="script", user=other.user_id).context["key"]
    assert tokens.verify(key).user == viewer.user
    page = viewer.get(f"{ROOT}/apitoken/").text
    assert "script" in page and key not in page and "not-theirs" not in page
    viewer.confirm(viewer.send(f"{ROOT}/apitoken/", action="revoke", select_across="1"))
    assert list(ApiToken.objects.filter(revoked_at=None)) == [other]
    assert AuditEntry.objects.filter(actor="viewer").count() == 2


def test_a_channel_is_tried_and_its_refusal_shown(admin, monkeypatch):
    def refuse(channel, message):
        raise Refused("404 no such hook", permanent=True)

    admin.save("/admin/workers/channel/add/", name="on-call", url="json://127.0.0.1:9/")
    monkeypatch.setattr(channels, "post", refuse)
    said = words(admin.send(f"/admin/workers/channel/{Channel.objects.get().pk}/test/"))
    assert "did not take the message: 404 no such hook" in said


FOR_BOTH = {"pass_params": False, "no_retry_exit_codes": [2, 64]}
FOR_COMMANDS = {"cwd": "/tmp", "env": {"REGION": "eu"}, "secrets": ["API_KEY"], "stdin": "\none\n", **FOR_BOTH}


@pytest.mark.parametrize(
    "fields",
    [
        {"command": ["echo", "two words", ""], **FOR_COMMANDS},
        {"management_command": ["check"], **FOR_BOTH},
        {"handler": "noop", "pass_params": False, "params_schema": {"properties": {"a": {"type": "string"}}}},
        {"task": "shop.tidy", "pass_params": False},
        {"steps": [{"name": "a", "handler": "noop"}, {"name": "b", "command": ["true"]}], **FOR_COMMANDS},
        {"steps": [{"name": "a", "management_command": ["check"]}], **FOR_BOTH},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_saving_an_untouched_worker_keeps_every_field_that_the_api_took(admin, fields):
    worker = definitions.save(Worker(name="w", **fields))
    admin.save(f"{ROOT}/worker/{worker.pk}/change/")
    assert definitions.values_of(Worker.objects.get()) == definitions.values_of(worker)


def test_a_disabled_users_tokens_are_not_called_active(admin):
    user = user_with("viewer")
    tokens.issue(user, {"name": "deploys"})
    user.is_active = False
    user.save()
    assert "deploys viewer Disabled" in admin.read(f"{ROOT}/apitoken/")
    assert client_for().get("/tokens").json()["results"][-1]["state"] == "disabled"
