"""Building a report to look at. Nothing is stored or sent."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, cast

from django.http import HttpResponse, HttpResponseBase
from pydantic import AfterValidator, Field

from schedulers.errors import Conflict, error_message, invalid
from schedulers.lifecycle.records import Claim
from schedulers.models import Report, Scheduler
from schedulers.models.audit import PYTHON, Actor
from schedulers.operations import audit, param_rights, runs, schedules
from schedulers.process import clock
from schedulers.text import parsing
from schedulers.text.json_types import JsonObject
from schedulers.timing import zones
from workers.delivery import files, mail
from workers.delivery.options import FORMAT_NAMES
from workers.jobs.errors import Cancellation, JobFailed, PermanentError
from workers.jobs.job import Job
from workers.reports import building, options, scratch
from workers.reports.content import Content
from workers.reports.options import ReportOptions


def _format(name: str) -> str:
    if name.lower() not in (*FORMAT_NAMES, "mail"):
        raise ValueError("Must be PDF, Excel, CSV, JSON or mail")
    return FORMAT_NAMES.get(name.lower(), "mail")


class PreviewFields(parsing.Fields):
    format: Annotated[str, AfterValidator(_format)] | None = Field(
        None, description="PDF, Excel, CSV, JSON, or mail for the message. By default, the first that params name."
    )
    scheduler_id: parsing.Id | None = Field(None, description="Start from this scheduler's params and zone.")
    params: JsonObject | None = Field(None, description="Its top-level keys replace the scheduler's.")
    at: parsing.Time | None = Field(None, description="The slot that templates are filled in for. By default, now.")


class Unheard:
    """A job's output that is discarded, since a preview has no log."""

    def write(self, data: bytes) -> None: ...

    def begin_step(self, name: str) -> None: ...

    def note_progress(self, progress: Mapping[str, object]) -> None: ...


def render(report: Report, request: object, *, by: Actor = PYTHON) -> HttpResponseBase:
    """`request` has the fields of `PreviewFields`. Several files come as a zip, and nothing to deliver as 204."""
    asked = parsing.parse(PreviewFields, request)
    if asked.scheduler_id:
        scheduler = schedules.get(asked.scheduler_id)
        if scheduler.report_id != report.pk:
            raise invalid("scheduler_id", f"{scheduler} does not run this report.")
    else:
        scheduler = Scheduler(id=0, report=report, created_by_id=by.user.pk if by.user else None)
    with parsing.timing_errors():
        zone = zones.zone(scheduler.zone_name)
        slot = zones.moment(asked.at, zone) if asked.at else clock.now()
        text = runs.merged_params(scheduler, scheduler.params, asked.params, slot, literal=False)
    param_rights.check(by, scheduler, asked.params, scheduler.params)
    claim = Claim(
        id=0,
        scheduler_id=scheduler.pk,
        kind=report.kind,
        target_id=report.pk,
        attempt=1,
        slot=slot.timestamp(),
        params=text,
    )
    job = Job[object](claim, Cancellation(), Unheard())
    chosen = options.read(report, job.params)
    audit.record(by, "preview", "report", [audit.Change(report.pk, after=dict(cast(JsonObject, request)))])
    with scratch.folder() as folder:
        try:
            content = building.build(report, job, chosen, zone, folder, previewing=True)
            return _response(content, chosen, asked.format or chosen.file.format[0], folder)
        except (JobFailed, PermanentError) as error:
            raise Conflict(f"{report} could not be built. {error}") from None
        except Exception as error:
            raise Conflict(f"{report} could not be built. {type(error).__name__}: {error_message(error)}") from error


def _response(content: Content | None, chosen: ReportOptions, extension: str, folder: Path) -> HttpResponseBase:
    if content is None:
        return HttpResponse(status=204)
    if extension == "mail":
        page = mail.html(building.message(content, chosen))
        return HttpResponse(page, headers={"Content-Security-Policy": "sandbox", "Cache-Control": "private, no-store"})
    written = building.write(content, chosen, extension, folder)
    name, path = next(iter(written.items()))
    if len(written) > 1:
        name, path = "preview.zip", folder / "preview.zip"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, source in written.items():
                archive.write(source, member)
    # An open file outlives its folder.
    return files.response(path.open("rb"), name, inline=extension == "pdf")
