"""`job.parallel`: threads for a plain handler, and tasks for an async one. Calls are taken only as room comes free."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import partial
from typing import Any

from workers.jobs import coroutines
from workers.jobs.errors import Cancellation, JobFailed
from workers.jobs.steps import LEFT_OPEN, in_transaction


def run(calls: Iterable[object], concurrency: int, cancelled: Cancellation) -> list[object] | Awaitable[list[object]]:
    if concurrency < 1:
        raise ValueError("concurrency must be at least 1.")
    if coroutines.loop_is_running():
        return _as_tasks(calls, concurrency, cancelled)
    return _in_threads(calls, concurrency, cancelled)


def _in_threads(calls: Iterable[object], concurrency: int, cancelled: Cancellation) -> list[object]:
    def whole(call: Any) -> Any:
        result = _call(call)
        return coroutines.complete(result, cancelled) if inspect.isawaitable(result) else result

    started: list[Future[Any]] = []
    running: set[Future[Any]] = set()
    with ThreadPoolExecutor(concurrency, "parallel") as threads:
        for call in calls:
            ended, running = wait(running, None if len(running) == concurrency else 0, FIRST_COMPLETED)
            for future in ended:
                future.result()
            cancelled.check()
            started.append(threads.submit(copy_context().run, _in_own_thread, partial(whole, call)))
            running.add(started[-1])
    return [future.result() for future in started]


async def _as_tasks(calls: Iterable[object], concurrency: int, cancelled: Cancellation) -> list[object]:
    room, loop = asyncio.Semaphore(concurrency), asyncio.get_running_loop()

    async def whole(call: Any) -> Any:
        if callable(call) and not inspect.iscoroutinefunction(call):
            call = await loop.run_in_executor(threads, copy_context().run, _in_own_thread, call)
        else:
            call = _call(call)
        result = await call if inspect.isawaitable(call) else call
        # A call that fails never releases the semaphore, so no further call starts in its place.
        room.release()
        return result

    tasks, call = [], None
    threads = ThreadPoolExecutor(concurrency, "parallel")
    try:
        async with asyncio.TaskGroup() as group:
            for call in calls:
                await room.acquire()
                cancelled.check()
                tasks.append(group.create_task(whole(call)))
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        # Close the coroutines that never started, or they would be reported as never awaited.
        for left in calls if isinstance(calls, Collection) else [call]:
            if isinstance(left, Coroutine):
                left.close()
        # A thread cannot be cancelled, and none may run on into another job.
        await asyncio.to_thread(threads.shutdown)
    return [task.result() for task in tasks]


def _in_own_thread(call: Callable[[], Any]) -> Any:
    def checked() -> Any:
        result = call()
        if in_transaction():
            raise JobFailed(f"A parallel call {LEFT_OPEN}")
        return result

    return coroutines.closing_connections(checked)


def _call(call: Any) -> Any:
    return call if inspect.isawaitable(call) else call()
