"""`make chaos`: run a cluster under faults, and exit non-zero if a promise was broken."""

import argparse
import json
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.cluster import Cluster
from tests.chaos.faults import Faults
from tests.chaos.verdict import Verdict
from tests.support import private


def parse():
    parser = argparse.ArgumentParser("chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="Decides the order, victims and lengths of the faults.")
    parser.add_argument("--seconds", type=int, default=360)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--schedulers", type=int, default=300, help="Each has a slot every second. At least 24.")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--lease", type=float, default=6.0)
    parser.add_argument("--database", choices=[*private.DATABASES, "sqlite"], default="postgres")
    parser.add_argument("--pooler", action="store_true", help="Reach PostgreSQL through PgBouncer.")
    parser.add_argument("--skew", action="store_true", help="Give the processes clocks that differ.")
    parser.add_argument("--sabotage", choices=["key", "fence"], nargs="+", default=[], help="Defences to remove.")
    return parser.parse_args()


def main():
    options, began = parse(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="onbeat-chaos-"))
    print(f"The log and the ledger are in {folder}, which is kept if the run fails.", file=sys.stderr)
    with Cluster(folder, options) as cluster:
        cluster.open()
        faults = Faults(cluster, options.seed)
        faults.inflict(options.faults, options.seconds)
        cluster.wind_down()
        verdict = Verdict(cluster)
    violations = verdict.violations()
    report = {"seconds": round(time.monotonic() - began), **verdict.figures(), "faults": dict(faults.done)}
    report["violations"] = {promise: {"count": len(found), "first": found[:5]} for promise, found in violations.items()}
    print(json.dumps(report, indent=2))
    if not violations or options.sabotage:
        shutil.rmtree(folder)
    sys.exit(bool(violations))


if __name__ == "__main__":
    main()
