"""Recording what is already at a new location, or under a new pattern, so that it does not fire."""

import threading
from contextlib import suppress
from datetime import timedelta

from schedulers.models import Watcher
from schedulers.process import clock
from schedulers.timing.errors import TimingError
from schedulers.watchers import findings, folders, patterns, polling, versions
from schedulers.watchers.folders import Entry
from schedulers.watchers.stores.base import LocationError

SECONDS = 5.0
#: How long beat leaves the watcher to its survey, which may have to wait for those of other watchers.
CLAIM = timedelta(minutes=1)


def survey(watcher: Watcher, widened_from: Watcher | None) -> None:
    """Call it with the watcher claimed, and outside any transaction. If it fails, the first poll goes by times."""
    poll = polling.Poll(watcher)
    with suppress(polling.ClaimLost):
        state: dict[str, object] = {}
        if (there := _matching(watcher)) is not None:
            poll.record(findings.Findings(rows=_rows(watcher, widened_from, there)))
            state = {"surveyed": True}
            if widened_from:
                state = {"surveyed": widened_from.surveyed, "watching_since": widened_from.watching_since}
        poll.claimed.update(claim=None, next_poll_at=clock.now(), **state)


def _rows(watcher: Watcher, widened_from: Watcher | None, there: dict[str, Entry]) -> list[findings.Row]:
    now, memory, rows = clock.now(), findings.Memory(watcher), []
    old = None
    # A pattern that plain SQL has broken matched nothing.
    with suppress(TimingError):
        old = widened_from and patterns.Selector(widened_from, now)
    for name, entry in there.items():
        key = findings.digest(name)
        # A file that the old pattern matches too, and that no poll has seen yet, is still new.
        if key in memory.waiting or (old and old.matches(name)):
            continue
        # A new location may be the old folder by another name, so a file that is the same keeps its state.
        known = memory.handled.get(key)
        if not (known and versions.same(known.version, entry.version, now.date(), link=entry.link)):
            rows.append(findings.row(watcher, name, entry, "existing", now))
    return rows


def _matching(watcher: Watcher) -> dict[str, Entry] | None:
    """The files that match the pattern, or None if the location does not answer in time."""
    selector = patterns.Selector(watcher, clock.now())
    answers = []

    def look() -> None:
        with suppress(LocationError), folders.opened(watcher) as folder:
            files = folder.list(selector.enters).files
            answers.append({name: entry for name, entry in files.items() if selector.matches(name)})

    thread = threading.Thread(target=look, name="Survey", daemon=True)
    thread.start()
    thread.join(SECONDS)
    return answers[0] if answers else None
