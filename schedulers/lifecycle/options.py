"""The options that a run goes by: its scheduler's, over its handler's, over onbeat's defaults."""

import random
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, Protocol

from schedulers.models import ConcurrencyLimit, Scheduler, Worker

LONGEST_DELAY = 366 * 86400.0


class NamedRow(Protocol):
    """Columns of a scheduler by name, which is far quicker to make than a model."""

    @property
    def id(self) -> int: ...

    def __getattr__(self, column: str) -> Any: ...


SchedulerRow = Scheduler | NamedRow


@dataclass(frozen=True)
class RetryPolicy:
    """It is looked up each time that it is needed, so an edit reaches the runs that already exist."""

    max_retries: int = 3
    retry_delay: float = 30.0
    retry_backoff: float = 2.0
    retry_cap: float | None = None
    #: The share of each delay that is left to chance, from 0 to 1.
    retry_jitter: float = 0.0
    timeout: float | None = None

    @classmethod
    def of(cls, scheduler: Scheduler) -> "RetryPolicy":
        own = {name: getattr(scheduler, name) for name in RETRY_OPTIONS}
        return cls.chosen(own, scheduler.worker.defaults if scheduler.worker else {})

    @classmethod
    def chosen(cls, own: Mapping[str, object], defaults: object) -> "RetryPolicy":
        """From a scheduler's columns, and its worker's `defaults`."""
        chosen = _chosen(own, defaults, RETRY_OPTIONS)
        numbers: dict[str, Any] = {name: value for name, value in chosen.items() if isinstance(value, int | float)}
        return cls(**numbers)

    def delay(self, retry: int) -> float:
        """Seconds before the given retry, counted from 1."""
        try:
            delay = self.retry_delay * self.retry_backoff ** (retry - 1)
        except OverflowError:
            delay = LONGEST_DELAY if self.retry_delay else 0.0
        delay = min(delay, LONGEST_DELAY if self.retry_cap is None else self.retry_cap, LONGEST_DELAY)
        return max(0.0, delay * (1 - self.retry_jitter * random.random()))


@dataclass(frozen=True)
class FlowOptions:
    """They decide when a run may start. A run is given them as it is made, and `rerouting.reroute` follows an edit."""

    queue: str = "default"
    priority: int = 0
    key: str | None = None
    concurrency: int | None = None
    rate: str | None = None
    unique: bool | list[str] = False
    debounce: float | None = None
    expires: float | None = None
    concurrency_limit_id: int | None = None
    #: Only a handler gives these two.
    limit: str | None = None
    per_process: int | None = None

    @property
    def replaces_turns(self) -> bool:
        return bool(self.key or self.concurrency or self.per_process)

    @property
    def problem(self) -> str:
        """Why no run can be made with these options, if so."""
        missing = self.limit and not self.concurrency_limit_id
        return f"Its handler names the limit {self.limit!r}, and there is none of that name." if missing else ""


RETRY_OPTIONS = [field.name for field in fields(RetryPolicy)]
FLOW_OPTIONS = [field.name for field in fields(FlowOptions)]
#: Those that are also columns of a scheduler.
FLOW_COLUMNS = [name for name in FLOW_OPTIONS if name not in ("limit", "per_process")]
_flow_columns = attrgetter(*FLOW_COLUMNS)


class FlowLookup:
    """The flow options of many schedulers, with one query for their workers."""

    def __init__(self, schedulers: Collection[SchedulerRow]) -> None:
        loaded = [s.worker for s in schedulers if isinstance(s, Scheduler) and Scheduler.worker.is_cached(s)]
        self._defaults: dict[int | None, object] = {worker.pk: worker.defaults for worker in loaded if worker}
        if unknown := {s.worker_id for s in schedulers if s.worker_id and s.worker_id not in self._defaults}:
            self._defaults |= Worker.objects.filter(pk__in=unknown).values_list("pk", "defaults")
        self._known: dict[tuple[int | None, tuple[object, ...] | str], FlowOptions] = {}

    def of(self, scheduler: SchedulerRow) -> FlowOptions:
        values = _flow_columns(scheduler)
        # A list of names cannot be hashed.
        alike = scheduler.worker_id, repr(values) if isinstance(scheduler.unique, list | dict) else values
        if (known := self._known.get(alike)) is None:
            own = dict(zip(FLOW_COLUMNS, values, strict=True))
            own |= {name: None for name in ("queue", "priority") if own[name] == getattr(FlowOptions, name)}
            chosen = _chosen(own, self._defaults.get(scheduler.worker_id), FLOW_OPTIONS)
            if "limit" in chosen and "concurrency_limit_id" not in chosen:
                chosen["concurrency_limit_id"] = ConcurrencyLimit.id_of(chosen["limit"])
            known = self._known[alike] = FlowOptions(**chosen)
        return known


def flow_of(scheduler: SchedulerRow) -> FlowOptions:
    return FlowLookup([scheduler]).of(scheduler)


def _chosen(own: Mapping[str, object], defaults: object, names: Collection[str]) -> dict[str, Any]:
    # Plain SQL can store anything as a worker's `defaults`.
    layers = (defaults if isinstance(defaults, dict) else {}, own)
    return {name: layer[name] for layer in layers for name in names if layer.get(name) is not None}
