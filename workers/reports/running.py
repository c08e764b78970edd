"""One attempt at a report: build it, unless an earlier attempt has, and deliver it."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from schedulers.models import Report
from schedulers.text.json_types import JsonObject
from workers.delivery import files
from workers.delivery.dispatch import Dispatch
from workers.delivery.kind import context_of, failing_for_good
from workers.delivery.message import Message
from workers.jobs.job import Job
from workers.models import ReportBuild
from workers.reports import building, options, scratch
from workers.reports.content import Content
from workers.reports.options import ReportOptions


def run(report: Report, job: Job[object]) -> dict[str, object] | None:
    with failing_for_good():
        chosen = options.read(report, job.params)
    fingerprint = _fingerprint(job.params, chosen)
    if build := _built_before(job, fingerprint):
        job.log.info("Sending the files that an earlier attempt built.")
    else:
        with scratch.folder() as folder:
            content = building.build(report, job, chosen, context_of(job).zone, folder)
            if content is None:
                job.log.info("The controller has nothing to deliver.")
                return None
            if content.empty and chosen.delivery.only_with_rows:
                job.log.info("Not sent: there are no rows, and only_with_rows is set.")
                return {"rows": 0, "files": [], "sent": 0}
            build = _store(content, job, chosen, fingerprint, folder)
    assert build.content
    counts = Dispatch(job, chosen, Message(**build.content["message"]), build).run()
    return {key: value for key, value in build.content.items() if key != "message"} | counts


def _fingerprint(params: JsonObject, chosen: ReportOptions) -> str:
    """A retry with other recipients keeps its files; one with other report_params or formats does not."""
    own = {key: value for key, value in params.items() if key not in ("options_interface", "recipients")}
    decisive = json.dumps([own, chosen.file.format, chosen.file.filename], sort_keys=True)
    return hashlib.sha256(decisive.encode()).hexdigest()


def _built_before(job: Job[object], fingerprint: str) -> ReportBuild | None:
    builds = ReportBuild.objects.filter(execution_id=job.id)
    builds.filter(content__isnull=True).delete()
    build = builds.filter(fingerprint=fingerprint).last()
    if build is None or build.content is None:
        return None
    kept = [file.name for file in build.files.all() if files.exists(file)]
    return build if kept == build.content["files"] else None


def _store(content: Content, job: Job[object], chosen: ReportOptions, fingerprint: str, folder: Path) -> ReportBuild:
    written: dict[str, Path] = {}
    for extension in chosen.file.format:
        written |= building.write(content, chosen, extension, folder)
    build = ReportBuild.objects.create(execution_id=job.id, fingerprint=fingerprint)
    for name, path in written.items():
        job.log.info("Stored %s, %d bytes.", name, files.store(build, name, path).size)
    build.content = {"message": asdict(building.message(content, chosen)), "rows": content.rows, "files": [*written]}
    for note in content.notes:
        job.log.warning("%s", note)
    build.content |= {"notes": content.notes} if content.notes else {}
    build.save(update_fields=["content"])
    return build
