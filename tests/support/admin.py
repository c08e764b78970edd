"""A browser without scripts for the admin's pages, and an installation with one of everything."""

import re
from html import unescape
from html.parser import HTMLParser
from types import SimpleNamespace

from django.test import Client

from schedulers import models, resources
from schedulers.operations import runs, schedules, tokens
from schedulers.triggers import events
from tests.support.api import user_with
from workers import PermanentError, ReportController, Table, handler
from workers.models import AlertRule, Channel, Incident, ReportFile

SCHEDULERS = "/admin/schedulers/scheduler/"
EXECUTIONS = "/admin/schedulers/schedulerexecution/"
MARKUP = "<img src=x onerror=alert(1)>"
SECRET = "hunter2-secret"


@handler("admin-stages")
def stages(job):
    for name in ("extract", f"load {MARKUP}"):
        with job.step(name):
            print(name, "is under way")
    if job.params.get("fail"):
        raise PermanentError(job.params["fail"])
    return {"said": MARKUP}


@handler("admin-asks")
def asks(job):
    return job.approval("check", "Pay the invoices?")["comment"]


class AdminSales(ReportController):
    def build(self, job):
        return Table(columns=["Region", "Total"], rows=[["North", 12], [MARKUP, 7]])


class Boxes(HTMLParser):
    """What a browser would send for the page's fields, untouched."""

    def __init__(self, html):
        super().__init__()
        self.values, self.name, self.tag, self.inert = {}, None, None, False
        self.feed(html)

    def handle_starttag(self, tag, pairs):
        attrs = dict(pairs)
        self.inert |= tag == "template"
        if self.inert:
            return
        if tag == "input" and "name" in attrs and (attrs["type"] not in ("checkbox", "radio") or "checked" in attrs):
            default = "on" if attrs["type"] == "checkbox" else ""
            self.values.setdefault(attrs["name"], []).append(attrs.get("value", default))
        elif tag in ("select", "textarea"):
            self.name, self.tag, self.single = attrs["name"], tag, "multiple" not in attrs
            self.values[self.name] = [""] if tag == "textarea" else []
        elif tag == "option" and self.tag == "select":
            if self.single and ("selected" in attrs or not self.values[self.name]):
                self.values[self.name] = [attrs["value"]]
            elif "selected" in attrs:
                self.values[self.name].append(attrs["value"])

    def handle_data(self, data):
        if self.tag == "textarea":
            self.values[self.name] = [data.removeprefix("\n").replace("\n", "\r\n")]

    def handle_endtag(self, tag):
        self.inert &= tag != "template"
        if tag == self.tag:
            self.tag = None


class Visitor(Client):
    def __init__(self, role="superuser"):
        super().__init__()
        if role != "stranger":
            self.user = user_with(role)
            self.force_login(self.user)

    def read(self, url):
        response = self.get(url)
        assert response.status_code == 200, url
        return words(response)

    def boxes(self, url):
        return Boxes(self.get(url).text).values

    def submit(self, url, /, **changes):
        """Open a form, change some boxes and send it. None unticks a box."""
        return self.send(url, self.boxes(url), **changes)

    def send(self, url, boxes=None, /, **changes):
        data = {**(boxes or {}), **changes}
        return self.post(url, {name: value for name, value in data.items() if value is not None}, follow=True)

    def confirm(self, asked, /, **changes):
        """Send the form of a page that answered a POST."""
        return self.send(asked.wsgi_request.get_full_path(), Boxes(asked.text).values, **changes)

    def save(self, url, /, **changes):
        response = self.submit(url, **changes)
        assert response.redirect_chain, words(response)
        return response


def root(model):
    """The address of its list."""
    return f"/admin/{model._meta.app_label}/{model._meta.model_name}/"


def words(response):
    """The text of a page below its menu."""
    html = response.text.split("</header>", 1)[-1].replace("</a>:", ":")
    return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())


def furnish(sim, label=""):
    """One of everything, with markup wherever people or jobs can write text."""
    name, made = f"{MARKUP}{label}", SimpleNamespace()
    made.worker = models.Worker.objects.create(name=name, handler="admin-stages")
    made.datasource = models.DataSource.objects.create(name=name, url=f"postgres://u:{SECRET}@db.example.com/sales")
    made.channel = Channel.objects.create(name=name, url=f"json://127.0.0.1:9/{SECRET}")
    made.report = models.Report.objects.create(name=name, controller="AdminSales")
    made.reminder = models.Reminder.objects.create(name=name, subject=name, message=name)
    made.calendar = models.Calendar.objects.create(name=name, closed_dates=["12-24"])
    made.concurrencylimit = models.ConcurrencyLimit.objects.create(name=name, size=2)
    made.watcher = models.Watcher.objects.create(name=name, location=f"/{name}", error=name, status=False)
    made.watcher.files.create(name=name, name_digest="1", state="waiting", since=sim.now, reason=name)
    made.alertrule = AlertRule.objects.create(event="failed", channels=[name])
    made.incident = Incident.objects.create(
        kind="failing", subject=name, detail=name, opened_at=sim.now, last_at=sim.now
    )
    tokens.issue(user_with("superuser"), {"name": name})

    shared = {"description": name, "app": name, "worker_id": made.worker.pk}
    limited = {"calendar_id": made.calendar.pk, "concurrency_limit_id": made.concurrencylimit.pk}
    made.scheduler = schedules.create({"name": name, "schedule": "0 * * * *", **shared, **limited})
    causes = [{"type": "job", "scheduler_id": made.scheduler.pk}, {"type": "event", "name": name}]
    causes.append({"type": "watcher", "watcher_id": made.watcher.pk})
    made.follower = schedules.create({"triggers": causes, "trigger_mode": "or", **shared})
    made.service = schedules.create({"stay_alive": True, **shared})
    mailed = {"options_interface": {"delivery": {"deliver_to": {"email": ["finance@example.com"]}}}}
    made.mailer = schedules.create({"report_id": made.report.pk, "params": mailed})
    made.invalid = schedules.create(shared)
    models.Scheduler.objects.filter(pk=made.invalid.pk).update(schedule=name, timezone=name, params=name)

    events.send({"name": name, "payload": {"note": name}})
    runs.run(made.scheduler)
    sim.run()
    made.mailing = runs.run(made.mailer)
    made.schedulerexecution = runs.run(made.scheduler, {"params": {"fail": name}})
    sim.jump(1)
    sim.run()
    made.file = ReportFile.objects.latest("pk")
    made.running = runs.run(made.follower)
    sim.claim()
    return made


def one_of_each_definition(folder):
    """By model: a row that nothing uses, and what to type on its form to change it or to make another."""
    named, database = {"name": "typed"}, f"sqlite:///{folder}/sales.db"
    kinds = {
        models.Worker: ({"command": ["true"]}, named | {"command": "echo typed"}),
        models.Report: ({"controller": "AdminSales"}, named | {"controller": "AdminSales"}),
        models.Reminder: ({"subject": "Pay"}, named | {"subject": "Typed", "message": "Typed too"}),
        models.Calendar: ({}, named | {"closed_dates": "12-24"}),
        models.ConcurrencyLimit: ({"size": 1}, named | {"size": "3"}),
        models.Watcher: ({"location": str(folder), "status": False}, named | {"location": str(folder)}),
        models.DataSource: ({"url": database}, named | {"url": database}),
        Channel: ({"url": "json://127.0.0.1:9/"}, named | {"url": "json://127.0.0.1:9/"}),
    }
    rows = {model: (model.objects.create(name="spare", **fields), typed) for model, (fields, typed) in kinds.items()}
    rows[AlertRule] = AlertRule.objects.create(event="failed"), {"to_addresses": "typed@example.com"}
    assert rows.keys() == resources.table().keys()
    return rows
