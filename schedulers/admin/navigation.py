"""The menu: the pages that this user may open."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from django.http import HttpRequest
from django.utils.text import capfirst

from schedulers import resources


class Entry(NamedTuple):
    label: str
    model: str
    #: Relative to the URL of the model's list.
    path: str = ""


#: By section. The table of definitions adds its own entries above these.
MENU = {
    "Operate": [
        Entry("Dashboard", "schedulers.Scheduler", "dashboard/"),
        Entry("Schedulers", "schedulers.Scheduler"),
        Entry("Executions", "schedulers.SchedulerExecution"),
        Entry("Dead letters", "schedulers.SchedulerExecution", "dead-letters/"),
        Entry("Incidents", "workers.Incident"),
        Entry("Processes and queues", "schedulers.Process"),
    ],
    "Define": [],
    "Connect": [Entry("Events", "schedulers.Event")],
    "Access": [
        Entry("Users", "auth.User"),
        Entry("Roles", "auth.Group"),
        Entry("API tokens", "schedulers.ApiToken"),
        Entry("Audit log", "schedulers.AuditEntry"),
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
        section: [Link(e.label, lists[e.model] + e.path) for e in _entries(section) if lists.get(e.model)]
        for section in MENU
    }
    above = [link for links in found.values() for link in links if request.path.startswith(link.url)]
    if above:
        max(above, key=lambda link: len(link.url)).current = True
    return {section: links for section, links in found.items() if links}


def _entries(section: str) -> list[Entry]:
    listed = [model._meta for model, row in resources.table().items() if row.menu == section]
    return [*(Entry(capfirst(str(options.verbose_name_plural)), options.label) for options in listed), *MENU[section]]
