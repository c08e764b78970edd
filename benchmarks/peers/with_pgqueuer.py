"""PgQueuer on asyncpg and uvloop, with its durable tables and its log."""

import asyncpg
import given
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager


async def connect() -> Queries:
    return Queries(AsyncpgDriver(await asyncpg.connect(given.DATABASE)))


def seed() -> None:
    async def enqueue() -> None:
        queries, count = await connect(), given.number("count")
        await queries.install()
        await queries.enqueue(["noop"] * count, [None] * count, [0] * count)

    uvloop.run(enqueue())


def work() -> None:
    async def noop(job: object) -> None:
        pass

    async def manage() -> None:
        manager = QueueManager(await connect())
        manager.entrypoint("noop")(noop)
        await manager.run(batch_size=given.number("batch"))

    uvloop.run(manage())


given.play(seed, work)
