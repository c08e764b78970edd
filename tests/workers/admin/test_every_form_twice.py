"""Each route of the admin and the inbox is sent the same POST twice. A new route fails until it is listed here."""

import re
import smtplib
from contextlib import contextmanager
from copy import deepcopy
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import Group, User
from django.contrib.messages import SUCCESS, get_messages
from django.core.mail.backends.locmem import EmailBackend
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.urls import get_resolver, resolve
from django.utils.crypto import get_random_string
from django_celery_beat import models as beat

from schedulers.admin import submissions
from schedulers.models import ApiToken, Service
from schedulers.operations import queues, runs
from tests.support.admin import EXECUTIONS, SCHEDULERS, Boxes, asks, one_of_each_definition, root, words
from tests.support.pipelines import started
from workers.admin import PAGES
from workers.delivery import channels
from workers.models import Notification
from workers.reports import queries

#: These replace the session, so they are repeated in test_login.py.
SESSIONS = {"login", "admin:login", "admin:logout", "admin:password_change"}
SESSIONS |= {"onbeat:login", "onbeat:inbox-logout", "onbeat:inbox-password"}
#: Django's own views, which answer a POST as they would a GET.
DJANGOS_READERS = re.compile(r"admin:(index|app_list|password_change_done|jsi18n|view_on_site|\w+_history|None)")
WRITE = re.compile(r"INSERT |UPDATE \S+ SET|DELETE FROM")
BOOKKEEPING = re.compile("schedulers_submission|django_session")
PERIOD = {"start": "2030-01-01T00:00", "end": "2030-01-01T02:00"}


def routes(patterns=None, path="", namespace=""):
    """The name and path of each route of the admin and the inbox."""
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        whole = path + str(pattern.pattern).lstrip("^")
        if hasattr(pattern, "url_patterns"):
            yield from routes(pattern.url_patterns, whole, f"{pattern.namespace}:" if pattern.namespace else namespace)
        elif whole.startswith(("admin/", "inbox")):
            yield f"{namespace}{pattern.name}", whole


@contextmanager
def undone(visitor):
    cookies = deepcopy(visitor.cookies)
    with transaction.atomic():
        yield
        transaction.set_rollback(True)
    visitor.cookies = cookies


@pytest.fixture
def rows(admin, made, make, sim, alive, monkeypatch, tmp_path):
    """Beyond one of everything, a row in each state that a button needs."""

    def refuse(backend, messages):
        raise smtplib.SMTPRecipientsRefused({"finance@example.com": (550, b"No such user")})

    with monkeypatch.context() as patch:
        patch.setattr(EmailBackend, "send_messages", refuse)
        refused = runs.run(made.mailer)
        sim.run()
    make(queue="held")
    queues.pause("held")
    Service.objects.create(scheduler=made.service, lease_id=alive.pk, supervisor="here", state="running")
    watcher = made.watcher
    type(watcher).objects.filter(pk=watcher.pk).update(status=True)
    return SimpleNamespace(
        refused=refused,
        asked=started(sim, asks),
        plain=make(),
        paused=make(status=False),
        draft=make(stage="development"),
        file=watcher.files.create(name="old", name_digest="2", state="existing", since=sim.now),
        notice=Notification.objects.create(user=admin.user, subject="Sales"),
        unused=one_of_each_definition(tmp_path),
    )


def onbeats_forms(made, rows):
    """Each is an address and what is typed there. A list stands for the pages of a form that has several."""
    scheduler, plain = (f"{SCHEDULERS}{row.pk}/" for row in (made.scheduler, rows.plain))
    yield f"{SCHEDULERS}add/?worker_id={made.worker.pk}", [{"starts": "hand"}]
    yield f"{plain}change/", [{"description": "Changed"}]
    yield from ((f"{plain}{page}/", [{}]) for page in ("duplicate", "run-with", "delete"))
    yield from ((f"{plain}{button}/", {}) for button in ("run", "pause"))
    yield f"{scheduler}backfill/", [PERIOD, {}]
    yield f"{SCHEDULERS}{rows.paused.pk}/resume/", {}
    yield f"{SCHEDULERS}{rows.draft.pk}/promote/", {}
    yield f"{SCHEDULERS}{made.service.pk}/restart/", {}
    for action, row, *pages in (
        ("run", rows.plain),
        ("pause", rows.plain),
        ("resume", rows.paused),
        ("backfill", made.scheduler, PERIOD, {}),
        ("change", rows.plain, {"value": "gpu"}),
        ("delete", rows.plain, {}),
    ):
        yield SCHEDULERS, [ticked(action, row), *pages]

    failed = f"{EXECUTIONS}{made.schedulerexecution.pk}/"
    yield from ((f"{failed}{button}/", {}) for button in ("retry", "dismiss"))
    yield from ((f"{failed}{page}/", [{}]) for page in ("correct", "rerun"))
    yield from ((f"{EXECUTIONS}{rows.asked.pk}/{button}/", {}) for button in ("approve", "reject", "cancel"))
    yield f"{EXECUTIONS}{rows.refused.pk}/resend/", {}
    yield from ((EXECUTIONS, ticked(action, made.schedulerexecution)) for action in ("retry", "dismiss"))
    yield EXECUTIONS, [ticked("correct", made.schedulerexecution), {"params": "{}"}, {}]
    yield EXECUTIONS, ticked("cancel", rows.asked)

    for model, (row, typed) in rows.unused.items():
        yield f"{root(model)}add/", [typed]
        yield f"{root(model)}{row.pk}/change/", [typed]
        yield f"{root(model)}{row.pk}/delete/", [{}]
    yield from ((f"{root(type(row))}{row.pk}/test/", {}) for row in (made.channel, made.datasource))
    watchers = root(type(made.watcher))
    for button in ("poll", "fire", "fire-existing"):
        yield f"{watchers}{made.watcher.pk}/{button}/", {"file": rows.file.pk}
    yield watchers, ticked("disable", made.watcher)
    yield watchers, ticked("enable", rows.unused[type(made.watcher)][0])

    yield "/admin/schedulers/process/pause-queue/", {"queue": "default"}
    yield "/admin/schedulers/process/resume-queue/", {"queue": "held"}
    yield "/admin/schedulers/event/add/", [{"name": "paid"}]
    yield f"/admin/workers/incident/{made.incident.pk}/close/", {}
    yield f"{root(ApiToken)}add/", [{}]
    yield root(ApiToken), ticked("revoke", ApiToken.objects.get())

    yield "/inbox", {"newest": rows.notice.pk}
    yield "/inbox", {"newest": rows.notice.pk, "item": rows.notice.pk}
    yield from ((f"/inbox/approvals/{rows.asked.pk}", [{"decision": choice}]) for choice in ("approve", "reject"))


def djangos_forms(sim):
    """Those for users and groups, and django-celery-beat's."""
    hourly = beat.IntervalSchedule.objects.create(every=1, period="hours")
    password = {"password1": "a-long-passphrase", "password2": "a-long-passphrase"}
    bob = User.objects.create_user("bob", password="dummy")
    yield f"{root(User)}{bob.pk}/password/", [password]
    for row, typed in (
        (bob, {"username": "eve", **password}),
        (Group.objects.create(name="finance"), {"name": "sales"}),
        (hourly, {"every": 2, "period": "days"}),
        (beat.CrontabSchedule.objects.create(), {"minute": "5"}),
        (
            beat.ClockedSchedule.objects.create(clocked_time=sim.now),
            {"clocked_time_0": "2031-01-01", "clocked_time_1": "8:00"},
        ),
        (
            beat.SolarSchedule.objects.create(event="sunset", latitude=0, longitude=0),
            {"event": "sunrise", "latitude": 1, "longitude": 1},
        ),
        (
            beat.PeriodicTask.objects.create(name="a", task="a", interval=hourly),
            {"name": "b", "task": "b", "interval": hourly.pk},
        ),
    ):
        yield f"{root(type(row))}add/", [typed]
        yield f"{root(type(row))}{row.pk}/change/", [typed]
        yield f"{root(type(row))}{row.pk}/delete/", {"post": "yes"}
        yield root(type(row)), {"action": "delete_selected", "_selected_action": row.pk, "post": "yes"}


def readers(made):
    """These take a POST, and change nothing."""
    yield from (
        f"{SCHEDULERS}preview/",
        f"{SCHEDULERS}{made.scheduler.pk}/preview/",
        "/admin/schedulers/worker/preview/",
    )
    yield from (f"/admin/schedulers/report/{made.report.pk}/preview/", "/inbox/approvals")
    yield from (root(model) for model, pages in PAGES.items() if getattr(pages, "bulk", None) == ())


def ticked(action, row):
    return {"action": action, "_selected_action": row.pk}


def filled_in(visitor, url, typed):
    """What the last page of a form sends."""
    token = {submissions.TOKEN: get_random_string(64)}
    if isinstance(typed, dict):
        return token | typed
    first, *others = typed
    sent = (token if "action" in first else visitor.boxes(url)) | first
    for more in others:
        page = visitor.post(url, sent).text
        sent = Boxes(page).values | dict(re.findall(r'name="(previewed|post)" value="(.*?)"', page)) | more
    return sent


@pytest.fixture
def send(admin, monkeypatch):
    """Gives the answer, its messages, and all that the request wrote or sent elsewhere."""
    outside = []
    monkeypatch.setattr(channels, "post", lambda *args: outside.append("a message to a channel"))
    monkeypatch.setattr(queries, "try_source", lambda *args, by: outside.append("a query of a data source"))

    def post(url, sent):
        outside.clear()
        admin.cookies.pop("messages", None)
        with CaptureQueriesContext(connection) as made:
            answer = admin.post(url, sent)
        writes = [query["sql"] for query in made if WRITE.search(query["sql"])]
        effects = [sql for sql in writes if not BOOKKEEPING.search(sql)] + outside
        return answer, [message.level for message in get_messages(answer.wsgi_request)], effects

    return post


def test_every_form_acts_once_and_its_repeat_gets_the_same_answer(admin, made, rows, sim, send, monkeypatch):
    # This field compares zones by identity, and a test of beat may have cleared the cache that they came from.
    monkeypatch.setattr(beat.CrontabSchedule._meta.get_field("timezone"), "choices", [(ZoneInfo("UTC"), "UTC")])
    covered = set()
    for url, typed in [*onbeats_forms(made, rows), *djangos_forms(sim)]:
        with undone(admin):
            sent = filled_in(admin, url, typed)
            (first, told, effects), (second, told_again, repeated) = send(url, sent), send(url, sent)
        case = url, typed
        assert effects and set(told) <= {SUCCESS}, (case, words(first))
        assert not repeated, case
        if url != f"{root(ApiToken)}add/":
            assert (second.url, told_again[:1]) == (first.url, told), case
        action = (typed[0] if isinstance(typed, list) else typed).get("action")
        covered |= {name := first.resolver_match.view_name, (name, action)}

    for url in readers(made):
        answer, _, effects = send(url, {submissions.TOKEN: get_random_string(64), "format": "CSV"})
        # A report's preview is a download, which is built and audited each time.
        assert answer.status_code < 400 and all("auditentry" in sql and answer.streaming for sql in effects), url
        covered.add(answer.resolver_match.view_name)

    for name, path in routes():
        if name not in covered | SESSIONS and not DJANGOS_READERS.fullmatch(name):
            assert admin.post("/" + re.sub("<.*?>", "1", path)).status_code == 405, f"No form is listed for {name}"
    for model, pages in PAGES.items():
        for action in getattr(pages, "bulk", ()):
            assert (resolve(root(model)).view_name, action.name) in covered
