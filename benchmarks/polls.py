"""What a poll of a large folder costs. This runs inside the installation."""

import time
from collections.abc import Callable
from pathlib import Path

import fsspec

from benchmarks.lab import Figures
from schedulers.models import Watcher
from schedulers.process import clock
from schedulers.watchers import editing, polling


def cpu_seconds(action: Callable[[], object]) -> float:
    started = time.process_time()
    action()
    return time.process_time() - started


def measure(files: int) -> Figures:
    def poll() -> None:
        editing.poll_now(watcher)
        next(polling.claim_due(clock.now())).run()

    (folder := Path("inbox").resolve()).mkdir()
    watcher = editing.save(Watcher(name="inbox", location=str(folder), settle=0))
    for number in range(files):
        (folder / f"{number}.csv").touch()
    figures = {
        "CPU seconds of fsspec's listing": cpu_seconds(lambda: fsspec.filesystem("file").ls(str(folder), detail=True)),
        "CPU seconds with every file new": cpu_seconds(poll),
        "CPU seconds with nothing new": cpu_seconds(poll),
    }
    (folder / "new.csv").touch()
    return figures | {"CPU seconds with one new file": cpu_seconds(poll)}
