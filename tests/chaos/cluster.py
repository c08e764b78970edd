"""Three beats and several Celery workers on private servers, and the schedulers that keep them busy."""

import json
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import psutil

from tests.support import private
from tests.support.servers import eventually
from tests.support.stack import Stack

BEATS = 3
LIMIT_SIZE = 2
# Seconds by which the hosts' clocks are wrong, in turn.
SKEWS = [0, 47, -3600]

# Each fires every second. A tuple gives how many, the handler, and the columns that set them apart.
SPECIAL = [
    (4, "chaos-slow", {"overlap": "skip", "params": {"seconds": 1.5}}),
    (1, "chaos-slow", {"overlap": "queue", "params": {"seconds": 0.1}}),
    (1, "chaos-slow", {"overlap": "replace", "params": {"seconds": 1.2}}),
    (2, "chaos-slow", {"overlap": "skip", "max_retries": 0, "params": {"seconds": 0.7}}),
    (3, "chaos-slow", {"overlap": "skip", "concurrency_limit_id": 1, "params": {"seconds": 0.4}}),
    (2, "chaos-flaky", {"overlap": "allow", "missed": "all", "max_retries": 2}),
    (3, "chaos-quick", {"overlap": "allow", "missed": "all", "max_retries": 0}),
    (4, "chaos-quick", {"overlap": "skip"}),
]
BULK = ("chaos-quick", {"overlap": "allow", "missed": "all"})


@dataclass
class Member:
    role: str
    environment: dict
    #: Never killed, so that its memory can be watched over the whole run.
    spared: bool
    process: subprocess.Popen | None = None
    #: Whether a fault is acting on it.
    taken: bool = False
    memory: list = field(default_factory=list)


class Cluster(ExitStack):
    def __init__(self, folder, options):
        super().__init__()
        self.folder, self.options = folder, options
        self.ledger = folder / "ledger"
        self.members = []
        #: What went wrong with the processes themselves.
        self.complaints = []

    def open(self):
        options = self.options
        server = private.DATABASES.get(options.database)
        self.database = server and self.enter_context(server())
        self.broker = self.enter_context(private.Redis())
        modules = "tests.chaos.jobs" + (",tests.chaos.unfenced" if "fence" in options.sabotage else "")
        settings = {"ONBEAT_LEASE": str(options.lease), "ONBEAT_GRACE": "0.5", "ONBEAT_DRAIN": "1"}
        settings |= {"ONBEAT_MODULES": modules, "ONBEAT_LOG_LEVEL": "WARNING", "CHAOS_LEDGER": str(self.ledger)}
        self.site = Stack(self.folder, self.database.url if server else "sqlite", self.broker.url, **settings)
        self.sql = self.site.sql
        shared = {"DATABASE_URL": self.enter_context(private.Pooler(self.database.url)).url} if options.pooler else {}
        self.callback(self.site.close)
        self.site.command("setup")
        if "key" in options.sabotage:
            self.sql('ALTER TABLE "SchedulerExecution" DROP CONSTRAINT execution_once')
        for role, count in (("beat", BEATS), ("worker", options.workers)):
            for number in range(count):
                skew = SKEWS[number % len(SKEWS)] if options.skew else 0
                self.members.append(Member(role, shared | (private.wrong_clock(skew) if skew else {}), number == 0))
                self.start(self.members[-1])
        eventually(lambda: self.tend() or self.complaints or len(self.serving()) == len(self.members), 120, "a start")
        assert not self.complaints, self.site.log
        self.populate()

    def start(self, member):
        arguments = ["--concurrency", "8"] if member.role == "worker" else []
        member.process = self.site.start(member.role, *arguments, **member.environment)

    def serving(self):
        """The members that hold a lease."""
        pids = {row["name"].rpartition("-")[2] for row in self.sql("SELECT name FROM schedulers_process")}
        return [member for member in self.members if str(member.process.pid) in pids]

    def populate(self):
        special = [(handler, columns) for count, handler, columns in SPECIAL for _ in range(count)]
        chosen = special + [BULK] * (self.options.schedulers - len(special))
        self.sql("INSERT INTO schedulers_concurrencylimit (id, name, size) VALUES (1, 'shared', %s)", LIMIT_SIZE)
        workers = {name: self.site.insert("Worker", name=name, handler=name) for name in dict(chosen)}
        common = {"schedule": "* * * * * *", "max_retries": 3, "retry_delay": 0.2, "retry_backoff": 1}
        definitions = self.folder / "schedulers.json"
        definitions.write_text(json.dumps([common | {"worker_id": workers[h], **own} for h, own in chosen]))
        printed = self.site.python(
            "import json; from schedulers.operations import schedules\n"
            f"made = schedules.create_many(json.load(open({str(definitions)!r})))\n"
            "print(json.dumps([(scheduler.pk, scheduler.next_run_at.timestamp()) for scheduler in made]))"
        )
        #: Each scheduler's first slot, in seconds since the epoch.
        self.first_slots = {pk: int(slot) for pk, slot in json.loads(printed.splitlines()[-1])}

    def tend(self):
        """Nothing may exit unless a fault made it."""
        for member in self.members:
            if not member.taken and (code := member.process.poll()) is not None:
                self.complaints.append(f"A {member.role} exited by itself, with status {code}.")
                self.start(member)

    def weigh(self):
        for member in self.members:
            if member.spared:
                member.memory.append(psutil.Process(member.process.pid).memory_info().rss)

    def wind_down(self):
        """Let the slots up to now fire and every run end, then stop the processes as a deploy would."""
        self.last_slot = int(time.time())
        moment = datetime.fromtimestamp(self.last_slot, UTC).replace(tzinfo=None)
        self._wait_until_none(f"\"Scheduler\" WHERE next_run_at <= '{moment}{self.utc}'")
        self.sql('UPDATE "Scheduler" SET status = false')
        self._wait_until_none('"Scheduler" WHERE next_run_at IS NOT NULL')
        self._wait_until_none('"SchedulerExecution" WHERE phase IS NOT NULL')
        self.tend()
        self.weigh()
        for member in self.members:
            member.process.send_signal(signal.SIGTERM)
        with suppress(AssertionError):
            eventually(lambda: not self.site.processes())
        self.complaints += [f"Left running: {' '.join(process.cmdline())}" for process in self.site.processes()]

    @property
    def utc(self):
        return "+00" if self.options.database == "postgres" else ""

    def _wait_until_none(self, rows):
        """Waits for as long as their number falls. The verdict names any that are left."""
        fewest, since = float("inf"), time.monotonic()
        while (left := self.sql(f"SELECT COUNT(*) AS n FROM {rows}")[0]["n"]) and time.monotonic() - since < 60:
            if left < fewest:
                fewest, since = left, time.monotonic()
            time.sleep(0.3)
