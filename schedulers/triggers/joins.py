"""An `and` of scheduled jobs. It joins the runs whose slots belong together, however late or often each of them ran."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import Q, QuerySet

from schedulers.db import bulk
from schedulers.models import HeldCause, SchedulerExecution, Trigger
from schedulers.timing import slots
from schedulers.triggers import all_of
from schedulers.triggers.inputs import Slot, TriggerInput
from schedulers.triggers.listeners import Listener
from schedulers.triggers.pairing import Pairing

# How far back among a condition's unused inputs a waiting slot is looked for.
MOST_WAITING = 50


class Waiting(NamedTuple):
    """A slot of a join that has some of its inputs, and lacks others."""

    lead_slot: datetime
    slot: datetime
    #: By trigger id: the slot of that upstream.
    lacking: dict[int, datetime]


class Held:
    """What a join's conditions hold."""

    def __init__(self, pairing: Pairing, now: datetime) -> None:
        self.pairing = pairing
        self.live = HeldCause.objects.filter(Q(expires_at__isnull=True) | Q(expires_at__gt=now))

    def of(self, trigger_id: int) -> QuerySet[HeldCause]:
        return self.live.filter(trigger_id=trigger_id)

    def inputs_for(self, lead_slot: datetime) -> dict[int, HeldCause | None]:
        """By trigger id: the newest input for the slot that pairs with this one, used or not."""
        lead = self._input(self.pairing.lead_id, lead_slot, None)
        # A lead that is backfilled or retried after its period has ended must not take a stand-in from a later period.
        ends = self.pairing.lead.plan.next_after(lead_slot)
        before = ends if lead and ends and lead.arrived_at >= ends else None
        partners = self.pairing.partners(lead_slot)
        return {pk: lead if pk == self.pairing.lead_id else self._input(pk, at, before) for pk, at in partners.items()}

    def _input(self, trigger_id: int, slot: datetime, stand_in_before: datetime | None) -> HeldCause | None:
        schedule, held = self.pairing.schedules[trigger_id], self.of(trigger_id).only("slot", "used", "arrived_at")
        found = held.filter(slot__range=schedule.stretch(slot)).order_by("pk").last()
        if found or not self.pairing.is_more_frequent(trigger_id):
            return found
        # If that slot was skipped or paused, the next success stands in. One that failed is waited for.
        stand_in = held.filter(slot__gt=slot, slot__lt=stand_in_before or all_of.NEVER).order_by("slot", "pk").first()
        keys = [slots.key(prefix, slot) for prefix in ("cron", "backfill")]
        ran = SchedulerExecution.objects.filter(scheduler_id=schedule.scheduler_id, execution_key__in=keys)
        return stand_in if stand_in and not ran.exclude(state__in=["skipped", "cancelled"]).exists() else None

    def waiting(self) -> Iterator[Waiting]:
        """Newest first."""
        leads: set[datetime] = set()
        for pk, schedule in self.pairing.schedules.items():
            unused = self.of(pk).filter(used=False, slot__isnull=False).order_by("-slot").values_list("slot", flat=True)
            for slot in unused[:MOST_WAITING]:
                leads.update(self.pairing.lead_slots(pk, schedule.nearest(slot)) if slot else ())
        yield from filter(None, map(self.lack, sorted(leads, reverse=True)[:MOST_WAITING]))

    def lack(self, lead_slot: datetime) -> Waiting | None:
        partners = self.pairing.partners(lead_slot)
        lacking = {pk: partners[pk] for pk, held in self.inputs_for(lead_slot).items() if held is None}
        return Waiting(lead_slot, self.pairing.join_slot(lead_slot), lacking) if lacking else None


def apply(listener: Listener, pairing: Pairing, inputs: Sequence[TriggerInput]) -> None:
    for item in inputs:
        held = Held(pairing, item.at)
        met = {trigger.pk: _hold(listener, trigger, item, held) for trigger in listener.triggers if item.meets(trigger)}
        leads = {lead for pk, slot in met.items() if slot for lead in _affected(held, pk, slot)}
        for number, lead_slot in enumerate(sorted(leads)):
            _join(listener, held, lead_slot, item, f"{item.key}-slot{number}" if number else item.key)
        if None in met.values():
            _join_by_hand(listener, held, item)


def _hold(listener: Listener, trigger: Trigger, item: TriggerInput, held: Held) -> datetime | None:
    """Store the input, and return the slot that it counts for.

    A manual run counts for the newest slot that lacks it, if there is one.
    """
    assert item.slot
    slot: datetime | None = held.pairing.schedules[trigger.pk].nearest(item.slot.at)
    if not item.slot.scheduled and slot != item.slot.at:
        slot = next((waiting.lacking[trigger.pk] for waiting in held.waiting() if trigger.pk in waiting.lacking), None)
    bulk.insert_rows(HeldCause, [one._replace(slot=slot)._asdict() for one in all_of.to_hold(listener, trigger, item)])
    return slot


def _affected(held: Held, trigger_id: int, slot: datetime) -> set[datetime]:
    """The lead's slots that this slot pairs with, and the waiting ones that it may stand in for."""
    pairing = held.pairing
    leads = set(pairing.lead_slots(trigger_id, slot))
    if pairing.is_more_frequent(trigger_id):
        unused = held.of(pairing.lead_id).filter(used=False, slot__lte=slot).order_by("-slot")
        leads.update(pairing.lead.nearest(at) for at in unused.values_list("slot", flat=True)[:MOST_WAITING] if at)
    return leads


def _join(listener: Listener, held: Held, lead_slot: datetime, item: TriggerInput, key: str) -> None:
    inputs = held.inputs_for(lead_slot)
    paired = {pk: one for pk, one in inputs.items() if one}
    if len(paired) < len(inputs):
        return
    # The run also gets the unused inputs of a more frequent upstream, up to the paired one, and any manual runs that
    # joined no slot.
    extra = Q(trigger_id__in=paired, slot__isnull=True)
    for pk, one in paired.items():
        if held.pairing.is_more_frequent(pk):
            extra |= Q(trigger_id=pk, slot__lte=one.slot)
    ids = [one.pk for one in paired.values()]
    _start(
        listener,
        held,
        key,
        item,
        held.live.filter(Q(pk__in=ids) | extra & Q(used=False)),
        held.pairing.join_slot(lead_slot),
        ids,
    )


def _join_by_hand(listener: Listener, held: Held, item: TriggerInput) -> None:
    """With no slot waiting, runs by hand join each other. A more frequent upstream may give any unused input."""
    given = Q()
    for pk in held.pairing.schedules:
        its = Q(trigger_id=pk, used=False) & (Q() if held.pairing.is_more_frequent(pk) else Q(slot__isnull=True))
        if not held.live.filter(its).exists():
            return
        given |= its
    assert item.slot
    _start(listener, held, item.key, item, held.live.filter(given), item.slot.at, [])


def _start(
    listener: Listener,
    held: Held,
    key: str,
    item: TriggerInput,
    given: QuerySet[HeldCause],
    slot: datetime,
    paired: list[int],
) -> None:
    """Start the run, and keep of its inputs those that a late or repeated run of some slot may need again."""
    inputs, pairing = all_of.read(given), held.pairing
    causes = list(dict.fromkeys(one.cause for one in inputs.values()))
    listener.start(key, item.at, causes, Slot(slot, pairing.lead.plan.zone.key))
    kept = [
        pk for pk, one in inputs.items() if pk in paired or (one.slot and pairing.lead_slots(one.trigger_id, one.slot))
    ]
    bulk.update_all(HeldCause, kept, {"used": True})
    bulk.delete_rows(HeldCause, list(inputs.keys() - set(kept)))
