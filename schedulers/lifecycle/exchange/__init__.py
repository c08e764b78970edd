"""The hot path, in hand-written SQL: record successes, admit waiting runs, and claim the next ones.

`statements` holds the rules. On PostgreSQL they run inside one stored function. On the other databases, `portable`
runs the same statements one by one.
"""

from collections.abc import Collection, Sequence
from datetime import datetime

from schedulers import db
from schedulers.lifecycle.exchange import portable, postgresql, statements
from schedulers.lifecycle.records import ClaimRequest, Exchange, Group, Lines, Outcome


def run(successes: Sequence[Outcome], lines: Lines, request: ClaimRequest | None, now: datetime) -> Exchange:
    """Safe to repeat. If it raises, the request may have been granted all the same, so hand its token back."""
    done = (postgresql if db.vendor() == "postgresql" else portable).exchange(successes, lines, request, now)
    done.lines.groups.update(Group(c.scheduler_id, c.key_hash) for c in done.claims if c.key_hash is not None)
    return done


def followed(ids: Collection[int]) -> set[int]:
    """Those of these runs whose end a trigger listens to."""
    these = f"SELECT e.id FROM {statements.executions()} e WHERE e.id IN ({db.listed(list(ids))})"
    return {pk for (pk,) in db.query(f"{these} AND {statements.is_followed()}")} if ids else set()
