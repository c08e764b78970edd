from typing import TYPE_CHECKING

from django.apps import AppConfig
from django.core.checks import Tags
from django.core.checks import register as register_check
from django.db.models.signals import post_migrate, pre_migrate, pre_save

if TYPE_CHECKING:
    from schedulers.resources import Resource


class SchedulersConfig(AppConfig):
    """Everything that this app registers is registered here. Nothing registers itself by being imported."""

    name = "schedulers"
    verbose_name = "onbeat"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from schedulers import checks, conf, permissions, resources
        from schedulers.db import collation, functions, json_lookups
        from schedulers.lifecycle import creation, steps
        from schedulers.lifecycle.exchange import postgresql
        from schedulers.models import tolerance
        from schedulers.operations import json_columns, upgrades
        from schedulers.pipelines import approvals
        from schedulers.planning import adoption, default_zone

        _register_chores()
        _register_pruning()
        adoption.register(json_columns.adopt)
        register_check(checks.set_up, checks.TAG)
        register_check(checks.server_keeps_utc, Tags.database)
        register_check(checks.server_is_recent, Tags.database)
        collation.keep_searches_caseless(resources.own_models())
        for definition in resources.table():
            tolerance.tolerate(definition, {})
        pre_migrate.connect(upgrades.refuse_beside_other_releases, sender=self)
        post_migrate.connect(upgrades.make_names_exact, sender=self)
        functions.register(postgresql.FUNCTION, *(write.function for write in (creation.INSERT_ONE, *steps.WRITES)))
        post_migrate.connect(upgrades.install_functions, sender=self)
        post_migrate.connect(json_lookups.install, sender=self)
        post_migrate.connect(default_zone.decide, sender=self)
        conf.TIMEZONE.find_default = default_zone.find
        post_migrate.connect(permissions.create_roles)
        pre_save.connect(approvals.follow_rename, sender="auth.Group")

    def definitions(self) -> "list[Resource]":
        """This app's rows of the table in `schedulers.resources`, in the order of the menu."""
        from schedulers import models
        from schedulers.operations import calendars, references
        from schedulers.resources import Resource
        from schedulers.watchers import checks, editing

        return [
            Resource(
                model=models.Reminder,
                about="A message that a scheduler sends to people, once or repeatedly.",
                example={"name": "timesheets", "message": "Timesheets are due."},
                write="editor",
                used_by=references.runs_of,
                validates="reminder",
            ),
            Resource(
                model=models.Watcher,
                about="A folder that is polled for files or Adobe Analytics feeds. A scheduler's trigger names it.",
                example={"name": "orders", "location": "/data/in", "pattern": "*.csv"},
                check=checks.check,
                save=editing.save,
                pages="schedulers.admin.watchers.WatcherPages",
                collection="schedulers.api.watchers.Watchers",
            ),
            Resource(
                model=models.Calendar,
                about="The days on which a business is closed. A scheduler skips them, or moves to an open day.",
                example={"name": "US", "country": "US", "closed_dates": ["12-24"]},
                write="editor",
                order=40,
                save=calendars.save,
                validates="calendar",
                pages="schedulers.admin.calendars.CalendarPages",
            ),
            Resource(
                model=models.ConcurrencyLimit,
                about="Caps how many runs go at once, across all machines and all the schedulers that name it.",
                example={"name": "warehouse", "size": 3},
                write="editor",
                path="limits",
                order=40,
                check=references.check_name_is_free,
                used_by=references.handlers_under,
                on_rename=references.keep_former_name,
                on_delete=references.release_runs,
                pages="schedulers.admin.limits.LimitPages",
                collection="schedulers.api.limits.Limits",
            ),
        ]


def _register_chores() -> None:
    from schedulers.beat import chores
    from schedulers.beat.closed_days import ClosedDays
    from schedulers.beat.declarer import Declarer
    from schedulers.beat.follow_ups import FollowUps
    from schedulers.beat.pruning import Pruner
    from schedulers.beat.rabbitmq.inbox import Inbox
    from schedulers.beat.rabbitmq.notices import NoticePublisher
    from schedulers.beat.rechecker import Rechecker
    from schedulers.beat.recovery import Admitter, Ringer
    from schedulers.beat.replanner import Replanner
    from schedulers.beat.statistics import Forecaster, Rollup
    from schedulers.beat.sweep import Sweep
    from schedulers.process.broker import is_rabbitmq
    from schedulers.triggers.timers import Timers
    from schedulers.watchers.chore import WatcherPoller

    chores.register(Declarer, Sweep, Replanner, Rechecker, Ringer, FollowUps, ClosedDays, Timers, WatcherPoller)
    chores.register(Inbox, only_if=is_rabbitmq)
    chores.register(Admitter, Pruner, Rollup, Forecaster, leader_only=True)
    chores.register(NoticePublisher, leader_only=True, only_if=is_rabbitmq)


def _register_pruning() -> None:
    from schedulers import models
    from schedulers.beat import origins, pruning
    from schedulers.beat.pruning import ByAge
    from schedulers.lifecycle.retention import AUDIT, EVENTS, HISTORY, KEYS

    pruning.register(
        pruning.history,
        pruning.logs,
        origins.forget_deleted,
        ByAge(models.AuditEntry, "at", (AUDIT,)),
        pruning.events,
        ByAge(models.HeldCause, "expires_at", (EVENTS,)),
        pruning.used_inputs,
        ByAge(models.Period, "deadline", (HISTORY,)),
        # A file that is still at its location has no `gone_at`, and its row is what stops it from firing again.
        ByAge(models.WatchedFile, "gone_at", (HISTORY,)),
        ByAge(models.Reception, "arrived_at", (HISTORY,)),
        ByAge(models.Submission, "at", (KEYS,)),
        ByAge(models.FailedNotice, "created_at", (HISTORY,)),
    )
