"""The `reminder` kind of target."""

from typing import Any

from django.core.exceptions import ValidationError

from schedulers.errors import sentence
from schedulers.models import Reminder
from workers.delivery import options
from workers.delivery.message import Message
from workers.delivery.recipients import Audience
from workers.jobs.job import Job, JobFailed, Preparation


class ReminderKind:
    def check_definition(self, target: Reminder) -> None:
        """The model's own checks say it all."""

    def check_params(self, target: Reminder, params: dict[str, Any], *, complete: bool) -> None:
        Audience(options.read(options.Options, params)).check()

    def prepare(self, target: Reminder) -> Preparation:
        return Preparation()

    def run(self, target: Reminder, job: Job[Any]) -> dict[str, int]:
        from workers.delivery.dispatch import Dispatch

        try:
            chosen = options.read(options.Options, job.params)
        except ValidationError as error:
            raise JobFailed(sentence(error), permanent=True) from None
        subject = chosen.subject or target.subject or target.name
        message = Message(subject, chosen.message or target.message, footer="A scheduled reminder, sent by onbeat.")
        return Dispatch(job, chosen, message).run()
