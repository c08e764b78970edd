"""A run's deliveries. Its recipients are fixed when it first sends, and after that only a person changes them."""

from dataclasses import replace

from django.db import transaction

from schedulers.process import clock
from workers.delivery import mail, recipients
from workers.delivery.recipients import Audience, Recipient
from workers.models import Delivery

Medium, State = Delivery.Medium, Delivery.State


class Roster:
    def __init__(self, execution_id: int) -> None:
        self.execution_id = execution_id
        self._stored = Delivery.objects.filter(execution_id=execution_id).select_related("user", "channel")
        self._by_key = {delivery.key: delivery for delivery in self._stored}

    @transaction.atomic
    def settle(self, audience: Audience) -> list[Delivery]:
        """Store the run's deliveries, and return them.

        Each entry of the params, such as a group, is expanded only once. A retry with other params adds and drops
        entries.
        """
        if all(row.state == State.SKIPPED and not row.attempts for row in self._by_key.values()):
            # Nothing has been sent, so the recipients may still change.
            self._stored.delete()
            self._by_key = {}
        mentions = list(audience.mentions())
        looked_up = {entry for row in self._by_key.values() for entry in row.named_by}
        self._add(recipients.each_once(mention for mention in mentions if looked_up.isdisjoint(mention.named_by)))
        entries = {entry for mention in mentions for entry in mention.named_by}
        for row in self._by_key.values():
            if row.state not in Delivery.SERVED and not row.dropped and entries.isdisjoint(row.named_by):
                _drop(row, "No longer a recipient.")
        return list(self._stored.all())

    def correct(self, delivery: Delivery, address: str) -> None:
        """Put another address in the place of one that was refused."""
        # The run's params still name the wrong address, so that entry now leads to the right one.
        entries = tuple(delivery.named_by) or recipients.for_address(delivery.recipient).named_by
        self._add([replace(recipients.for_address(address), named_by=entries)])
        _drop(delivery, f"Corrected to {address}.")

    def _add(self, found: list[Recipient]) -> None:
        # A user's row is found by the user, since their address may have changed.
        by_user = {(row.medium, row.user_id): row for row in self._by_key.values() if row.user_id}
        new = []
        for recipient in found:
            own = recipient.user and by_user.get((recipient.medium, recipient.user.pk))
            row = own or self._by_key.get(recipient.key)
            if row is None:
                message_id = mail.new_message_id() if recipient.medium == Medium.EMAIL else ""
                row = Delivery(execution_id=self.execution_id, message_id=message_id, **recipient.columns)
                new.append(row)
            if row.pk is None or row.state == State.SKIPPED:
                row.state, row.detail = State.SKIPPED if recipient.obstacle else State.PENDING, recipient.obstacle
                row.dropped = False
            row.named_by, row.channel = [*row.named_by, *recipient.named_by], recipient.channel
            if row.pk:
                row.save()
        Delivery.objects.bulk_create(new, batch_size=500)


def _drop(row: Delivery, detail: str) -> None:
    row.state, row.detail, row.dropped, row.named_by, row.updated_at = State.SKIPPED, detail, True, [], clock.now()
    row.save()
