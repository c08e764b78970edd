"""Sending a run's message again to those who failed, at corrected addresses if need be."""

from collections.abc import Mapping
from difflib import get_close_matches

from django.core.exceptions import ValidationError

from schedulers import db
from schedulers.errors import Conflict, invalid
from schedulers.models import AuditEntry, Scheduler, SchedulerExecution
from schedulers.models.audit import PYTHON, Actor
from schedulers.operations import audit, runs, schedules
from workers.delivery import addresses, options
from workers.delivery.roster import Roster
from workers.models import Delivery

EDITS_READ = 100


def correctable(execution: SchedulerExecution) -> list[Delivery]:
    """The refused addresses that the params name. A user's address is corrected in their account."""
    refused = Delivery.objects.filter(execution=execution, state__in=Delivery.REFUSED)
    return list(refused.filter(medium=Delivery.Medium.EMAIL, to_user=False))


def resend(
    execution_id: int | str,
    corrections: Mapping[str, str] | None = None,
    *,
    on_scheduler: bool = True,
    by: Actor = PYTHON,
) -> SchedulerExecution:
    """`corrections` maps a refused address to the right one. By default they are those made on the scheduler."""
    execution = runs.get(execution_id)
    if not Delivery.objects.filter(execution=execution, state__in=Delivery.REFUSED).exists():
        raise Conflict(f"No delivery of {execution} has failed.")
    if not execution.finished:
        raise Conflict(f"{execution} is still {execution.state}, and will try again by itself.")
    refused = {delivery.recipient.lower(): delivery for delivery in correctable(execution)}
    given = corrected_on_scheduler(execution) if corrections is None else corrections
    changes = {old.lower(): _address(new) for old, new in given.items()}
    if unknown := changes.keys() - refused.keys():
        raise invalid("addresses", f"{min(unknown)} is not an address that this run failed to reach.")
    changes = {old: new for old, new in changes.items() if new.lower() != old}
    with db.operation():
        for old, new in changes.items():
            Roster(execution.pk).correct(refused[old], new)
        if changes:
            audit.record(by, "correct", "execution", [audit.Change(execution.pk, after={"addresses": changes})])
        if changes and on_scheduler and execution.scheduler_id:
            _correct(schedules.get(execution.scheduler_id, lock=True), changes, by)
        return runs.retry(execution.pk, by=by)


def corrected_on_scheduler(execution: SchedulerExecution) -> dict[str, str]:
    """Each refused address that an edit of the scheduler has replaced, with its replacement."""
    scheduler = Scheduler.objects.filter(pk=execution.scheduler_id or 0).first()
    present = _addresses_in(scheduler and scheduler.params)
    gone = {delivery.recipient.lower() for delivery in correctable(execution)} - present.keys()
    edits = AuditEntry.objects.filter(subject_type="scheduler", subject_id=str(execution.scheduler_id), action="update")
    latest = edits.order_by("-pk").values_list("before", "after")[:EDITS_READ] if gone else ()
    # Edits are read from the newest back, so an address that was replaced twice leads to its present form.
    found = dict(present)
    for before, after in latest:
        earlier, later = (_addresses_in(values and values.get("params")).keys() for values in (before, after))
        removed, added = earlier - later, later - earlier
        newer = found.keys() - earlier
        for old in removed - found.keys():
            # If one edit swapped one address for one other, there is no doubt. Otherwise only a near spelling counts.
            close = list(added) if len(removed) == len(added) == 1 else get_close_matches(old, newer, n=1, cutoff=0.9)
            found[old] = found.get(close[0], "") if close else ""
    return {old: found[old] for old in gone if found.get(old)}


def _addresses_in(params: object) -> dict[str, str]:
    try:
        return {address.lower(): address for address in options.read(options.Options, params).addresses}
    except ValidationError:
        return {}


def _address(text: str) -> str:
    try:
        first, *others = addresses.parse(text)
    except ValueError as error:
        raise invalid("addresses", f"{error}.") from None
    if others:
        raise invalid("addresses", f"Give one address in place of each, not {text!r}.")
    return first


def _correct(scheduler: Scheduler, changes: dict[str, str], by: Actor) -> None:
    def corrected(value: object, path: tuple[str, ...]) -> object:
        if path:
            if isinstance(value, dict) and path[0] in value:
                return value | {path[0]: corrected(value[path[0]], path[1:])}
            return value
        if isinstance(value, list):
            return [corrected(item, ()) for item in value]
        if not isinstance(value, str) or "@" not in value:
            return value
        entries = addresses.split(value)
        new = [changes.get(addresses.parse(entry)[0].lower(), entry) for entry in entries]
        return value if new == entries else "; ".join(new)

    if _addresses_in(scheduler.params).keys() & changes.keys():
        params = corrected(scheduler.params, ("options_interface", "delivery", "deliver_to", "email"))
        schedules.update(scheduler, {"params": corrected(params, ("recipients",))}, by=by)
