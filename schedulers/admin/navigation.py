"""The menu: the pages that this user may open, in the order of an operator's day."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest

#: By section: each entry's label, its model, and its path below that model's list.
MENU = {
    "Operate": [
        ("Dashboard", "schedulers.Scheduler", "dashboard/"),
        ("Schedulers", "schedulers.Scheduler", ""),
        ("Executions", "schedulers.SchedulerExecution", ""),
        ("Dead letters", "schedulers.SchedulerExecution", "dead-letters/"),
        ("Incidents", "workers.Incident", ""),
        ("Processes and queues", "schedulers.Process", ""),
    ],
    "Define": [
        ("Workers", "schedulers.Worker", ""),
        ("Reports", "schedulers.Report", ""),
        ("Reminders", "schedulers.Reminder", ""),
        ("Watchers", "schedulers.Watcher", ""),
        ("Calendars", "schedulers.Calendar", ""),
        ("Concurrency limits", "schedulers.ConcurrencyLimit", ""),
    ],
    "Connect": [
        ("Alert rules", "workers.AlertRule", ""),
        ("Channels", "workers.Channel", ""),
        ("Data sources", "schedulers.DataSource", ""),
        ("Events", "schedulers.Event", ""),
    ],
    "Access": [
        ("Users", "auth.User", ""),
        ("Roles", "auth.Group", ""),
        ("API tokens", "schedulers.ApiToken", ""),
        ("Audit log", "schedulers.AuditEntry", ""),
    ],
}


@dataclass
class Link:
    label: str
    url: str
    current: bool = False


def sections(request: HttpRequest, apps: list[dict[str, Any]]) -> dict[str, list[Link]]:
    """`apps` is the admin site's own list of what the user may see."""
    lists = {entry["model"]._meta.label: entry["admin_url"] for app in apps for entry in app["models"]}
    found = {
        section: [Link(label, lists[model] + path) for label, model, path in entries if lists.get(model)]
        for section, entries in MENU.items()
    }
    above = [link for links in found.values() for link in links if request.path.startswith(link.url)]
    if above:
        max(above, key=lambda link: len(link.url)).current = True
    return {section: links for section, links in found.items() if links}
