"""How often, and after how long, a failure is tried again."""

import random
from dataclasses import dataclass, fields
from typing import Any

from schedulers.models import Scheduler

LONGEST_DELAY = 366 * 86400.0


@dataclass(frozen=True)
class RetryPolicy:
    max_retries: int = 3
    retry_delay: float = 30.0
    retry_backoff: float = 2.0
    retry_cap: float | None = None
    #: The share of each delay that is left to chance, from 0 to 1.
    retry_jitter: float = 0.0
    timeout: float | None = None

    @classmethod
    def of(cls, scheduler: Scheduler) -> "RetryPolicy":
        """The scheduler's options, over its handler's, over the defaults."""
        chosen: dict[str, Any] = dict(scheduler.worker.defaults) if scheduler.worker else {}
        chosen |= {name: value for name in OPTIONS if (value := getattr(scheduler, name)) is not None}
        return cls(**{name: chosen[name] for name in OPTIONS if name in chosen})

    def delay(self, retry: int) -> float:
        """Seconds before the given retry, counted from 1."""
        try:
            delay = self.retry_delay * self.retry_backoff ** (retry - 1)
        except OverflowError:
            delay = LONGEST_DELAY if self.retry_delay else 0.0
        delay = min(delay, LONGEST_DELAY if self.retry_cap is None else self.retry_cap, LONGEST_DELAY)
        return max(0.0, delay * (1 - self.retry_jitter * random.random()))


OPTIONS = [field.name for field in fields(RetryPolicy)]
