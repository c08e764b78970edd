"""What files and events started, for parts/outcomes.html."""

from collections.abc import Sequence

from schedulers.operations import deleted
from schedulers.triggers.receptions import TriggerOutcome


def with_deleted_names(outcomes: Sequence[list[TriggerOutcome]]) -> list[list[tuple[TriggerOutcome, str]]]:
    """Each outcome, with the name that its scheduler had if that has been deleted."""
    gone = {one.scheduler_id for some in outcomes for one in some if one.scheduler_id and not one.scheduler}
    names = deleted.stand_ins(gone)
    return [[(one, str(names.get(one.scheduler_id or 0, ""))) for one in some] for some in outcomes]
