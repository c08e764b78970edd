"""Reports, the databases that they read, and the channels that they are posted to."""

from typing import Any

from django import forms
from django.contrib import admin
from django.utils.text import Truncator

from schedulers.admin.conditional import only, tabs
from schedulers.admin.definitions import DefinitionForm, DefinitionPages
from schedulers.admin.fields import Suggesting, code
from schedulers.admin.listing import Rows
from schedulers.models import DataSource, Report
from workers.reports import controllers


class ReportForm(DefinitionForm):
    built_by = tabs("Built by", {"controller": "A controller in Python", "query": "A SQL query"})

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.initial["built_by"] = "query" if self.instance.query else "controller"
        only("built_by=controller", self.fields["controller"]).widget = Suggesting(controllers.registered.keys)
        only("built_by=query", self.fields["data_source"])
        only("built_by=query", self.fields["query"]).widget = forms.Textarea(code(rows=10))


class ReportPages(DefinitionPages):
    lead = "Something to build and deliver. Its schedulers say when, to whom and in which formats."
    form = ReportForm
    form_template = "report"
    fields = ("name", "controller", "data_source", "query")
    list_display = ("name", "source")
    used_as = "report_id"

    def shown(self, rows: Rows) -> Rows:
        return rows.select_related("data_source")

    @admin.display(description="built by")
    def source(self, report: Report) -> str:
        return Truncator(f"{report.data_source}: {report.query}").chars(100) if report.query else report.controller


class DataSourcePages(DefinitionPages):
    lead = "A database that SQL reports read. Their queries run read-only."
    fields = ("name", "time_limit", "url")
    list_display = ("name", "database", "time_limit")

    def database(self, source: DataSource) -> str:
        return source.vendor


class ChannelPages(DefinitionPages):
    lead = "Slack, Teams or a webhook, for reports, reminders and alerts."
    fields = ("name", "url")
    list_display = ("name",)
