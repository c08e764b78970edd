"""What holds for every page."""

import re
from html import unescape
from pathlib import Path
from urllib.parse import urljoin

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import path

import schedulers
from schedulers import db
from schedulers.models import AuditEntry, Scheduler
from tests.support.admin import EXECUTIONS, MARKUP, SCHEDULERS, SECRET, Visitor, furnish, words
from tests.support.docs import blocks
from workers.admin import PAGES

ROLES = ["user", "viewer", "operator", "editor", "superuser"]
OPERATING = {
    "run",
    "pause",
    "resume",
    "restart",
    "backfill",
    "cancel",
    "retry",
    "rerun",
    "dismiss",
    "resend",
    "close",
    "poll",
    "fire",
    "fire_existing",
}
EDITABLE = {"scheduler", "reminder", "calendar", "concurrencylimit", "alertrule"}

example = {}
exec(blocks("docs/admin.md", "python")[0], example)
host_site = example["site"]
urlpatterns = [path("staff/", host_site.urls)]


def routes(made=None, root="/admin"):
    """Each route with its address. Without rows, those that need none."""
    for model, pages in PAGES.items():
        name = model._meta.model_name
        for route in pages.routes:
            if made or "<" not in route.path:
                row = made and (
                    made.service if name == "scheduler" and "log" in route.name else getattr(made, name, None)
                )
                row = made.file if route.name == "file" else row
                tail = re.sub("<.*>", str(row and row.pk), route.path)
                query = "?of=schedulers.worker" if route.name == "lookup" else ""
                yield name, route, f"{root}/{model._meta.app_label}/{name}/{tail}{query}"


def readable(made=None, root="/admin"):
    yield from (url for _, route, url in routes(made, root) if "GET" in route.methods)
    for row in ("follower", "service", "mailer", "invalid") if made else ():
        yield from (f"{root}/schedulers/scheduler/{getattr(made, row).pk}/{tail}" for tail in ("", "change/"))
    for row in ("mailing", "running") if made else ():
        yield f"{root}/schedulers/schedulerexecution/{getattr(made, row).pk}/"


def least_role(model, action, method):
    """Written out apart from the pages' own table, as the manual states it."""
    if model in ("channel", "datasource") or (model, action) == ("worker", "preview"):
        return "superuser"
    if model == "auditentry" or action in ("correct", "preview", "parameters", "lookup", "file"):
        return "editor"
    if action in OPERATING or (model, action) == ("event", "add"):
        return "operator"
    writes = action in ("add", "delete", "duplicate", "promote", "run_with") or (action, method) == ("change", "POST")
    if not writes or model == "apitoken":
        return "viewer"
    return "editor" if model in EDITABLE else "superuser"


def test_every_page_opens_on_an_empty_install(admin):
    for url in readable():
        admin.read(url)
    assert "Here is how to begin" in admin.read("/admin/")


def test_every_page_shows_markup_as_text_and_no_secret_and_changes_nothing(admin, made):
    audited = AuditEntry.objects.count()
    for url in readable(made):
        response = admin.get(url)
        assert response.status_code == 200, url
        assert SECRET.encode() not in response.getvalue(), url
        if response["Content-Type"].startswith("text/html"):
            assert MARKUP[:10] not in response.text, url
            assert not re.search(r'(src|href)="(https?:)?//', response.text), url
    assert AuditEntry.objects.count() == audited
    assert MARKUP in admin.read(f"{EXECUTIONS}{made.schedulerexecution.pk}/")


def test_each_route_is_for_its_role_and_those_above(made):
    visitors = {role: Visitor(role) for role in ["stranger", *ROLES]}
    for model, route, url in routes(made):
        refused = getattr(visitors["stranger"], route.methods[0].lower())(url, follow=True)
        assert refused.wsgi_request.path == "/admin/login/"
        # A list's POST is a bulk action, which has its own test.
        for method in {"GET", "POST"} & set(route.methods) - ({"POST"} if route.name == "changelist" else set()):
            rank = ROLES.index(least_role(model, route.name, method))
            # A file that is not yours is not told apart from one that does not exist.
            refusal = 404 if route.name == "file" else 403
            assert visitors[ROLES[rank - 1]].generic(method, url).status_code == refusal, (method, url)
            # A superuser's pages are opened by the other tests.
            if ROLES[rank] != "superuser" and (route.name, method) != ("delete", "POST"):
                assert visitors[ROLES[rank]].generic(method, url).status_code in (200, 302), (method, url)
        if "GET" not in route.methods:
            landed = visitors["superuser"].get(url, follow=True)
            assert landed.status_code == 200 and "Nothing was done" in words(landed), url


@pytest.mark.parametrize(
    ("url", "actions", "role"),
    [
        (SCHEDULERS, "run pause resume backfill", "viewer"),
        (SCHEDULERS, "change delete", "operator"),
        (EXECUTIONS, "retry dismiss cancel", "viewer"),
        (EXECUTIONS, "correct", "operator"),
        ("/admin/schedulers/watcher/", "enable disable", "editor"),
    ],
)
def test_a_bulk_action_is_refused_below_its_role(db, url, actions, role):
    for action in actions.split():
        assert Visitor(role).post(url, {"action": action, "select_across": "1"}).status_code == 403


def test_more_rows_take_no_more_queries_and_the_history_is_never_counted(admin, made, sim):
    def queries():
        found = {}
        for url in [
            "/admin/",
            *(url for _, route, url in routes(made) if route.name in ("changelist", "dead_letters", "detail")),
        ]:
            with CaptureQueriesContext(connection) as made_by_page:
                admin.get(url)
            found[url] = len(made_by_page)
            for query in made_by_page:
                assert not re.search(r"COUNT\(.* FROM .SchedulerExecution.$", query["sql"]), url
        return found

    before = queries()
    for label in "ab":
        furnish(sim, label)
    assert queries() == before


def test_no_page_that_lists_or_filters_ignores_a_part_of_its_address(admin, made):
    scheduler = f"/admin/schedulers/scheduler/{made.scheduler.pk}/"
    executions = "/admin/schedulers/schedulerexecution/"
    logs = [root + log for root in (scheduler, f"{executions}{made.running.pk}/") for log in ("log/", "log.txt")]
    lists = [f"/admin/{model._meta.app_label}/{model._meta.model_name}/" for model in PAGES]
    watcher = f"/admin/schedulers/watcher/{made.watcher.pk}/change/"
    for url in (*lists, *logs, scheduler, f"{scheduler}pipeline/", f"{executions}dead-letters/", watcher):
        for query in ("colour=red", "after=x", "before=5-5", "before=9&after=1", "after=1&after=2"):
            assert admin.get(f"{url}?{query}").status_code == 400, (url, query)


def test_no_link_leads_to_an_address_that_is_refused(admin, made):
    """One link for each page and set of names. The links of headings have their own tests."""
    links = {}
    for url in readable(made):
        for found in re.findall(r'(?:href|action|data-log)="([^"]*\?(?!sort=)[^"]*)"', str(admin.get(url).getvalue())):
            link = urljoin(url, unescape(found))
            links[re.sub(r"=[^&]*|\d+", "", link)] = link
    assert len(links) > 15
    for link in links.values():
        assert admin.get(link).status_code == 200, link


def test_nonsense_in_an_address_is_not_an_error(admin, made):
    for model, pages in PAGES.items():
        root = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
        names = [
            "q",
            "before",
            "after",
            *getattr(pages, "scopes", ()),
            *(f.name for f in getattr(pages, "filters", ())),
        ]
        for value in ("\0'%", "9" * 30):
            for name in names:
                assert admin.get(root, {name: value}).status_code in (200, 400, 404), root
        for tail in ("x/change/", f"{'9' * 30}/change/", "0/delete/"):
            assert admin.get(root + tail).status_code == 404, root + tail
    assert "Must be a date and a time" in admin.read(f"{SCHEDULERS}{made.scheduler.pk}/?at=soon")


def test_a_host_projects_own_site_serves_the_pages_and_links_within_itself(admin, made, settings):
    settings.ROOT_URLCONF = __name__
    settings.INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if app != "scheduler_project"]
    assert host_site.check(None) == []
    for url in [url for _, route, url in routes(made, "/staff") if route.name in ("dashboard", "detail", "change")]:
        response = admin.get(url)
        assert response.status_code == 200, url
        assert b'"/admin/' not in response.getvalue(), url
    index = admin.get("/staff/").text
    assert "/staff/schedulers/scheduler/" in index and "onbeat/" not in index
    assert "/staff/schedulers/scheduler/dashboard/" in admin.get("/staff/schedulers/worker/").text


def test_every_style_is_scoped():
    for sheet in (Path(schedulers.__file__).parent / "static/onbeat").glob("*.css"):
        outermost = re.findall(r"^([^\s/}].*?) *\{", sheet.read_text(), re.MULTILINE)
        assert set(outermost) <= {".ob", "@keyframes ob-pulse"}, sheet


def test_the_standalone_menu_offers_what_the_role_may_open(db):
    menu = Visitor("viewer").get("/admin/").text.split("</header>")[0]
    assert "Dead letters" in menu and "Calendars" in menu
    assert not re.search("Channels|Audit log|Users|Periodic", menu)
    assert "Periodic" not in Visitor().get("/admin/").text
    assert "Periodic" in Visitor().read("/admin/django_celery_beat/")
    assert "have permission" in Visitor("user").read("/admin/")


@pytest.mark.parametrize(
    "change",
    [
        "worker_id = 987",
        "calendar_id = 987, concurrency_limit_id = 987",
        "params = '{oops', steps = '7', every = '[1]', triggers = '[1, {}]'",
    ],
)
def test_a_row_that_sql_has_broken_still_has_its_pages(admin, make, sim, change):
    if "987" in change and connection.vendor == "mysql":
        pytest.skip("MySQL checks keys at once")
    scheduler = make(schedule="0 8 * * *")
    db.query(f"UPDATE {db.table(Scheduler)} SET {change}")
    for _ in ("before beat has seen it", "and after"):
        for url in ("/admin/", SCHEDULERS, f"{SCHEDULERS}{scheduler.pk}/", f"{SCHEDULERS}{scheduler.pk}/change/"):
            admin.read(url)
        sim.advance(2)
    admin.send(f"{SCHEDULERS}{scheduler.pk}/run/")
    admin.save(f"{SCHEDULERS}{scheduler.pk}/delete/")


def test_a_refusal_says_why(db):
    viewer = Visitor("viewer")
    assert "needs the editor role" in words(viewer.get(f"{SCHEDULERS}add/"))
    assert "no execution 5. It may have been deleted or pruned" in words(viewer.get(f"{EXECUTIONS}5/"))
