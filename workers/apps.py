from importlib import import_module
from typing import TYPE_CHECKING

from django.apps import AppConfig, apps
from django.core.checks import register as register_check
from django.core.exceptions import ImproperlyConfigured

from schedulers.conf import MODULES

if TYPE_CHECKING:
    from schedulers.resources import Resource


class WorkersConfig(AppConfig):
    """Everything that this app registers is registered here, but for its admin pages, which Django discovers."""

    name = "workers"
    verbose_name = "onbeat workers"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # A system check would come too late: without this app, beat's own module cannot be imported.
        if not apps.is_installed("django_celery_beat"):
            raise ImproperlyConfigured(
                'onbeat builds on django-celery-beat: add "django_celery_beat" to INSTALLED_APPS.'
            )
        _register_followers()
        _register_definitions()
        _register_chores()
        _register_pruning()
        _join_celery()
        _register_observers()
        _import_jobs()

    def definitions(self) -> "list[Resource]":
        """This app's rows of the table in `schedulers.resources`, in the order of the menu."""
        from schedulers.models import DataSource, Report, Worker
        from schedulers.operations import references
        from schedulers.resources import Resource
        from workers.alerts import rules
        from workers.delivery import channels
        from workers.delivery import references as channel_references
        from workers.models import AlertRule, Channel

        return [
            Resource(
                model=Worker,
                about="What a job runs: a command, a Python handler, a Celery task, a management command, or steps.",
                example={"name": "greet", "command": ["echo", "hello"]},
                used_by=references.runs_of,
                validates="worker",
                pages="workers.admin.worker.WorkerPages",
            ),
            Resource(
                model=Report,
                about="Something to build and deliver. Its schedulers say when, to whom and in which formats.",
                example={"name": "sales", "controller": "SalesReport"},
                used_by=references.runs_of,
                validates="report",
                pages="workers.admin.reports.ReportPages",
            ),
            Resource(
                model=AlertRule,
                about="Who is told of what. With no rule, a scheduler's owner hears of dead letters and stuck runs.",
                example={"event": "failures_in_a_row", "failures": 3, "deliver_to": {"email": ["on-call@example.com"]}},
                write="editor",
                menu="Connect",
                order=80,
                check=rules.check,
                pages="workers.admin.alerts.RulePages",
                section="workers.definition_files.AlertRules",
            ),
            Resource(
                model=Channel,
                about="Slack, Teams or a webhook, for reports, reminders and alerts.",
                example={"name": "ops", "url": "json://127.0.0.1:9/hook"},
                read="superuser",
                menu="Connect",
                order=60,
                check=channels.check,
                used_by=channel_references.used_by,
                on_rename=channel_references.follow_rename,
                pages="workers.admin.reports.ChannelPages",
            ),
            Resource(
                model=DataSource,
                about="A database that SQL reports read. Their queries run read-only.",
                example={"name": "sales", "url": "sqlite:////data/sales.db"},
                read="superuser",
                menu="Connect",
                order=30,
                validates="report__data_source",
                pages="workers.admin.reports.DataSourcePages",
                section="schedulers.definition_files.sections.DataSources",
            ),
        ]


def _register_followers() -> None:
    """All that follows a change of a run. The change leaves a `FollowUp` row of each kind, which these then act on."""
    from schedulers.beat.rabbitmq import notices
    from schedulers.lifecycle import control, follow_ups
    from schedulers.lifecycle.follow_ups import Kind
    from schedulers.pipelines import waking
    from schedulers.process.broker import is_rabbitmq
    from schedulers.stats import rollup
    from schedulers.triggers import followers
    from workers.alerts import approvals, failures

    # When a run fails for good: schedulers that listen for it start, the alert rules hear of it, and RabbitMQ is told.
    # A child does none of that, and only wakes its parent. A success is passed on to triggers alone.
    # Every attempt's end also sends `job_failed` or `job_completed`, and Sentry's hook is registered further down.
    follow_ups.on_run_end(Kind.TRIGGERS, followers.runs_ended)
    follow_ups.on_run_end(Kind.ALERTS, failures.note)
    follow_ups.on_run_end(Kind.NOTICE, notices.note_failures, only_if=is_rabbitmq)
    follow_ups.register(Kind.WAKE, waking.wake)
    follow_ups.register(Kind.APPROVAL, approvals.ask)
    follow_ups.register(Kind.CANCEL_CHILDREN, control.cancel_children)
    follow_ups.register(Kind.CANCEL, control.cancel_when_free)

    follow_ups.register(Kind.STEP, followers.steps_succeeded)
    follow_ups.register(Kind.EVENT, followers.events_sent)
    follow_ups.register(Kind.AWAITED_EVENT, waking.events_sent)
    follow_ups.register(Kind.INPUT, followers.inputs_left)

    # A dead letter that is retried no longer counts as failed.
    control.before_retry.add(rollup.take_back)


def _register_definitions() -> None:
    from schedulers.definition_files import registry
    from schedulers.planning import targets
    from workers.definition_files import DeliveringSchedulers
    from workers.runtime.targets import KINDS

    targets.registered.update(KINDS)
    registry.register(DeliveringSchedulers)


def _register_chores() -> None:
    from schedulers.beat import chores
    from workers.alerts import heartbeat
    from workers.alerts.chores import Detector, Sender
    from workers.integrations.task_defaults import TaskDefaults

    chores.register(Detector, Sender, TaskDefaults, leader_only=True)
    chores.register(heartbeat.Heartbeat, leader_only=True, only_if=heartbeat.URL)
    register_check(heartbeat.check_url)


def _register_pruning() -> None:
    from schedulers.beat import pruning
    from schedulers.lifecycle.retention import HISTORY
    from workers.alerts import approvals
    from workers.delivery import expiry
    from workers.models import Incident, Notification

    pruning.register(
        expiry.report_files,
        expiry.saved_mail,
        approvals.expired,
        pruning.ByAge(Notification, "created_at", (HISTORY,)),
        pruning.ByAge(Incident, "closed_at", (HISTORY,)),
    )


def _join_celery() -> None:
    from celery import signals

    from workers.alerts import wiring
    from workers.integrations.celery_worker import companion

    signals.celeryd_after_setup.connect(companion.start)
    signals.worker_ready.connect(companion.watch)
    signals.worker_shutting_down.connect(companion.stop)
    signals.worker_shutdown.connect(companion.wait)
    signals.beat_init.connect(wiring.start_lookout)


def _register_observers() -> None:
    from schedulers.lifecycle import finishing
    from workers.integrations import opentelemetry, sentry
    from workers.runtime import observers

    # The span is the outer one, so that an event made as the attempt ends can name it.
    observers.registered.update({opentelemetry.MODULE: opentelemetry.observe, sentry.MODULE: sentry.observe})
    finishing.after_failure.add(sentry.report_recorded)


def _import_jobs() -> None:
    for module in MODULES():
        try:
            import_module(module)
        except ImportError as error:
            raise ImproperlyConfigured(f"ONBEAT_MODULES names {module}, which cannot be imported: {error}") from error
