"""The handlers that benchmarks run."""

from workers import Job, handler


@handler("noop")
def noop(job: Job[None]) -> None:
    pass
