"""Running async jobs so that their queries are made on the thread that owns the job's database connection."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakKeyDictionary

from asgiref.sync import AsyncToSync, async_to_sync
from django.db import connections

from workers.jobs.errors import Cancellation

T = TypeVar("T")

CHECK_SECONDS = 0.05

# For each event loop that `complete` runs: an executor that makes calls on the thread which waits for that loop.
_owners: WeakKeyDictionary[asyncio.AbstractEventLoop, Executor] = WeakKeyDictionary()


def loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def complete(work: Awaitable[T], cancelled: Cancellation) -> T:
    """Run async work to its end. If the job is told to stop, the work gets a `CancelledError`."""

    async def follow() -> T:
        task = asyncio.current_task()
        assert task
        _owners[task.get_loop()] = AsyncToSync.executors.current
        watcher = asyncio.create_task(_cancel_when(cancelled, task))
        try:
            return await work
        except asyncio.CancelledError:
            cancelled.check()
            raise
        finally:
            watcher.cancel()

    # Unlike `asyncio.run`, this has Django's async ORM use this thread's connection, and so a test's transaction.
    return async_to_sync(follow)()


async def _cancel_when(cancelled: Cancellation, task: "asyncio.Task[T]") -> None:
    while not cancelled:
        await asyncio.sleep(CHECK_SECONDS)
    task.cancel()


def outside_the_loop(query: Callable[[], T]) -> T:
    """Make a short query from plain code that an async job may have called, where Django refuses to."""
    if not loop_is_running():
        return query()
    if waiting_thread := _owners.get(asyncio.get_running_loop()):
        return waiting_thread.submit(query).result()
    # The job has started a loop of its own.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(closing_connections, query).result()


def closing_connections(function: Callable[[], T]) -> T:
    """For a thread that ends with the call."""
    try:
        return function()
    finally:
        connections.close_all()
