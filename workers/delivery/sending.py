"""Sending one message to one recipient, by any medium. Reports, reminders and alerts all go through here."""

from collections.abc import Callable, Sequence
from email.message import Message as Part
from typing import Self, cast

from django.contrib.auth.base_user import AbstractBaseUser

from schedulers import db
from workers.delivery import channels, inbox, mailer
from workers.delivery.message import Message, Refused
from workers.models import Addressed, Delivery, ReportBuild


class Sender:
    """A context manager, which holds the connection to the mail server."""

    def __init__(self, wait: mailer.Wait | None = None, stopped: Callable[[], bool] = bool) -> None:
        self._mailer = mailer.Mailer(wait, stopped)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._mailer.close()

    def send(
        self,
        to: Addressed,
        message: Message,
        record: Callable[[str], bool],
        *,
        message_id: str = "",
        attachments: Sequence[Part] = (),
        build: ReportBuild | None = None,
    ) -> None:
        """Raises Refused.

        `record` stores the state, "sent" or "saved", and returns false if another process has taken the row over.
        """
        if to.closed:
            raise Refused(to.closed, permanent=True)
        state = Delivery.State.SENT
        if to.medium == Addressed.Medium.INBOX:
            with db.short_transaction():
                if record(state):
                    inbox.put(cast(AbstractBaseUser, to.user), message, build)
            return
        if to.channel:
            channels.post(to.channel, message)
        else:
            self._mailer.send(to.recipient, message, message_id, attachments)
            state = Delivery.State.SAVED if mailer.only_saves() else state
        # The message is out, so losing the record would send a second copy.
        db.retry_until_written(lambda: record(state))
