"""What people do with files and channels, from any interface."""

from django.db.models import QuerySet
from django.http import FileResponse

from schedulers import permissions
from schedulers.errors import Conflict, NotFound
from schedulers.models import SchedulerExecution
from schedulers.models.audit import PYTHON, Actor
from schedulers.operations import audit
from workers.delivery import channels, files
from workers.delivery.message import Message, Refused
from workers.models import Channel, Delivery, ReportFile


def files_of(execution: SchedulerExecution) -> QuerySet[ReportFile]:
    return ReportFile.objects.filter(build__execution=execution, build__content__isnull=False)


def files_for(user: permissions.User) -> QuerySet[ReportFile]:
    """Those that were sent to the user. An editor, who could have any of them sent, gets all."""
    kept = ReportFile.objects.filter(build__content__isnull=False).select_related("build")
    if permissions.EDIT.held_by(user):
        return kept
    addressed = Delivery.objects.filter(user__isnull=False, user=user.pk, dropped=False)
    return kept.filter(build__execution__in=addressed.values("execution"))


def file_for(user: permissions.User, file_id: int | str) -> ReportFile:
    """Somebody else's file gives the same error as one that does not exist."""
    if not str(file_id).isdecimal() or (file := files_for(user).filter(pk=file_id).first()) is None:
        raise NotFound("This file is no longer kept, or was not sent to you.")
    return file


def download(file: ReportFile) -> FileResponse:
    return files.response(files.open_file(file), file.name)


def try_channel(channel: Channel, *, by: Actor = PYTHON) -> None:
    audit.record(by, "test", "channel", [audit.Change(channel.pk)])
    try:
        channels.post(channel, Message("A test from onbeat", f"The channel {channel} works."))
    except Refused as refusal:
        raise Conflict(f"{channel} did not take the message: {refusal}") from None
