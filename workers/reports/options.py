"""What `params` says about a report."""

from collections.abc import Mapping

from pydantic import TypeAdapter, ValidationError, field_validator

from schedulers.errors import invalid
from schedulers.models import Report
from schedulers.text.json_types import JsonObject
from schedulers.text.parsing import Text
from workers.delivery import options
from workers.reports import controllers, placeholders


class ReportOptions(options.Options):
    controller: Text = ""
    report_params: JsonObject = {}
    #: For when `output.file` has none.
    filename: Text = ""

    @field_validator("report_params")
    @classmethod
    def _check_charts(cls, given: JsonObject) -> JsonObject:
        if given.get("include_charts") is None:
            return given
        try:
            return given | {"include_charts": TypeAdapter(bool).validate_python(given["include_charts"])}
        except ValidationError:
            raise ValueError("include_charts must be true or false") from None

    @property
    def charts(self) -> bool | None:
        return self.report_params.get("include_charts")


def read(report: Report, params: Mapping[str, object], *, complete: bool = True) -> ReportOptions:
    """Raises a ValidationError unless the report can be built from them. Unless `complete`, a run may add more."""
    chosen = options.read(ReportOptions, params)
    if name := chosen.controller or report.controller:
        if name not in controllers.registered:
            raise invalid("params", f"controller: {controllers.unknown(name)}")
    elif complete and not (report.query and report.data_source):
        raise invalid("params", f"controller: {report} has no controller or query of its own, so name one here.")
    elif complete:
        for needed in parameters(report):
            if needed not in chosen.report_params:
                raise invalid("params", f"report_params: The query uses :{needed}, which is not given.")
    return chosen


def parameters(report: Report | None) -> list[str]:
    """The names that its query needs from `report_params`."""
    return placeholders.names(report.query, report.data_source.vendor) if report and report.data_source else []
