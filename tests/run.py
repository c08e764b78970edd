"""`make test`: everything on SQLite, then the database tests again on each server that is found."""

import os
import subprocess
import sys

from tests.support import servers


def pytest(title, *args, **environment):
    print(f"\n{title}", flush=True)
    command = [sys.executable, "-m", "pytest", "-q", *args, *sys.argv[1:]]
    return subprocess.run(command, env=os.environ | environment, check=False).returncode


def main():
    cores = os.cpu_count() or 1
    absent = [name for name in servers.URLS if not servers.available(name)]
    if absent and servers.REQUIRED:
        sys.exit(f"CI needs every server, and these were not found: {', '.join(absent)}")
    parallel = ["-n", str(min(cores, 8)), "--dist", "worksteal"]
    failed = pytest("SQLite", "-m", "not e2e", *parallel)
    for name in ("postgres", "mariadb"):
        if name not in absent:
            failed |= pytest(name, "--database-tests", *parallel, TEST_DATABASE_URL=servers.URLS[name])
    # These mostly wait, so more of them run at once.
    failed |= pytest("Real processes", "-m", "e2e", "-n", str(min(2 * cores, 8)), "--dist", "worksteal")
    for name in absent:
        print(f"Skipped the tests on {name}, which was not found; TEST_{name.upper()}_URL says where it is.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
