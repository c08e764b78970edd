"""Users' inboxes."""

from django.contrib.auth.base_user import AbstractBaseUser
from django.db.models import QuerySet

from schedulers.db import storable
from schedulers.permissions import User
from schedulers.process import clock
from workers.delivery.message import Message
from workers.models import Notification, ReportBuild

LONGEST_TEXT = 100_000


def put(user: AbstractBaseUser, message: Message, build: ReportBuild | None = None) -> Notification:
    """The item links to the message's first link, and offers the build's files."""
    return Notification.objects.create(
        user_id=user.pk,
        build=build,
        subject=message.subject_line,
        message=storable(message.text, LONGEST_TEXT),
        figures=message.figures,
        url=message.links[0]["url"] if message.links else "",
    )


def of(user: User) -> QuerySet[Notification]:
    return (
        Notification.objects.filter(user=user.pk)
        .order_by("-pk")
        .select_related("build")
        .prefetch_related("build__files")
    )


def mark(chosen: QuerySet[Notification], *, read: bool) -> None:
    chosen.filter(read_at__isnull=read).update(read_at=clock.now() if read else None)
