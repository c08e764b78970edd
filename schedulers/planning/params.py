"""A scheduler's `params`: what is accepted, and what a run receives."""

import json
from datetime import UTC, datetime
from typing import Any

from schedulers import conf
from schedulers.conf import TIMEZONE
from schedulers.errors import invalid
from schedulers.lifecycle.options import SchedulerRow
from schedulers.models import Scheduler
from schedulers.models.columns import json_text
from schedulers.planning import targets
from schedulers.planning.planner import plan_of
from schedulers.timing import templates, zones
from schedulers.timing.plans import Plan
from schedulers.timing.templates import Context

SAMPLE_SLOT = datetime(2030, 1, 15, 8, tzinfo=UTC)


def check_shape(params: object, field: str = "params") -> str:
    """Refuse what is not a JSON object within the limits. Returns it as JSON."""
    if not isinstance(params, dict):
        raise invalid(field, "Must be a JSON object.")
    level: list[Any] = [params]
    for _ in range(conf.MAX_PARAMS_DEPTH):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        # Each is kept once, or a value that holds itself twice would double at every level.
        level = list({id(child): child for child in children if isinstance(child, dict | list | tuple)}.values())
        if not level:
            break
    else:
        raise invalid(field, f"Nested deeper than the limit of {conf.MAX_PARAMS_DEPTH} levels.")
    try:
        text = json_text(params)
    except (TypeError, ValueError) as error:
        raise invalid(field, f"Cannot be stored as JSON: {error}.") from None
    if len(text) > conf.MAX_PARAMS_BYTES and len(_compact(text)) > conf.MAX_PARAMS_BYTES:
        raise invalid(field, f"Larger than the limit of {conf.MAX_PARAMS_BYTES // 1024} KB.")
    return text


def _compact(text: str) -> bytes:
    return json.dumps(json.loads(text), ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def check(scheduler: Scheduler, *, complete: bool, just_given: bool = False) -> None:
    """Refuse params that this scheduler may not hold. Unless `complete`, each run may still add to them."""
    params = {} if scheduler.params is None else scheduler.params
    if "{{" in check_shape(params):
        # The job's own rules apply to what it will receive, for which any slot will do.
        previous = (lambda: SAMPLE_SLOT) if scheduler.schedule else None
        context = Context(SAMPLE_SLOT, zones.zone("UTC"), scheduler.created_by_id, scheduler.pk or 1, previous)
        params = _filled(params, context)
    targets.of(scheduler.target).check_params(scheduler.target, params, complete=complete)
    if just_given:
        targets.of(scheduler.target).check_references(params, scheduler, saving=True)


def render(
    text: str | None, scheduler: SchedulerRow, slot: datetime, plan: Plan | None = None, *, zone_name: str | None = None
) -> str:
    """Params as JSON, with their templates filled in for this slot. Raises TimingError.

    `zone_name` is that of the run's chain or parent, for a scheduler that names none.
    """
    if not text or "{{" not in text:
        return text if text and text != "null" else "{}"
    return json_text(_filled(json.loads(text), context_of(scheduler, slot, plan, zone_name=zone_name)))


def context_of(
    scheduler: SchedulerRow, slot: datetime, plan: Plan | None = None, *, zone_name: str | None = None
) -> Context:
    """What `timing.templates.render` needs to fill in a string for one of a scheduler's runs."""

    def previous() -> datetime:
        found = plan or plan_of(scheduler)
        # Ignore the plan's bounds, such as `start_at`, so that the first run has a previous slot too.
        return (found.expression and found.expression.last_before(slot, found.zone)) or slot

    zone = plan.zone if plan else zones.zone(scheduler.timezone or zone_name or TIMEZONE())
    return Context(slot, zone, scheduler.created_by_id, scheduler.id, previous if scheduler.schedule else None)


def _filled(value: Any, context: Context) -> Any:
    if isinstance(value, str):
        return templates.render(value, context)
    if isinstance(value, dict):
        return {_filled(key, context): _filled(item, context) for key, item in value.items()}
    return [_filled(item, context) for item in value] if isinstance(value, list | tuple) else value
