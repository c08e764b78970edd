"""Reports, the databases that they read, and the channels that they are posted to."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.utils.text import Truncator

from schedulers import permissions
from schedulers.admin.addresses import number
from schedulers.admin.conditional import only, tabs
from schedulers.admin.definitions import DefinitionForm, DefinitionPages
from schedulers.admin.fields import JSONArea, LocalTime, Suggesting, code
from schedulers.admin.pages import FORM, WRITE, Route, actor, posted
from schedulers.errors import Conflict
from schedulers.models import DataSource, Report, Scheduler
from workers.admin.parameters import Parameters
from workers.delivery import operations
from workers.models import Channel
from workers.reports import controllers, queries


class ReportForm(DefinitionForm[Report]):
    built_by = tabs("Built by", {"controller": "A controller in Python", "query": "A SQL query"})

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.initial["built_by"] = "query" if self.instance.query else "controller"
        only("built_by=controller", self.fields["controller"]).widget = Suggesting(controllers.registered.keys)
        only("built_by=query", self.fields["data_source"])
        only("built_by=query", self.fields["query"]).widget = forms.Textarea(code(rows=10))


class PreviewForm(forms.Form):
    format = forms.ChoiceField(
        choices=[(name, name) for name in ("PDF", "Excel", "CSV", "JSON")] + [("mail", "The mail")]
    )
    at = LocalTime(label="As if it ran at", help_text="For date templates. Leave it empty for now.")
    parameters = Parameters()
    params = JSONArea(label="Params as JSON", rows=6, example='{"report_params": {"include_charts": true}}')

    def __init__(self, data: QueryDict | None, report: Report, scheduler: Scheduler | None) -> None:
        params = scheduler and scheduler.params
        super().__init__(data, initial={"params": params, "parameters": Parameters.read(params)})
        self.fields["parameters"].widget.report = report

    def clean(self) -> None:
        typed = self.cleaned_data
        if "params" in typed:
            typed["params"] = Parameters.written(typed["params"], self.initial["parameters"], typed.pop("parameters"))


class ReportPages(DefinitionPages[Report]):
    routes = (
        *DefinitionPages.routes,
        Route("<int:pk>/preview/", "preview", permissions.EDIT, FORM),
        Route("parameters/", "parameters", permissions.EDIT),
    )
    form = ReportForm
    form_template = "report"
    fields = ("name", "controller", "data_source", "query")
    list_display = ("name", "source")

    def shown(self, rows: QuerySet[Report]) -> QuerySet[Report]:
        return rows.select_related("data_source")

    def preview_page(self, request: HttpRequest, report: Report) -> HttpResponse:
        from workers.reports import preview

        scheduler = report.schedulers.filter(pk=number(request.GET.get("scheduler_id")) or 0).first()

        def build(values: dict[str, object]) -> Any:
            response = preview.render(report, {**values, "scheduler_id": scheduler and scheduler.pk}, by=actor(request))
            if response.status_code == 204:
                raise Conflict(f"{report} ran, and built nothing to deliver.")
            return response

        form = PreviewForm(posted(request), report, scheduler)
        page = {"trail": self.trail(report), "lead": "It is built for you alone. Nothing is stored or sent."}
        return self.ask(request, f"Preview {report}", form, build, button="Build it", **page)

    def parameters_page(self, request: HttpRequest) -> HttpResponse:
        """The boxes for the report that has just been picked on a scheduler's form."""
        widget = Parameters().widget
        widget.report = Report.objects.filter(pk=number(request.GET.get("report")) or 0).first()
        return HttpResponse(widget.render("parameters", widget.value_from_datadict(request.GET, {}, "parameters")))

    @admin.display(description="built by")
    def source(self, report: Report) -> str:
        return Truncator(f"{report.data_source}: {report.query}").chars(100) if report.query else report.controller


class DataSourcePages(DefinitionPages[DataSource]):
    fields = ("name", "time_limit", "url")
    list_display = ("name", "database", "time_limit")
    form_template = "testable"
    routes = (*DefinitionPages.routes, Route("<int:pk>/test/", "test", "change", WRITE))

    def about(self, request: HttpRequest, row: DataSource) -> dict[str, object]:
        return {"test_url": self.url("test", row.pk), "test_label": "Test"}

    def test_page(self, request: HttpRequest, source: DataSource) -> HttpResponse:
        queries.try_source(source, by=actor(request))
        return self.done(request, f"{source} can be read.", self.url("change", source.pk))

    def database(self, source: DataSource) -> str:
        return source.vendor


class ChannelPages(DefinitionPages[Channel]):
    fields = ("name", "url")
    list_display = ("name",)
    form_template = "testable"
    routes = (*DefinitionPages.routes, Route("<int:pk>/test/", "test", "change", WRITE))

    def about(self, request: HttpRequest, row: Channel) -> dict[str, object]:
        return {"test_url": self.url("test", row.pk), "test_label": "Send a test message"}

    def test_page(self, request: HttpRequest, channel: Channel) -> HttpResponse:
        operations.try_channel(channel, by=actor(request))
        return self.done(request, f"{channel} took the message.", self.url("change", channel.pk))
