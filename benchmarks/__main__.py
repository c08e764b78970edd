"""`make bench`: onbeat and its peers in interleaved rounds on the same PostgreSQL and Redis."""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import chart, cliffs, core, flows, pages, pdf, reports, rivals, service, snapshot, summary, wide
from benchmarks.lab import PEER_PYTHON, Figures

Contenders = dict[str, Callable[[], Figures]]


def dbos(flow: str, count: int, *polls_ms: int) -> Contenders:
    timed = partial(rivals.timed, "with_dbos_flows", flow, count=count)
    return {f"DBOS, polling every {poll} ms": partial(timed, poll_ms=poll) for poll in polls_ms}


def report(extension: str, rows: int) -> Contenders:
    return {
        "onbeat": partial(reports.in_new_process, "onbeat", extension, rows),
        "pandas": partial(reports.in_new_process, "pandas", extension, rows, PEER_PYTHON),
    }


def everywhere(tour: Callable[[str, int], Figures]) -> Contenders:
    databases = ("postgres", "mariadb", "sqlite")
    return {f"{name}, {size:,}": partial(tour, name, size) for name in databases for size in (1000, 10_000)}


#: For each kind of work, its contenders. Ratios are those of the first to each other.
CONTESTS: dict[str, Contenders] = {
    "waiting": {
        "onbeat": partial(core.call, "waiting", 10_000),
        **{
            f"PgQueuer, batch of {batch}": partial(rivals.timed, "with_pgqueuer", "waiting", count=10_000, batch=batch)
            for batch in (100, 1000)
        },
    },
    "trigger": {
        "onbeat": partial(core.call, "triggers", 2000, workers=0),
        "PgQueuer": partial(rivals.timed, "with_pgqueuer", "enqueue", count=2000),
    },
    "steps": {"onbeat": partial(core.call, "pipeline", "steps", 1000), **dbos("steps", 1000, 200)},
    "chain": {"onbeat": partial(core.call, "pipeline", "chain", 100), **dbos("chain", 100, 1, 10)},
    "fan-out": {"onbeat": partial(core.call, "pipeline", "fan-out", 2000), **dbos("fan_out", 2000, 10, 200)},
    "keyed": {"onbeat": partial(core.call, "keyed", 2000), **dbos("keyed", 2000, 10, 200)},
    "csv": report("csv", 500_000),
    "excel": report("xlsx", 100_000),
    "burst": {
        "onbeat": core.burst,
        "APScheduler": rivals.apscheduler_burst,
        "DBOS": rivals.dbos_burst,
    },
    "drain": {
        "onbeat": core.drain,
        "PgQueuer, default batch of 10": partial(rivals.pgqueuer_drain, batch=10),
        "PgQueuer, batch of 500": partial(rivals.pgqueuer_drain, batch=500),
    },
    "single": {"onbeat, max_retries 0": partial(core.drain, 15_000, max_retries=0), "DBOS": rivals.dbos_drain},
    "cliffs": {
        "one at a time": cliffs.plain,
        "under a shared limit": cliffs.limited,
        "failing": cliffs.failing,
        "with a receiver": partial(cliffs.plain, environment="BENCH_RECEIVER"),
        "with a follower": cliffs.followed,
        "with tracing": partial(cliffs.plain, environment="BENCH_TRACING"),
    },
    "turns": {"on one slot": partial(cliffs.plain, 2000, workers=1, slots=1), "in turns": cliffs.in_turns},
    "commands": {
        "subprocess.run": cliffs.bare_commands,
        "onbeat": cliffs.commands,
        "onbeat, on one slot": partial(cliffs.commands, workers=1, slots=1),
    },
    "scale": {"10,000 alike": core.burst, "100,000 varied": partial(core.burst, 100_000, varied=True)},
    "crowded": {
        "empty table": partial(core.drain, 200_000),
        "5 million rows of history": partial(core.drain, 200_000, beside="history"),
        "100,000 runs waiting": partial(core.drain, 200_000, beside="waiting"),
    },
    "snapshot": {"onbeat": snapshot.steady_load},
    "databases": {name: partial(core.drain, 30_000, database=name) for name in ("postgres", "mariadb", "sqlite")},
    "latency": {"onbeat": service.latency},
    "idle": {"onbeat": service.idle_beat},
    "writers": {"onbeat": service.busy_writers},
    "locks": {"sqlite, 10,000": service.write_lock},
    "up": {"onbeat": service.start_up},
    "why": {"onbeat": service.why},
    "polls": {"100,000 files": service.polls},
    "pdf": {corner: partial(pdf.in_new_process, corner) for corner in pdf.CORNERS},
    "pages": {"onbeat": pages.tour},
    "wide": everywhere(wide.tour),
    "flows": everywhere(flows.tour),
}


def measure(contenders: Contenders, rounds: int) -> dict[str, dict[str, list[float]]]:
    """Each figure's values, by contender."""
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(rounds):
        for name, contender in contenders.items():
            for figure, value in contender().items():
                found[figure][name].append(value)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("contests", nargs="*", metavar="CONTEST", help=f"Of {', '.join(CONTESTS)}; all by default.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="Draw the comparisons with peers in this SVG file.")
    asked = parser.parse_args()
    if unknown := set(asked.contests) - CONTESTS.keys():
        parser.error(f"there is no contest named {unknown.pop()}")

    medians = {}
    for contest in asked.contests or CONTESTS:
        for figure, by_name in measure(CONTESTS[contest], asked.rounds).items():
            medians[contest, figure] = {name: statistics.median(values) for name, values in by_name.items()}
            first = next(iter(medians[contest, figure].values()))
            print(f"{contest}: {figure}")
            for name, median in medians[contest, figure].items():
                lead = summary.ratio(figure, first, median)
                spread = f"{min(by_name[name]):,.2f} to {max(by_name[name]):,.2f}"
                print(f"  {name:32}{median:12,.2f}  x{lead:<7.2f}({spread})", flush=True)
    if table := summary.table(medians):
        print(f"\n{table}")
    if asked.chart:
        asked.chart.write_text(chart.draw(medians))


if __name__ == "__main__":
    main()
