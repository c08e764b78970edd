"""Time and peak memory of building one report: `python benchmarks/reports.py FORMAT ROWS`.

The rows come from a query on a SQLite data source, and the whole process is measured.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import django

QUERY = """
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :rows)
SELECT i AS "Order", date('2025-01-01', (i % 365) || ' days') AS "Day", 'Customer ' || i AS "Customer",
       'Region ' || (i % 7) AS "Region", i % 9 AS "Units", (i % 99991) / 100.0 AS "Amount"
FROM n
"""


def measure(extension: str, rows: int, home: Path) -> None:
    from schedulers.models import DataSource, Report
    from schedulers.operations import runs, schedules
    from workers.models import ReportFile
    from workers.testing import Simulation

    (home / "source.sqlite3").touch()
    params = {"report_params": {"rows": rows}, "options_interface": {"output": {"file": {"format": extension}}}}
    with Simulation() as simulation:
        source = DataSource.objects.create(name="source", url=f"sqlite:///{home}/source.sqlite3", time_limit=3600)
        report = Report.objects.create(name="Orders", data_source=source, query=QUERY)
        execution = runs.run(schedules.create({"report_id": report.pk, "params": params}))
        wall, cpu = time.perf_counter(), time.process_time()
        simulation.work()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        execution.refresh_from_db()
        size = sum(file.size for file in ReportFile.objects.all()) / 2**20
    if execution.state != "succeeded":
        sys.exit(execution.failed_reason)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{extension}, {rows:,} rows: {wall:.1f} s, {cpu:.1f} s of CPU, peak {peak:.0f} MB, file {size:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format")
    parser.add_argument("rows", type=int)
    asked = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(ONBEAT_HOME=folder, ONBEAT_LOG_LEVEL="ERROR", ONBEAT_FILES_URL="", DATABASE_URL="")
        os.environ["DJANGO_SETTINGS_MODULE"] = "scheduler_project.settings"
        django.setup()
        measure(asked.format, asked.rows, Path(folder))
