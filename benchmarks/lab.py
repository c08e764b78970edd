"""One measurement's scratch installation, and the two ways of timing work in it."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tests.support.stack import ROOT, Stack

Figures = dict[str, float]

PEER_PYTHON = os.environ.get("PEER_PYTHON", str(ROOT / ".venv-peers/bin/python"))


class Lab(Stack):
    def value(self, statement: str, *values: Any) -> Any:
        return next(iter(self.sql(statement, *values)[0].values()))

    def figures(self, module: str, *arguments: object) -> Figures:
        """What a module's `measure` returns inside the installation."""
        code = f"import json; from benchmarks.{module} import measure; print(json.dumps(measure(*{arguments!r})))"
        return json.loads(self.python(code).splitlines()[-1])

    def peer(self, script: str, role: str, **options: object) -> subprocess.Popen[bytes]:
        """Start one role of a script in benchmarks/peers, with each option in a BENCH_ variable."""
        environment = self.env | {f"BENCH_{name.upper()}": str(value) for name, value in options.items()}
        with open(self.log_path, "ab") as log:
            command = [PEER_PYTHON, str(Path(__file__).parent / "peers" / f"{script}.py"), role]
            child = subprocess.Popen(command, env=environment, cwd=self.folder, stdout=log, stderr=log)
        self.children.append(child)
        return child

    def finish(self, child: subprocess.Popen[bytes]) -> None:
        if child.wait():
            raise RuntimeError(self.log[-3000:])

    def until(self, condition: Callable[[], Any], every: float = 0.25, seconds: float = 600) -> None:
        end = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > end or any(child.poll() for child in self.children):
                raise RuntimeError("The work did not finish:\n" + self.log[-3000:])
            time.sleep(every)

    def sleep_until(self, instant: float) -> None:
        if time.time() > instant:
            raise RuntimeError("Setting up took past the instant at which the work was due.")
        time.sleep(instant - time.time())


@contextmanager
def lab(database: str = "postgres", **environment: str) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="onbeat-bench-") as folder:
        broker = "embedded" if database == "sqlite" else "redis"
        made = Lab(folder, database, broker, **({"ONBEAT_MODULES": "benchmarks.jobs"} | environment))
        try:
            yield made
        finally:
            made.close()


def rate(count: int, first: float, last: float) -> Figures:
    """From the first finish to the last, so that no contender is charged for starting up."""
    return {"jobs_per_second": (count - 1) / float(last - first)}
