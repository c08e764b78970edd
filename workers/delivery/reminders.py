"""The `reminder` kind of target."""

from typing import Any

from schedulers.models import Reminder
from workers.delivery import options
from workers.delivery.kind import Delivered, failing_for_good
from workers.delivery.message import Message
from workers.jobs.job import Job, Preparation


class ReminderKind(Delivered):
    def check_definition(self, target: Reminder) -> None:
        """The model's own checks say it all."""

    def check_params(self, target: Reminder, params: dict[str, Any], *, complete: bool) -> None:
        options.read(options.Options, params)

    def prepare(self, target: Reminder) -> Preparation:
        return Preparation()

    def run(self, target: Reminder, job: Job[Any]) -> dict[str, int]:
        from workers.delivery.dispatch import Dispatch

        with failing_for_good():
            chosen = options.read(options.Options, job.params)
        subject = chosen.subject or target.subject or target.name
        message = Message(subject, chosen.message or target.message, footer="A scheduled reminder, sent by onbeat.")
        return Dispatch(job, chosen, message).run()
