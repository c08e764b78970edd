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
STARTS_A_MINUTE = 40
# Seconds by which the hosts' clocks are wrong, in turn.
SKEWS = [0, 47, -3600]

KEYED = {"key": "tenant", "concurrency": 2, "expires": 3, "params": {"tenant": "a"}}
REMINDER = {"subject": "{{slot}}", "recipients": [1], "options_interface": {"delivery": {"web_notification": True}}}

# Each fires every second. A tuple gives how many, the handler, and the columns that set them apart.
SPECIAL = [
    (4, "chaos-slow", {"overlap": "skip", "params": {"seconds": 1.5}}),
    (1, "chaos-slow", {"overlap": "queue", "params": {"seconds": 0.1}}),
    (1, "chaos-slow", {"overlap": "replace", "params": {"seconds": 1.2}}),
    (2, "chaos-slow", {"overlap": "skip", "max_retries": 0, "params": {"seconds": 0.7}}),
    (3, "chaos-slow", {"overlap": "skip", "concurrency_limit_id": 1, "params": {"seconds": 0.4}}),
    (2, "chaos-flaky", {"overlap": "allow", "missed": "all", "max_retries": 2}),
    (3, "chaos-quick", {"overlap": "allow", "missed": "all", "max_retries": 0}),
    (1, "chaos-quick", {"overlap": "skip"}),
    (1, "chaos-slow", {"overlap": "skip", "params": {"seconds": 12}}),
    (1, "chaos-leaky", {"overlap": "skip"}),
    (1, "chaos-sender", {"name": "sender", "overlap": "skip", "params": {"seconds": 0.2}}),
    (1, "chaos-pipeline", {"name": "pipeline", "overlap": "allow", "max_retries": 10}),
    (1, "chaos-caller", {"name": "caller", "overlap": "allow", "max_retries": 10}),
    (1, "chaos-feeder", {"overlap": "skip"}),
    (1, None, {"name": "reminder", "overlap": "skip", "params": REMINDER}),
]
SENT = {"type": "event", "name": "sent"}
# These have no schedule. In a condition, a scheduler is given by name.
OTHERS = {
    "child": ("chaos-child", {"max_retries": 10}),
    "quick child": ("chaos-quick", {"max_retries": 10, "overlap": "allow"}),
    "listener": ("chaos-steps", {"triggers": [SENT]}),
    "follower": ("chaos-quick", {"triggers": [{"type": "job", "scheduler_id": "sender"}]}),
    "step follower": ("chaos-quick", {"triggers": [{"type": "process", "scheduler_id": "pipeline", "step": "first"}]}),
    # Its row is the one that is spoilt.
    "victim": ("chaos-quick", {"trigger_mode": "or", "triggers": [SENT, {"type": "time", "schedule": "* * * * * *"}]}),
    "keyed": ("chaos-slow", KEYED),
    "shared": ("chaos-shared", KEYED),
    "rated": ("chaos-quick", {"concurrency_limit_id": 2, "expires": 3}),
}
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
                environment = shared | (private.wrong_clock(skew) if skew else {})
                if spared := number == 0:
                    environment["ONBEAT_MODULES"] = f"{modules},tests.chaos.warm"
                self.members.append(Member(role, environment, spared))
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
        paced = "schedulers_concurrencylimit (id, name, rate, rate_count, rate_period) VALUES (2, 'paced', %s, %s, 60)"
        self.sql(f"INSERT INTO {paced}", f"{STARTS_A_MINUTE}/m", STARTS_A_MINUTE)
        handlers = {handler for handler, _ in (*chosen, *OTHERS.values())} - {None}
        targets = {name: {"worker_id": self.site.insert("Worker", name=name, handler=name)} for name in handlers}
        targets[None] = {"reminder_id": self.site.insert("Reminder", name="reminder", message="Hello")}
        common = {"max_retries": 3, "retry_delay": 0.2, "retry_backoff": 1, "overlap": "allow"}
        timed = [common | {"schedule": "* * * * * *"} | targets[handler] | own for handler, own in chosen]
        others = [common | {"name": name} | targets[handler] | own for name, (handler, own) in OTHERS.items()]
        (self.folder / "schedulers.json").write_text(json.dumps([timed, others]))
        printed = self.site.python("from tests.chaos import jobs; jobs.create_schedulers('schedulers.json')")
        #: Each scheduler's first slot, in seconds since the epoch.
        self.first_slots = {pk: int(slot) for pk, slot in json.loads(printed.splitlines()[-1])}
        self.ids = {row["name"]: row["id"] for row in self.sql('SELECT id, name FROM "Scheduler"')}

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
        self.sql("UPDATE \"Scheduler\" SET status = false WHERE schedule IS NOT NULL OR name = 'victim'")
        self._wait_until_none('"Scheduler" WHERE next_run_at IS NOT NULL')
        unfinished = 'SELECT id FROM "SchedulerExecution" WHERE phase IS NOT NULL'
        self._wait_until_none(f"({unfinished} UNION ALL SELECT id FROM schedulers_followup) owed")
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
        while (left := self.sql(f"SELECT COUNT(*) AS n FROM {rows}")[0]["n"]) and time.monotonic() - since < 90:
            if left < fewest:
                fewest, since = left, time.monotonic()
            time.sleep(0.3)
