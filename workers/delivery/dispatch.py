"""Serving an execution's recipients. Each outcome is stored before the next is tried, so a retry serves the rest."""

from collections import Counter
from dataclasses import replace
from email.message import Message as Part
from functools import cached_property, partial

from django.template.defaultfilters import filesizeformat

from schedulers.conf import Setting
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.process import clock
from workers.delivery import files, links, mail, recipients
from workers.delivery.message import Link, Message, Refused, TooLarge
from workers.delivery.options import Options
from workers.delivery.recipients import Audience
from workers.delivery.roster import Roster
from workers.delivery.sending import Sender
from workers.jobs.errors import JobFailed
from workers.jobs.job import Job
from workers.models import Delivery, ReportBuild

ATTACHMENT_MB = Setting("ONBEAT_ATTACHMENT_MB", 10.0)
REASONS_SHOWN = 20

Medium, State = Delivery.Medium, Delivery.State


class Dispatch:
    def __init__(self, job: Job[object], options: Options, message: Message, build: ReportBuild | None = None) -> None:
        self.job = job
        self.options = options
        self.message = message
        self.build = build
        self.files = list(build.files.all()) if build else []
        self.deliveries: list[Delivery] = []

    def run(self) -> dict[str, int]:
        """How many deliveries ended in each state. Raises JobFailed if any was refused, or nobody was served."""
        scheduler = Scheduler.objects.filter(pk=self.job.scheduler_id).select_related("created_by").first()
        audience = Audience(self.options, [scheduler.created_by] if scheduler and scheduler.created_by else [])
        self.deliveries = Roster(self.job.id).settle(audience)
        # A permanent refusal is tried again only when a person retries the run, which resets its count of retries.
        by_a_person = SchedulerExecution.objects.filter(pk=self.job.id, retry_count=0).exists()
        waiting = (State.PENDING, State.DEFERRED, *([State.FAILED] if by_a_person else []))
        with Sender(self._wait, self.job.cancelled.is_set) as sender:
            # Mail goes last, since a slow server would hold up the other media.
            for delivery in sorted(self.deliveries, key=lambda delivery: delivery.medium == Medium.EMAIL):
                if self.job.cancelled:
                    raise JobFailed("Stopped before every recipient was served.")
                if delivery.state in waiting:
                    self._serve(delivery, sender)
                elif delivery.state == State.SKIPPED:
                    self._log(delivery)
        return self._conclude(audience)

    def _wait(self, seconds: float) -> bool:
        self.job.log.info("The mail server asks us to slow down. Waiting %g s.", seconds)
        return self.job.cancelled.wait(seconds)

    def _serve(self, delivery: Delivery, sender: Sender) -> None:
        if obstacle := delivery.closed or self._follow_address(delivery):
            self._record(delivery, State.SKIPPED, obstacle)
            return
        delivery.attempts += 1
        send = partial(sender.send, delivery, record=partial(self._record, delivery), message_id=delivery.message_id)
        try:
            if delivery.medium == Medium.INBOX:
                send(self.message, build=self.build)
                return
            message = self.message
            if delivery.user and self.options.delivery.web_notification:
                message = replace(message, inbox_url=links.to_page("onbeat:inbox"))
            if delivery.channel or not self.files or self.options.file.type == "direct":
                send(self._with_links(message, delivery))
                return
            if self._attachments:
                note = "Attached: " + ", ".join(file.name for file in self.files)
                try:
                    send(replace(message, note=note), attachments=self._attachments)
                    return
                except TooLarge as refusal:
                    self.job.log.info("%s: sending a link instead, after %s", delivery, refusal)
            send(self._with_links(message, delivery, "The report is too large to attach. "))
            # The server took the smaller message, so the size was the cause, and the others get links too.
            self._attachments = []
        except Refused as refusal:
            self._record(delivery, State.FAILED if refusal.permanent else State.DEFERRED, str(refusal))

    def _follow_address(self, delivery: Delivery) -> str:
        """A user who is still to be served gets the mail at their present address. Returns any obstacle."""
        if delivery.medium != Medium.EMAIL or delivery.user is None:
            return ""
        present = recipients.for_user(Medium.EMAIL, delivery.user)
        if present.obstacle or present.name.lower() == delivery.recipient.lower():
            return present.obstacle
        if any(row.recipient.lower() == present.name.lower() and row.state != State.SKIPPED for row in self.deliveries):
            return recipients.shares(present.name)
        delivery.recipient = present.name
        return ""

    @cached_property
    def _attachments(self) -> list[Part]:
        """Empty if together they are too large."""
        if mail.encoded_size(sum(file.size for file in self.files)) > ATTACHMENT_MB() * 1_000_000:
            return []
        return [mail.attachment(file.name, files.read(file), files.CONTENT_TYPES[file.format]) for file in self.files]

    def _with_links(self, message: Message, delivery: Delivery, preface: str = "") -> Message:
        if not self.files:
            return message
        until = links.expiry()
        found = [
            Link(label=f"Download {file.name} ({filesizeformat(file.size)})", url=links.to(file, delivery, until))
            for file in self.files
        ]
        subject = "The link works" if len(found) == 1 else "The links work"
        note = f"{preface}{subject} until {until.day} {until:%B %Y, %H:%M} UTC, for anyone who has this message."
        return replace(message, links=found, note=note)

    def _record(self, delivery: Delivery, state: str, detail: str = "") -> bool:
        delivery.state, delivery.detail, delivery.updated_at = state, detail, clock.now()
        delivery.save(update_fields=["recipient", "state", "detail", "attempts", "updated_at"])
        self._log(delivery)
        return True

    def _log(self, delivery: Delivery) -> None:
        say = self.job.log.info if delivery.state in Delivery.SERVED else self.job.log.warning
        say("%s: %s%s", delivery, delivery.get_state_display().lower(), delivery.detail and f": {delivery.detail}")

    def _conclude(self, audience: Audience) -> dict[str, int]:
        if refused := [delivery for delivery in self.deliveries if delivery.state in Delivery.REFUSED]:
            more = [f"and {len(refused) - REASONS_SHOWN} more"] if len(refused) > REASONS_SHOWN else []
            reasons = "; ".join(_reasons(refused[:REASONS_SHOWN]) + more)
            raise JobFailed(
                f"Not delivered to {len(refused)} of {len(self.deliveries)}. {reasons}",
                permanent=all(delivery.state == State.FAILED for delivery in refused),
            )
        if not any(delivery.state in Delivery.SERVED for delivery in self.deliveries):
            raise JobFailed(f"This reached nobody. {audience.why_nobody(_reasons(self.deliveries))}", permanent=True)
        return {"sent": 0} | Counter(str(delivery.state) for delivery in self.deliveries)


def _reasons(deliveries: list[Delivery]) -> list[str]:
    return [f"{delivery.recipient}: {delivery.detail}" for delivery in deliveries]
