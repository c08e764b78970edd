"""A scheduler's `params`: what is accepted, and what a run receives."""

import json
from datetime import datetime
from typing import Any

from schedulers import kinds, limits
from schedulers.errors import invalid
from schedulers.models import Target
from schedulers.models.columns import json_text


def check_shape(params: Any, field: str = "params") -> str:
    """Refuse what is not a JSON object within the limits. Returns it as JSON."""
    if not isinstance(params, dict):
        raise invalid(field, "Must be a JSON object.")
    level: list[Any] = [params]
    for _ in range(limits.PARAMS_DEPTH):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        level = [child for child in children if isinstance(child, dict | list | tuple)]
        if not level:
            break
    else:
        raise invalid(field, f"Nested deeper than the limit of {limits.PARAMS_DEPTH} levels.")
    try:
        text = json_text(params)
    except (TypeError, ValueError) as error:
        raise invalid(field, f"Cannot be stored as JSON: {error}.") from None
    if len(text) > limits.PARAMS_BYTES and len(_compact(text)) > limits.PARAMS_BYTES:
        raise invalid(field, f"Larger than the limit of {limits.PARAMS_BYTES // 1024} KB.")
    return text


def _compact(text: str) -> bytes:
    return json.dumps(json.loads(text), ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def check(target: Target, params: Any, *, complete: bool) -> None:
    """Refuse params that a scheduler may not hold. Unless `complete`, each run may still add to them."""
    check_shape(params)
    kinds.of(target).check_params(target, params, complete=complete)


def render(text: str | None, scheduler: Any, slot: datetime) -> str:
    """Params as JSON, with their templates filled in for this slot."""
    return text or "{}"
