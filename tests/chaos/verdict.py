"""The records, checked against the slots that were due and against the jobs' own ledger."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from itertools import accumulate, pairwise

from schedulers.db import aware
from tests.chaos.cluster import LIMIT_SIZE, STARTS_A_MINUTE
from tests.chaos.jobs import CHILDREN

MOST_GROWTH = 20 * 2**20
# SQLite caches pages in the process, up to 2 MB for each thread, and the allocator keeps what a cache has freed.
MOST_GROWTH_ON_SQLITE = 40 * 2**20
# In a shorter run, a process is still loading modules and filling caches when it is first weighed.
LONG_RUN_SECONDS = 300
# Two processes agree on the time to well within this many seconds.
CLOCK_ERROR = 1.0


def timestamp(stored):
    """SQLite gives text, and MariaDB no zone."""
    return aware(datetime.fromisoformat(str(stored))).timestamp()


class Verdict:
    def __init__(self, cluster):
        self.cluster = cluster
        self.runs = {
            row["id"]: row
            for row in cluster.sql(
                "SELECT id, scheduler_id, scheduled_for, slot_count, state, phase, attempt, started_at, result, kind,"
                ' exclusive, limit_id, key_value, concurrency, parent_id, execution_key FROM "SchedulerExecution"'
            )
        }
        self.retries = {row["id"]: row["max_retries"] for row in cluster.sql('SELECT id, max_retries FROM "Scheduler"')}
        self.steps = cluster.sql(
            "SELECT execution_id, name, attempt, kind FROM schedulers_step WHERE state = 'succeeded'"
        )
        self.events = cluster.sql("SELECT id, payload FROM schedulers_event WHERE name = 'sent'")
        self.inbox = Counter(row["subject"] for row in cluster.sql("SELECT subject FROM workers_notification"))
        #: By execution and step: the attempts in which it ran.
        self.step_runs = defaultdict(list)
        self.attempts = defaultdict(list)
        for row in cluster.sql("SELECT * FROM schedulers_attempt ORDER BY number"):
            self.attempts[row["execution_id"]].append(row)
        #: By execution and attempt: how often it started, whether it reached its end, and when it was seen alive.
        self.starts, self.ends, self.seen = Counter(), set(), defaultdict(list)
        for line in cluster.ledger.read_text().splitlines():
            execution, attempt, event, at = line.split()
            key = int(execution), int(attempt)
            if event.startswith("step:"):
                self.step_runs[key[0], event.removeprefix("step:")].append(key[1])
                continue
            self.seen[key].append(float(at))
            self.starts[key] += event == "start"
            if event == "end":
                self.ends.add(key)

    def violations(self):
        """By the promise that was broken."""
        checks = {
            "every slot has one record": self.slots,
            "every execution ended": self.endings,
            "every start is a recorded attempt": self.starts_on_record,
            "every finish is its own attempt's": self.finishes,
            "no attempt is lost to an error of onbeat's": self.own_errors,
            "no job fails for another's mess": self.bystanders,
            "no overlap": self.overlaps,
            "the rate holds": self.rate,
            "each cause starts one run": self.triggers,
            "each child is made once": self.children,
            "a finished step runs once": self.finished_steps,
            "each delivery is made once": self.deliveries,
            "no process exits or is left": lambda: self.cluster.complaints,
            "memory stays flat": self.memory,
        }
        return {promise: found for promise, check in checks.items() if (found := list(check()))}

    def figures(self):
        lost = sum(attempt["ending"] == "lost" for attempts in self.attempts.values() for attempt in attempts)
        return {
            "slots": sum(run["slot_count"] for run in self.runs.values()),
            "executions": dict(Counter(run["state"] for run in self.runs.values())),
            "succeeded": {name: len(self.of(name, "succeeded")) for name in filter(None, self.cluster.ids)},
            "starts in the ledger": self.starts.total(),
            "lost attempts": lost,
            "memory in MB, a third of the way and at the end": {
                member.role: [round(size / 2**20) for size in member.memory]
                for member in self.cluster.members
                if member.spared
            },
        }

    def of(self, name, state=None):
        own = (run for run in self.runs.values() if run["scheduler_id"] == self.cluster.ids[name])
        return {run["id"]: run for run in own if state in (None, run["state"])}

    def slots(self):
        records = Counter(
            (run["scheduler_id"], round(timestamp(run["scheduled_for"])) + offset)
            for run in self.runs.values()
            if run["scheduler_id"] in self.cluster.first_slots
            for offset in range(run["slot_count"])
        )
        due = {
            (scheduler, slot)
            for scheduler, first in self.cluster.first_slots.items()
            for slot in range(first, self.cluster.last_slot + 1)
        }
        for scheduler, slot in sorted(due | records.keys()):
            if records[scheduler, slot] != 1:
                yield f"Slot {slot} of scheduler {scheduler} has {records[scheduler, slot]} records."

    def endings(self):
        return (f"Execution {pk} is still in phase {run['phase']}." for pk, run in self.runs.items() if run["phase"])

    def starts_on_record(self):
        for (pk, attempt), count in self.starts.items():
            recorded = self.runs[pk]["attempt"] if pk in self.runs else 0
            if count > 1 or attempt > recorded:
                yield f"Attempt {attempt} of execution {pk} started {count} time(s); {recorded} are on record."
        for pk, run in self.runs.items():
            if run["attempt"] > (allowed := self.retries[run["scheduler_id"]]) + 1:
                yield f"Execution {pk} had {run['attempt']} attempts with max_retries {allowed}."

    def finishes(self):
        for pk, run in self.runs.items():
            past, succeeded = self.attempts.get(pk, []), run["state"] == "succeeded"
            is_own = (pk, run["attempt"]) in self.ends and run["result"] == str(run["attempt"])
            if succeeded and run["kind"] == "worker" and not is_own:
                yield f"Execution {pk} succeeded in attempt {run['attempt']}, with the result of {run['result']}."
            if not run["phase"] and [a["number"] for a in past] != list(range(1, run["attempt"] + 1 - succeeded)):
                yield f"Execution {pk} is {run['state']} after {run['attempt']} attempts, and {len(past)} failed."
            for earlier, later in pairwise([*past, run] if succeeded else past):
                if timestamp(earlier["finished_at"]) - timestamp(later["started_at"]) > CLOCK_ERROR:
                    yield f"Execution {pk} was finished by an attempt that began before {earlier['number']} ended."

    def own_errors(self):
        reasons = (attempt["reason"] for attempts in self.attempts.values() for attempt in attempts)
        return (reason for reason in reasons if "could not record" in reason)

    def overlaps(self):
        groups = defaultdict(list)
        for (pk, _), times in self.seen.items():
            run = self.runs.get(pk, {})
            edges = [(min(times), 1), (max(times) + 1e-9, -1)]
            groups[f"attempts of execution {pk}", 1] += edges
            if run.get("exclusive"):
                groups[f"runs of scheduler {run['scheduler_id']}", 1] += edges
            if run.get("concurrency"):
                groups[f"runs of scheduler {run['scheduler_id']} for {run['key_value']}", run["concurrency"]] += edges
            if run.get("limit_id") == 1:
                groups["runs under the limit", LIMIT_SIZE] += edges
        for (name, allowed), edges in groups.items():
            if (most := max(accumulate(step for _, step in sorted(edges)))) > allowed:
                yield f"{most} {name} were alive at once."

    def bystanders(self):
        """Only jobs that use the database or have children can fail without bad luck, and only by a fault's doing."""
        # The last is psycopg's error for a connection that is cut as it commits.
        excused = ("bad luck", "OperationalError", "InterfaceError", "did not succeed", "2 results from command")
        for pk, attempts in self.attempts.items():
            for attempt in attempts:
                is_victim = self.runs[pk]["scheduler_id"] == self.cluster.ids["victim"]
                if attempt["ending"] == "failed" and not is_victim and not any(e in attempt["reason"] for e in excused):
                    yield f"Execution {pk} failed: {attempt['reason']}"

    def rate(self):
        """A job that starts late, in a process that is killed before it can say so, shortens its own minute."""
        rated = self.of("rated")
        starts = sorted(min(times) for (pk, _), times in self.seen.items() if pk in rated)
        for first, last in zip(starts, starts[STARTS_A_MINUTE:], strict=False):
            if last - first < 45:
                yield f"{STARTS_A_MINUTE + 1} runs started within {last - first:.1f} s."

    def triggers(self):
        pipelines = self.of("pipeline")
        causes = {
            "listener": [event["id"] for event in self.events],
            "follower": list(self.of("sender", "succeeded")),
            "step follower": [
                s["execution_id"] for s in self.steps if s["name"] == "first" and s["execution_id"] in pipelines
            ],
        }
        for name, expected in causes.items():
            found = Counter(int(run["execution_key"].split("-")[1]) for run in self.of(name).values())
            for cause in {*found, *expected}:
                if found[cause] != expected.count(cause):
                    yield f"The {name} has {found[cause]} runs for its cause {cause}."
        for pk in self.of("sender", "succeeded").keys() - {int(event["payload"]) for event in self.events}:
            yield f"Execution {pk} succeeded, and the event that it sent is not stored."

    def children(self):
        made = Counter(run["parent_id"] for run in self.runs.values())
        for pk, run in self.of("pipeline").items():
            if made[pk] not in ((CHILDREN,) if run["state"] == "succeeded" else (0, CHILDREN)):
                yield f"Execution {pk} is {run['state']}, with {made[pk]} children."
        succeeded = Counter(run["parent_id"] for run in self.of("quick child", "succeeded").values())
        for pk, run in self.of("caller").items():
            if made[pk] > CHILDREN or (run["state"] == "succeeded" and succeeded[pk] != CHILDREN):
                yield f"Execution {pk} is {run['state']}, with {made[pk]} children, of which {succeeded[pk]} succeeded."

    def finished_steps(self):
        for step in self.steps:
            attempts = self.step_runs[step["execution_id"], step["name"]]
            if step["kind"] == "code" and [n for n in attempts if n >= step["attempt"]] != [step["attempt"]]:
                yield f"The step {step['name']} of execution {step['execution_id']} ran in the attempts {attempts}."

    def deliveries(self):
        for pk, run in self.of("reminder").items():
            told = self.inbox[datetime.fromtimestamp(timestamp(run["scheduled_for"]), UTC).isoformat()]
            if told not in ((1,) if run["state"] == "succeeded" else (0, 1)):
                yield f"Execution {pk} is {run['state']}, with {told} notifications."

    def memory(self):
        if self.cluster.options.seconds < LONG_RUN_SECONDS:
            return
        most = MOST_GROWTH if self.cluster.database else MOST_GROWTH_ON_SQLITE
        for member in self.cluster.members:
            if member.spared and (growth := member.memory[-1] - member.memory[0]) > most:
                yield f"A {member.role} grew by {growth / 2**20:.0f} MB."
