"""The comparisons with peers, and their goals, as one Markdown table."""

from typing import NamedTuple

#: For each contest and figure, each contender's median. onbeat comes first.
Medians = dict[tuple[str, str], dict[str, float]]
RATE = "jobs_per_second"


class Comparison(NamedTuple):
    contest: str
    figure: str
    work: str
    #: The ratio aimed at, for each peer that has one.
    goals: dict[str, float]


COMPARISONS = [
    Comparison("waiting", "seconds", "10,000 async jobs that each wait 0.5 s", {"PgQueuer": 1.5}),
    Comparison("fan-out", "seconds", "2,000 children at once, gathered", {"DBOS": 20}),
    Comparison("chain", "seconds", "100 children, one after another", {"DBOS": 4}),
    Comparison("steps", "seconds", "1,000 steps in one run", {"DBOS": 3}),
    Comparison("keyed", "seconds", "2,000 runs over 100 keys, one at a time for each", {"DBOS": 10}),
    Comparison("trigger", "seconds", "2,000 single `trigger` calls", {"PgQueuer": 0.7}),
    Comparison("csv", "cpu_seconds", "500,000 rows to CSV, in CPU time", {"pandas": 1.2}),
    Comparison("excel", "cpu_seconds", "100,000 rows to Excel, in CPU time", {"pandas": 2}),
    Comparison("burst", "last_finished", "10,000 due at once, until the last no-op has finished", {"APScheduler": 15}),
    Comparison("drain", RATE, "Queued no-op jobs a second", {"PgQueuer": 1.3}),
    Comparison("single", RATE, "No-op jobs a second, claimed one at a time", {"DBOS": 2}),
]


def ratio(figure: str, first: float, other: float) -> float:
    """Above 1 if the first is better: a higher rate, or less of anything else."""
    return first / other if figure == RATE else other / (first or 1)


def shown(figure: str, value: float) -> str:
    return f"{value:,.0f}" if figure == RATE else f"{value:.2f} s"


def table(medians: Medians) -> str:
    """Empty if no contest with a peer was run."""
    rows = [row for each in COMPARISONS if (each.contest, each.figure) in medians for row in _rows(each, medians)]
    head = ["| Work | onbeat | Peer, at its best | Ratio (above 1 is faster) | Goal |", "|---|---|---|---|---|"]
    return "\n".join([*head, *(f"| {' | '.join(row)} |" for row in rows)]) if rows else ""


def _rows(comparison: Comparison, medians: Medians) -> list[list[str]]:
    """One for each peer. A contender's name is the peer's, and after a comma its settings."""
    contest, figure, work, goals = comparison
    values, peaks = medians[contest, figure], medians.get((contest, "peak_mb"))
    ours, *others = values
    ratios = {name: ratio(figure, values[ours], values[name]) for name in others}
    best: dict[str, str] = {}
    for name in sorted(others, key=ratios.__getitem__):
        best.setdefault(name.partition(",")[0], name)

    def cell(name: str) -> str:
        return shown(figure, values[name]) + (f", {peaks[name]:.0f} MB" if peaks else "")

    rows = [["", "", f"{name}: {cell(name)}", f"{ratios[name]:.2f}", str(goals.get(p, ""))] for p, name in best.items()]
    rows[0][:2] = work, cell(ours)
    return rows
