"""The `reminder` kind of target."""

from collections.abc import Mapping

from schedulers.models import Reminder
from schedulers.planning import params as scheduler_params
from schedulers.text.parsing import timing_errors
from schedulers.timing import templates, zones
from workers.delivery import options
from workers.delivery.kind import Delivered, context_of, failing_for_good
from workers.delivery.message import Message
from workers.jobs.job import Job, Preparation


class ReminderKind(Delivered):
    def check_definition(self, target: Reminder) -> None:
        slot = scheduler_params.SAMPLE_SLOT
        sample = templates.Context(slot, zones.zone("UTC"), previous=lambda: slot)
        with timing_errors():
            templates.render(target.subject, sample, "subject")
            templates.render(target.message, sample, "message")

    def check_params(self, target: Reminder, params: Mapping[str, object], *, complete: bool) -> None:
        options.read(options.Options, params)

    def prepare(self, target: Reminder) -> Preparation:
        return Preparation()

    def run(self, target: Reminder, job: Job[object]) -> dict[str, int]:
        from workers.delivery.dispatch import Dispatch

        context = context_of(job)
        with failing_for_good(), timing_errors():
            chosen = options.read(options.Options, job.params)
            subject = chosen.subject or templates.render(target.subject, context, "subject") or target.name
            text = chosen.message or templates.render(target.message, context, "message")
        return Dispatch(job, chosen, Message(subject, text, footer="A scheduled reminder, sent by onbeat.")).run()
