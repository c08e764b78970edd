"""What a step gives in async code. It detects a step that is never awaited, which would pass unnoticed."""

from collections.abc import Coroutine, Generator
from typing import Any, TypeVar

from workers.jobs.errors import PermanentError

T = TypeVar("T")


class StepCalls:
    def __init__(self) -> None:
        #: By name: whether the handler has dropped the call, so that it can no longer be awaited.
        self.unstarted: dict[str, bool] = {}

    def refuse_forgotten(self, *, returning: bool = False) -> None:
        for name, is_dropped in list(self.unstarted.items()):
            if is_dropped or returning:
                raise PermanentError(f"The step {name!r} was never awaited. Put `await` before it.")


class StepCall(Coroutine[Any, Any, T]):
    """A coroutine that notes whether it was ever started, cancelled or closed."""

    def __init__(self, calls: StepCalls, name: str, inner: Coroutine[Any, Any, T]) -> None:
        self._unstarted, self._name, self._inner = calls.unstarted, name, inner
        self._is_used = self._unstarted[name] = False

    def _use(self) -> Coroutine[Any, Any, T]:
        if not self._is_used:
            self._is_used = True
            self._unstarted.pop(self._name, None)
        return self._inner

    def __await__(self) -> Generator[Any, None, T]:
        return self._use().__await__()

    def send(self, value: Any) -> Any:
        return self._use().send(value)

    def throw(self, *error: Any) -> Any:
        return self._use().throw(*error)

    def close(self) -> None:
        self._use().close()

    def __del__(self) -> None:
        if not self._is_used:
            self._unstarted[self._name] = True
            self._inner.close()
