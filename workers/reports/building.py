"""From a report and its params to content, files and the message that goes with them."""

from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from zoneinfo import ZoneInfo

from schedulers.models import Report
from workers.delivery.message import Excerpt, Message
from workers.jobs.errors import JobFailed
from workers.jobs.job import Job
from workers.reports import content as contents
from workers.reports import controllers, names, placeholders, queries, sheets
from workers.reports.content import Content, Headline
from workers.reports.document import Document, Table, Text
from workers.reports.options import ReportOptions
from workers.reports.profiles import Profile
from workers.reports.sheets import Sheet

EXCERPT_ROWS = 8
EXCERPT_COLUMNS = 6
EXCERPT_CHARACTERS = 80


def build(
    report: Report, job: Job[object], options: ReportOptions, zone: ZoneInfo, folder: Path, *, previewing: bool = False
) -> Content | None:
    """None if the controller has nothing to deliver. The content's rows live in `folder`."""
    # Always there, so that a controller need not check.
    job.params["report_params"] = options.report_params
    exclusive_end = False
    with ExitStack() as open_query:
        if name := options.controller or report.controller:
            controller = controllers.registered[name]()
            controller.previewing = previewing
            built = controller.build(job)
        else:
            assert report.data_source
            built = open_query.enter_context(queries.run(report.data_source, report.query, options.report_params, zone))
            exclusive_end = placeholders.is_exclusive_end(report.query, report.data_source.vendor, "end_date")
        if built is None:
            return None
        if not isinstance(built, Table | Document):
            cause = f"{name}.build returned a {type(built).__name__}; return a Table, a Document or None."
            raise JobFailed(cause, permanent=True)
        document = built if isinstance(built, Document) else Document([built])
        period = document.period or contents.period_of(job.params, exclusive_end=exclusive_end)
        return contents.prepare(
            replace(document, title=document.title or report.name, period=period),
            job.scheduled_for.astimezone(zone),
            folder,
            charts=options.charts,
            stopped=job.cancelled.is_set,
        )


def write(content: Content, options: ReportOptions, extension: str, folder: Path) -> dict[str, Path]:
    """The files of one format, by the names that recipients see."""
    stem = names.stem(options.file.filename or options.filename or f"{names.slug(content.title)}-{content.at:%Y-%m-%d}")
    made = list(import_module(f"workers.reports.formats.{extension}").write(content, folder))
    stems = names.distinct("-".join(filter(None, [stem, names.slug(suffix)])) for suffix, _ in made)
    return {f"{name}.{extension}": path for name, (_, path) in zip(stems, made, strict=True)}


def message(content: Content, options: ReportOptions) -> Message:
    subject = f"{content.title}: {content.period or contents.day(content.at)}" + (" (no rows)" if content.empty else "")
    texts = [options.message, *(text.text for text in content.all(Text)[:1]), contents.NO_ROWS if content.empty else ""]
    return Message(
        options.subject or subject,
        "\n\n".join(filter(None, texts)),
        title=content.title,
        subtitle=content.period,
        figures=[headline.shown for headline in content.all(Headline)],
        excerpt=next(map(_excerpt, content.all(Sheet)), None),
        footer=f"A scheduled report for {content.made}, sent by onbeat.",
    )


def _excerpt(sheet: Sheet) -> Excerpt | None:
    """The start of a table, if it is narrow enough for a phone."""
    if not sheet.count or len(sheet.columns) > EXCERPT_COLUMNS:
        return None
    batch = sheets.rows_of(next(iter(sheet)), 0, EXCERPT_ROWS)
    profiles = sheets.profiles_of(sheet.columns, [batch])
    if sum(max(len(p.widest), *map(len, p.name.split() or [""])) for p in profiles) > EXCERPT_CHARACTERS:
        return None
    rows = [sheet.names, *zip(*map(Profile.show, profiles, batch), strict=True)]
    sides = ["right" if profile.numeric else "left" for profile in profiles]
    more = f"The first {EXCERPT_ROWS} of {sheet.count:,} rows." if sheet.count > EXCERPT_ROWS else ""
    return {"title": sheet.title, "rows": [list(zip(row, sides, strict=True)) for row in rows], "more": more}
