"""The demo's commands: `sync` and `monitor`. They know nothing of onbeat, and take key=value arguments."""

import os
import sys
import time

RECORDS = 2500


def sync(source: str = "external_api", batch_size: str = "1000", **others: str) -> None:
    """Goes through the motions: no data is fetched."""
    for start in range(0, RECORDS, int(batch_size)):
        print(f"Synced records {start + 1} to {min(start + int(batch_size), RECORDS)} of {source}")


def monitor(**others: str) -> None:
    while True:
        print(f"Load average: {os.getloadavg()[0]:.2f}", flush=True)
        time.sleep(30)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    print("Arguments:", *arguments, flush=True)
    program = sync if name == "sync" else monitor
    program(**dict(argument.split("=", 1) for argument in arguments))
