"""Finding text in what jobs printed. A log is bytes in chunks, which may split a word, so it is searched here."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from django.db.models import Sum
from django.db.models.functions import Length

from schedulers.models import LogChunk, SchedulerExecution
from schedulers.text import wording

#: The most lines given for one run, and the characters kept on each side of the match in a long line.
MOST_LINES, MARGIN = 20, 150
#: Logs up to this size are read together, and larger ones one at a time.
SMALL_LOG_BYTES = 64 * 1024


def of_runs(runs: Sequence[SchedulerExecution], text: str) -> Iterator[list[str]]:
    """For each run in turn, the first lines of its log that hold the text."""
    totals = LogChunk.objects.filter(execution__in=runs).values_list("execution_id").annotate(size=Sum(Length("data")))
    large = {pk for pk, size in totals if size > SMALL_LOG_BYTES}
    chunks = LogChunk.objects.order_by("execution_id", "attempt", "position")
    small = defaultdict(list)
    for chunk in chunks.filter(execution__in=[run.pk for run in runs if run.pk not in large]):
        small[chunk.execution_id].append(chunk)
    for run in runs:
        log = _joined(chunks.filter(execution=run) if run.pk in large else small[run.pk])
        yield list(islice(lines_with(text, log), MOST_LINES))


def lines_with(text: str, log: str) -> Iterator[str]:
    """Case and colours are ignored."""
    plain, pattern = wording.without_escapes(log), re.compile(re.escape(text), re.IGNORECASE)
    for line in plain.splitlines() if pattern.search(plain) else ():
        if match := pattern.search(line):
            start, end = max(0, match.start() - MARGIN), match.end() + MARGIN
            yield f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"


def _joined(chunks: Iterable[LogChunk]) -> str:
    """A new attempt, or output that was dropped, ends the line."""
    data, expected = bytearray(), None
    for chunk in chunks:
        data += (b"" if (chunk.attempt, chunk.position) == expected else b"\n") + bytes(chunk.data)
        expected = (chunk.attempt, chunk.position + len(chunk.data))
    return data.decode(errors="replace")
