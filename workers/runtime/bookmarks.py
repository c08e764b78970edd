"""Claiming quickly while PostgreSQL cannot clear the front of a queue.

An open snapshot, such as pg_dump's, keeps an index entry for every run that has been claimed since it began. A claim
from the front has to step over them all. Once that is slow, most claims start where the last one ended instead. The
others still start at the front, and find what has joined there: a retry, or a run with a higher priority.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from schedulers.lifecycle.records import ClaimRequest, Exchange, Position

#: A search is slow if it takes this much longer than `SECONDS_PER_CLAIM` for each run that it claims.
SLOW_SECONDS = 0.001
SECONDS_PER_CLAIM = 20e-6
#: This many searches in a row must be slow, since on a busy server any single one may be.
SLOW_IN_A_ROW = 4
#: After a slow search, the bookmark is used for this many times as long as that took.
USED_FOR = 10


@dataclass
class Bookmark:
    position: Position | None = None
    until: float = 0.0
    #: Whether a claim has used it since the last one from the front.
    is_used: bool = False
    wasted: deque[float] = field(default_factory=lambda: deque([0.0], maxlen=SLOW_IN_A_ROW))


class Bookmarks:
    def __init__(self) -> None:
        self._of: dict[str, Bookmark] = defaultdict(Bookmark)

    def start_of(self, queue: str, now: float) -> Position | None:
        bookmark = self._of[queue]
        return bookmark.position if now < bookmark.until else None

    def note(self, request: ClaimRequest, done: Exchange, now: float) -> float | None:
        """If it returns a number, look at the queue again in so many seconds: runs may have been passed over."""
        bookmark = self._of[request.queue]
        bookmark.position = done.last_claimed or bookmark.position
        was_used, bookmark.is_used = bookmark.is_used, request.after is not None
        if bookmark.is_used:
            return None if was_used else bookmark.until - now
        bookmark.wasted.append(done.search_seconds - len(done.claims) * SECONDS_PER_CLAIM)
        least = min(bookmark.wasted)
        bookmark.until = now + USED_FOR * least if least > SLOW_SECONDS else 0.0
        return None
