"""Registers all of onbeat's pages: those of `schedulers`, some with more added, and this app's own."""

from django.contrib import admin
from django.db.models import Model

from schedulers import models
from schedulers.admin import catalogue, processes, records
from schedulers.admin.pages import Pages
from workers.admin import alerts, executions, reports, scheduler, worker
from workers.models import AlertRule, Channel, Incident

PAGES: dict[type[Model], type[Pages]] = {
    models.Scheduler: scheduler.SchedulerPages,
    models.SchedulerExecution: executions.ExecutionPages,
    models.Process: processes.ProcessPages,
    models.Worker: worker.WorkerPages,
    models.Report: reports.ReportPages,
    models.Reminder: catalogue.ReminderPages,
    models.Watcher: catalogue.WatcherPages,
    models.Calendar: catalogue.CalendarPages,
    models.ConcurrencyLimit: catalogue.LimitPages,
    models.Event: catalogue.EventPages,
    models.DataSource: reports.DataSourcePages,
    Channel: reports.ChannelPages,
    AlertRule: alerts.RulePages,
    Incident: alerts.IncidentPages,
    models.ApiToken: records.TokenPages,
    models.AuditEntry: records.AuditPages,
}


def register(site: admin.AdminSite) -> None:
    """The pages link to one another, so a site has all of them or none."""
    for model, pages in PAGES.items():
        site.register(model, pages)


register(admin.site)
