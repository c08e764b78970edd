"""What is done to the cluster. A fault is a generator: it yields the seconds to wait before its next step."""

import heapq
import itertools
import random
import signal
import sqlite3
import time
from collections import Counter
from contextlib import contextmanager, suppress

import psycopg
import pymysql

from tests.chaos.jobs import pin

OUT_OF_REACH = (psycopg.OperationalError, pymysql.OperationalError, sqlite3.OperationalError)
BAD_VALUES = {
    "postgres": [("end_at", "'infinity'"), ("retry_delay", "'NaN'"), ("params", "'{{'")],
    "mariadb": [("end_at", "'2030-00-00'"), ("retry_delay", "-1"), ("params", "'{{'")],
    "sqlite": [("end_at", "'soon'"), ("retry_delay", "'5m'"), ("params", "'{{'")],
}


class Faults:
    def __init__(self, cluster, seed):
        self.cluster = cluster
        self.lease = cluster.options.lease
        self.random = random.Random(seed)
        self.done = Counter()
        self._held = set()
        #: How many of each are in a round of 25, which is shuffled.
        self.round = {
            self.freeze_a_worker: 3,
            self.rewind_cursors: 1,
            self.kill_a_worker: 2,
            self.kill_a_beat: 2,
            self.freeze_a_beat: 3,
            self.stop_a_worker: 1,
            self.kill_a_job: 2,
            self.crash_the_database: 1,
            self.cut_database_connections: 1,
            self.crash_the_broker: 1,
            self.empty_the_broker: 2,
            self.freeze_the_broker: 1,
            self.spoil_a_row: 2,
            self.hold_a_transaction: 3,
        }
        if cluster.database is None:
            del self.round[self.crash_the_database], self.round[self.cut_database_connections]

    def inflict(self, count, seconds):
        """Spread faults evenly over the time. They overlap, since most last longer than the gap between two."""
        kinds = self._kinds()
        began, order = time.monotonic(), itertools.count()
        steps = [(began + seconds * (n + 1) / (count + 1), next(order), self._run(next(kinds))) for n in range(count)]
        steps.append((began + seconds / 3, next(order), self._weigh()))
        steps.append((began + seconds, next(order), iter(())))
        heapq.heapify(steps)
        while steps:
            at, _, fault = heapq.heappop(steps)
            time.sleep(max(0, at - time.monotonic()))
            self.cluster.tend()
            if (pause := next(fault, None)) is not None:
                heapq.heappush(steps, (time.monotonic() + pause, next(order), fault))

    def _kinds(self):
        """One of each kind first, so that a short run meets them all."""
        yield from self.round
        while True:
            deck = [kind for kind, count in self.round.items() for _ in range(count)]
            yield from self.random.sample(deck, len(deck))

    def _run(self, kind):
        yield from kind()
        self.done[kind.__name__.replace("_", " ")] += 1

    def _weigh(self):
        self.cluster.weigh()
        yield 0

    def _answer(self, question, *, writes=False):
        """The first true answer, once the database is there to give it."""
        blockers = ["database", *["prompt"] * writes]
        while True:
            with suppress(*OUT_OF_REACH):
                # This process may itself hold a lock that the question would wait for.
                if self._held.isdisjoint(blockers) and (answer := question()):
                    return answer
            yield 0.2

    def _victim(self, role, *, fatal):
        """A process that is at work, and that no other fault is acting on."""
        eligible = [m for m in self.cluster.members if m.role == role and not (fatal and m.spared)]
        free = yield from self._answer(lambda: [m for m in self.cluster.serving() if m in eligible and not m.taken])
        return self.random.choice(free)

    @contextmanager
    def _acting_on(self, member):
        member.taken = True
        yield member.process
        member.taken = False

    def _end(self, role, number):
        member = yield from self._victim(role, fatal=True)
        with self._acting_on(member) as process:
            process.send_signal(number)
            while process.poll() is None:
                yield 0.2
            self.cluster.start(member)

    def kill_a_beat(self):
        yield from self._end("beat", signal.SIGKILL)

    def kill_a_worker(self):
        yield from self._end("worker", signal.SIGKILL)

    def stop_a_worker(self):
        yield from self._end("worker", signal.SIGTERM)

    def freeze_a_beat(self):
        with self._acting_on((yield from self._victim("beat", fatal=False))) as process:
            # Slots fall on whole seconds, so this is when it is most likely to be holding locks.
            time.sleep((self.random.uniform(0, 0.03) - time.time()) % 1)
            process.send_signal(signal.SIGSTOP)
            yield self.random.uniform(0.2, 2) * self.lease
            process.send_signal(signal.SIGCONT)

    def freeze_a_worker(self):
        """In the middle of a job, and until that job has been given to another. It wakes with a stale finish."""

        def busy():
            held = self.cluster.sql(
                'SELECT e.id, e.attempt, e.claimed_by FROM "SchedulerExecution" e JOIN "Scheduler" s'
                " ON s.id = e.scheduler_id WHERE e.phase = 'running' AND s.params LIKE '%1.5%' AND e.retry_count < 3"
            )
            free = {str(member.process.pid): member for member in self.cluster.members if not member.taken}
            return [(run, free[pid]) for run in held if (pid := run["claimed_by"].rpartition("-")[2]) in free]

        for _ in range(10):
            run, member = self.random.choice((yield from self._answer(busy)))
            with self._acting_on(member):
                with self._pinning(run["id"], run["attempt"]) as is_alive:
                    yield 0.3
                    # The job may have ended since the look, or not have started yet.
                    if not is_alive():
                        continue
                    member.process.send_signal(signal.SIGSTOP)
                yield from self._wake_beside_the_retry(member, run)
                return

    def _wake_beside_the_retry(self, member, run):
        """The retry lasts until the stale finish has come. Another fault may get in the way, so waits are bounded."""
        unfinished = f'SELECT 1 FROM "SchedulerExecution" WHERE id = {run["id"]} AND phase IS NOT NULL'
        with self._pinning(run["id"], run["attempt"] + 1) as is_alive:
            yield from self._wait_for(lambda: is_alive() or not self.cluster.sql(unfinished), 4 * self.lease)
            member.process.send_signal(signal.SIGCONT)
            yield from self._wait_for(lambda: member in self.cluster.serving(), self.lease)
            yield 1

    @contextmanager
    def _pinning(self, execution_id, attempt):
        """Keeps an attempt from ending. Gives a function that says whether it has been seen running."""
        (path := pin(self.cluster.folder, execution_id, attempt)).touch()
        yield lambda: path.exists() and bool(path.read_text())
        path.unlink(missing_ok=True)

    def _wait_for(self, condition, seconds):
        until = time.monotonic() + seconds
        yield from self._answer(lambda: time.monotonic() > until or condition())

    def kill_a_job(self):
        """A runner, or the fork server above it."""
        victim = self.random.choice(
            (yield from self._answer(lambda: self.cluster.site.processes("runtime.fork_server")))
        )
        with suppress(Exception):
            victim.kill()

    def rewind_cursors(self):
        """As restoring the Scheduler table from a copy would. Only the unique key stands against this."""
        back = "{0} = {0} - INTERVAL '2' SECOND" if self.cluster.database else "{0} = datetime({0}, '-2 seconds')"
        rewind = (
            f'UPDATE "Scheduler" SET {back.format("next_run_at")}, {back.format("planned_after")}'
            f" WHERE missed = 'all' AND id % 5 = {self.random.randrange(5)}"
            ' AND (SELECT COUNT(*) FROM "SchedulerExecution" e WHERE e.scheduler_id = "Scheduler".id) > 2'
        )
        yield 3
        yield from self._answer(lambda: self.cluster.sql(rewind) == [], writes=True)

    def spoil_a_row(self):
        """It listens to the same event as a healthy one."""
        column, value = self.random.choice(BAD_VALUES[self.cluster.options.database])
        change = f"UPDATE \"Scheduler\" SET {column} = {{}} WHERE name = 'victim'"
        yield from self._answer(lambda: self.cluster.sql(change.format(value)) == [], writes=True)
        yield self.random.uniform(0.5, 2) * self.lease
        yield from self._answer(lambda: self.cluster.sql(change.format("NULL")) == [], writes=True)

    def hold_a_transaction(self):
        """As at a SQL prompt: on a scheduler's row or on its unfinished runs, and then rolled back."""
        pk = self.cluster.ids[self.random.choice(["listener", "follower", "pipeline", "child", "keyed"])]
        rows = self.random.choice(
            [
                f"\"Scheduler\" SET description = 'held' WHERE id = {pk}",
                f'"SchedulerExecution" SET progress = NULL WHERE scheduler_id = {pk} AND phase IS NOT NULL',
            ]
        )
        yield from self._hold("prompt")
        with suppress(*OUT_OF_REACH), self.cluster.site.session() as execute:
            execute("BEGIN")
            execute(f"UPDATE {rows}")
            yield self.random.uniform(0.5, 2) * self.lease
        self._held.remove("prompt")

    def cut_database_connections(self):
        def cut():
            if self.cluster.options.database == "postgres":
                others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
                return self.cluster.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
            return self.cluster.sql("KILL CONNECTION USER root") == []

        yield from self._hold("database")
        with suppress(*OUT_OF_REACH):
            cut()
        self._held.remove("database")

    def _hold(self, server):
        while server in self._held:
            yield 0.2
        self._held.add(server)

    def _crash(self, server, longest):
        yield from self._hold(server)
        getattr(self.cluster, server).crash()
        yield self.random.uniform(0, longest)
        getattr(self.cluster, server).start()
        self._held.remove(server)

    def crash_the_database(self):
        """Every other outage is long."""
        yield from self._crash("database", self.random.choice([1.2, 4]) * self.lease)

    def crash_the_broker(self):
        yield from self._crash("broker", 5)

    def empty_the_broker(self):
        yield from self._hold("broker")
        self.cluster.broker.empty()
        self._held.remove("broker")

    def freeze_the_broker(self):
        yield from self._hold("broker")
        self.cluster.broker.send(signal.SIGSTOP)
        yield self.random.uniform(1, 8)
        self.cluster.broker.send(signal.SIGCONT)
        self._held.remove("broker")
