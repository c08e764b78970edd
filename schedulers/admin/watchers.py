"""Watchers, and the files that they have seen."""

from django.db.models import F, Q, QuerySet
from django.http import HttpRequest, HttpResponse

from schedulers import permissions
from schedulers.admin import markup
from schedulers.admin.addresses import check_names, number
from schedulers.admin.definitions import DefinitionPages
from schedulers.admin.listing import Action
from schedulers.admin.outcomes import with_deleted_names
from schedulers.admin.pages import WRITE, Route, actor
from schedulers.admin.scheduler import summary
from schedulers.admin.sorting import Orders
from schedulers.models import WatchedFile, Watcher
from schedulers.text import wording
from schedulers.triggers import receptions
from schedulers.watchers import by_hand, editing

FILES_SHOWN = 20


class WatcherPages(DefinitionPages[Watcher]):
    routes = (
        *DefinitionPages.routes,
        Route("<int:pk>/poll/", "poll", permissions.OPERATE, WRITE),
        Route("<int:pk>/fire/", "fire", permissions.OPERATE, WRITE),
        Route("<int:pk>/fire-existing/", "fire_existing", permissions.OPERATE, WRITE),
    )
    form_template = "watcher"
    fields = (
        "name",
        "kind",
        "credentials",
        "location",
        "pattern",
        "interval",
        "settle",
        "marker",
        "timezone",
        "batch",
        "status",
    )
    list_display = ("name", "state", "watches", "last_poll", "last_fired")
    orders: Orders = {
        "last poll": F("polled_at"),
        "last fired": F("fired_at"),
    }
    bulk = (
        Action("enable", "Switch on", permissions.SUPERUSER, Q(status=False)),
        Action("disable", "Switch off", permissions.SUPERUSER, Q(status=True)),
    )

    def state(self, watcher: Watcher) -> str:
        return markup.badge(*summary.watcher_state(watcher))

    def watches(self, watcher: Watcher) -> str:
        return watcher.error or f"{watcher.location.rstrip('/')}/{watcher.pattern}"

    def last_poll(self, watcher: Watcher) -> str:
        return markup.ago(watcher.polled_at)

    def last_fired(self, watcher: Watcher) -> str:
        return markup.ago(watcher.fired_at)

    def change_page(self, request: HttpRequest, row: Watcher) -> HttpResponse:
        # Django's own links to a related row add the names that begin with an underscore.
        check_names(request.GET, ["file", "_popup", "_to_field"])
        return super().change_page(request, row)

    def about(self, request: HttpRequest, row: Watcher) -> dict[str, object]:
        named = row.files.filter(name__icontains=request.GET.get("file", "").replace("\0", "").strip()).order_by("-pk")
        files = [file for state in ("waiting", "fired", "existing") for file in named.filter(state=state)[:FILES_SHOWN]]
        outcomes = receptions.of_files(files)
        return {
            "state": self.state(row),
            "files": list(zip(files, map(_badge, files, outcomes), with_deleted_names(outcomes), strict=True)),
            "has_existing": any(file.state == "existing" for file in files) and not request.GET.get("file"),
        }

    def enable_chosen(self, request: HttpRequest, rows: QuerySet[Watcher], on: bool = True) -> HttpResponse:
        switched = [editing.switch(watcher, on, by=actor(request)) for watcher in rows]
        return self.done(request, f"Switched {'on' if on else 'off'} {wording.counted(len(switched), 'watcher')}.")

    def disable_chosen(self, request: HttpRequest, rows: QuerySet[Watcher]) -> HttpResponse:
        return self.enable_chosen(request, rows, on=False)

    def poll_page(self, request: HttpRequest, watcher: Watcher) -> HttpResponse:
        editing.poll_now(watcher)
        return self.done(request, "Asked beat to poll it.", self.url("change", watcher.pk))

    def fire_existing_page(self, request: HttpRequest, watcher: Watcher) -> HttpResponse:
        count = wording.counted(editing.fire_existing(watcher, by=actor(request)), "file")
        return self.done(request, f"{count} will fire at the next poll.", self.url("change", watcher.pk))

    def fire_page(self, request: HttpRequest, watcher: Watcher) -> HttpResponse:
        file = by_hand.fire(watcher, number(request.POST.get("file")) or 0, by=actor(request))
        return self.done(request, f"The file {file} will fire at the next poll.", self.url("change", watcher.pk))


def _badge(file: WatchedFile, outcomes: list[receptions.TriggerOutcome]) -> str:
    if file.is_about_to_fire:
        return markup.badge("about to fire", "busy")
    if not outcomes:
        return markup.badge(file.get_state_display(), "warn" if file.state == "waiting" else "idle")
    started = any(outcome.started for outcome in outcomes)
    return markup.badge("fired", "good") if started else markup.badge("started nothing", "warn")
