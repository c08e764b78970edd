"""The handlers and the report that benchmarks run."""

from workers import Job, ReportController, Table, handler


@handler("noop")
def noop(job: Job) -> None:
    pass


@handler("fail")
def fail(job: Job) -> None:
    raise RuntimeError("as it should")


class Small(ReportController):
    def build(self, job: Job) -> Table:
        return Table(columns=["Number", "Square"], rows=[(number, number**2) for number in range(50)])
