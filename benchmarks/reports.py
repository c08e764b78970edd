"""CPU time and peak memory of building a report: `python benchmarks/reports.py FORMAT ROWS`.

The rows come from a query on a SQLite data source. With `--pandas PYTHON`, onbeat and pandas take turns, each in a new
process, and the medians are compared. Neither side's imports are timed.
"""

import argparse
import gc
import json
import os
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

QUERY = """
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :rows)
SELECT i AS "Order", date('2025-01-01', (i % 365) || ' days') AS "Day", 'Customer ' || i AS "Customer",
       'Region ' || (i % 7) AS "Region", i % 9 AS "Units", (i % 99991) / 100.0 AS "Amount"
FROM n
"""

Figures = dict[str, float]


def measured(work: Callable[[], object]) -> Figures:
    # As in a job's real process, the garbage collector leaves out what was imported. Both sides get this.
    gc.freeze()
    started = time.process_time()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"cpu_seconds": time.process_time() - started, "peak_mb": peak}


def set_up(home: Path) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    os.environ.update(ONBEAT_HOME=str(home), ONBEAT_LOG_LEVEL="ERROR", ONBEAT_FILES_URL="", DATABASE_URL="")
    os.environ["DJANGO_SETTINGS_MODULE"] = "scheduler_project.settings"
    import_module("django").setup()


def whole_run(extension: str, define: Callable[[], int], **report_params: object) -> tuple[Figures, str | None]:
    """Building the file, storing it and mailing a link, and why that failed. `define` returns a new report's id."""
    from django.urls import reverse

    from schedulers.operations import runs, schedules
    from workers.testing import Simulation

    import_module("workers.reports.running"), import_module(f"workers.reports.formats.{extension}")
    reverse("onbeat:inbox")
    output = {"output": {"file": {"format": extension, "type": "Direct"}}}
    params = {"report_params": report_params, "recipients": ["reader@example.com"], "options_interface": output}
    with Simulation() as simulation:
        execution = runs.run(schedules.create({"report_id": define(), "params": params}))
        figures = measured(simulation.work)
        execution.refresh_from_db()
    return figures, None if execution.state == "succeeded" else execution.failed_reason or execution.state


def with_onbeat(extension: str, rows: int, home: Path) -> Figures:
    set_up(home)
    from schedulers.models import DataSource, Report

    def define() -> int:
        (home / "source.sqlite3").touch()
        source = DataSource.objects.create(name="source", url=f"sqlite:///{home}/source.sqlite3", time_limit=3600)
        return Report.objects.create(name="Orders", data_source=source, query=QUERY).pk

    figures, failure = whole_run(extension, define, rows=rows)
    if failure:
        sys.exit(failure)
    return figures


def with_pandas(extension: str, rows: int, home: Path) -> Figures:
    """For Excel it uses XlsxWriter, the faster of its two engines."""
    pandas, _ = import_module("pandas"), import_module("xlsxwriter")

    def work() -> None:
        frame = pandas.read_sql(QUERY, sqlite3.connect(":memory:"), params={"rows": rows})
        if extension == "csv":
            frame.to_csv(home / "orders.csv", index=False)
        else:
            frame.to_excel(home / "orders.xlsx", index=False, engine="xlsxwriter")

    return measured(work)


def in_new_process(contender: str, extension: str, rows: int, python: str = sys.executable) -> Figures:
    command = [python, __file__, extension, str(rows), "--only", contender]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=["csv", "excel", "xlsx", "json", "pdf"])
    parser.add_argument("rows", type=int)
    parser.add_argument("--pandas", metavar="PYTHON", help="A Python that has pandas and XlsxWriter.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["onbeat", "pandas"], help="Measure once, in this process, and print JSON.")
    asked = parser.parse_args()
    extension = asked.format.replace("excel", "xlsx")
    if asked.only:
        with tempfile.TemporaryDirectory() as home:
            contender = with_onbeat if asked.only == "onbeat" else with_pandas
            print(json.dumps(contender(extension, asked.rows, Path(home))))
        return
    if asked.pandas and extension not in ("csv", "xlsx"):
        parser.error("pandas is compared on CSV and Excel")

    pythons = {"onbeat": sys.executable} | ({"pandas": asked.pandas} if asked.pandas else {})
    rounds = [
        {name: in_new_process(name, extension, asked.rows, python) for name, python in pythons.items()}
        for _ in range(asked.rounds)
    ]
    medians = {}
    for name in pythons:
        times = [figures[name]["cpu_seconds"] for figures in rounds]
        medians[name], peak = statistics.median(times), max(figures[name]["peak_mb"] for figures in rounds)
        print(f"{name:8}{medians[name]:6.2f} s of CPU ({min(times):.2f} to {max(times):.2f}), peak {peak:.0f} MB")
    if asked.pandas:
        print(f"onbeat is {medians['pandas'] / medians['onbeat']:.2f} times as fast")


if __name__ == "__main__":
    main()
