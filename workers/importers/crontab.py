"""A crontab's jobs as schedulers. They arrive disabled, because cron still runs them."""

import getpass
import hashlib
import os
import platform
import pwd
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

from django.core.exceptions import ValidationError

from schedulers.conf import TIMEZONE
from schedulers.models import Scheduler, Worker
from schedulers.models.audit import PYTHON, Actor
from schedulers.operations import definitions, dry_runs, schedules
from schedulers.timing import expressions, zones
from workers.importers import crontab_lines, crontab_names, results
from workers.importers.crontab_lines import Line
from workers.importers.results import Importer, ImportResult
from workers.jobs import environment
from workers.models import AlertRule

CRONS_PATH = "/usr/bin:/bin"
# What decoding puts in place of a byte that is not UTF-8.
UNREADABLE = "\N{REPLACEMENT CHARACTER}"
USER = re.compile(r"([A-Za-z_][\w.-]*)\s+(\S.*)")
# Words that the shell knows itself, so they need not be on the PATH.
SHELL_WORDS = {"cd", "test", "command", "exec", "source", "echo", "export", "for", "while", "if", "umask", "set"}


class CrontabImporter(Importer):
    def __init__(self, path: str, system: bool, timezone: str, cronie: bool, by: Actor) -> None:
        super().__init__("import_crontab", path)
        self.system, self.timezone, self.cronie, self.by = system, timezone, cronie, by
        self.own_user = getpass.getuser()
        self.seen: Counter[str] = Counter()

    def take(self, line: Line) -> ImportResult:
        # A line that is repeated runs twice, so it is two schedulers.
        job = " ".join([line.variables.get("CRON_TZ", ""), line.schedule, *line.rest.split()])
        self.seen[job] += 1
        key = hashlib.sha256(f"{job} {self.seen[job]}".encode()).hexdigest()
        # The same line in another file, under other variables, is another job: one for staging, say.
        own_key = hashlib.sha256(f"{key} {self.source}".encode()).hexdigest()
        if own_key in self.earlier or (self._changed_variables(line, key) and self.origins[key].source != self.source):
            key = own_key
        result = self.bring(f"line {line.number}: {line.text}", key, partial(self._create, line, key))
        if key in self.earlier and self.origins[key].source != self.source:
            source = self.origins[key].source
            result.notes.append(f"That was from {source}. If cron runs both lines, add a second scheduler.")
        if changed := self._changed_variables(line, key):
            result.notes.append(f"Its worker keeps other values than the crontab has now, for {', '.join(changed)}.")
        return result

    def _changed_variables(self, line: Line, key: str) -> list[str]:
        """The line's variables that differ from its imported worker's. Secrets are not stored, so not compared."""
        if key not in self.earlier or not (worker := self.earlier[key].worker):
            return []
        env = worker.env or {}
        named = (
            name for name in line.variables if _is_readable(name) and name not in ("LOGNAME", *(worker.secrets or ()))
        )
        return [name for name in named if env.get(name) != line.variables[name]]

    def _create(self, line: Line, key: str, result: ImportResult) -> Scheduler:
        user, text = self._user_and_command(line)
        if line.schedule.lower() == "@reboot":
            raise ValidationError("@reboot names no time. To keep a command running, give a scheduler stay_alive.")
        schedule = crontab_lines.settled(line.schedule, key)
        # Only cronie acts on CRON_TZ and RANDOM_DELAY. To Debian's cron they are variables like any other.
        settings = line.variables if self.cronie else {}
        zone = zones.zone(settings.get("CRON_TZ") or self.timezone)
        old = results.firings(lambda after: expressions.parse(schedule).next_after(after, zone), self.now)
        result.old_firings = [at.astimezone(zone) for at in old]
        command, given = crontab_lines.split_input(text)
        name = f"{crontab_names.name_for(command, line.comment, self.source)}-{key[:8]}"
        worker = self._worker(name, user, command, line.variables, result.notes)
        worker.stdin = given
        definitions.save(worker, by=self.by)
        delay = settings.get("RANDOM_DELAY", "")
        values = {"name": name, "description": (line.comment or command)[:10_000], "worker_id": worker.pk}
        values |= {"schedule": schedule, "timezone": zone.key, "jitter": 60 * float(delay) if delay.isdecimal() else 0}
        # cron retries nothing, makes up for no downtime, and does not wait for the last run.
        values |= {"status": False, "max_retries": 0, "missed": "skip", "overlap": "allow"}
        scheduler = schedules.create(values, by=self.by)
        self._alert(scheduler, line.variables.get("MAILTO", ""), result.notes)
        result.notes += self._cautions(line, user, command, schedule, zone.key)
        return scheduler

    def _user_and_command(self, line: Line) -> tuple[str, str]:
        if unreadable := [name for name, value in line.variables.items() if UNREADABLE in name + value]:
            raise ValidationError(f"The variable {unreadable[0]} above it is not UTF-8. Save the file as UTF-8.")
        if UNREADABLE in line.text:
            raise ValidationError("This line is not UTF-8. Save the file as UTF-8.")
        if crontab_lines.ZONE_AND_JOB.match(line.text):
            raise ValidationError("cron reads this as one variable, and runs nothing. Put the zone on its own line.")
        if not line.schedule:
            raise ValidationError("This is neither a variable, nor five time fields or an @ form and then a command.")
        if re.match(r"[*?0-9][*0-9,/-]*\s", line.rest):
            raise ValidationError("It has more than cron's five time fields.")
        user, text = self.own_user, line.rest
        if self.system:
            if not (found := USER.fullmatch(line.rest)):
                raise ValidationError(
                    "A system crontab has a user before the command. If this file is not one, give --no-system."
                )
            user, text = found.groups()
        # cronie's flag for mailing only when the command fails.
        return user, re.sub(r"^-n\s+", "", text)

    def _worker(self, name: str, user: str, command: str, variables: dict[str, str], notes: list[str]) -> Worker:
        home = os.path.expanduser(f"~{user}")
        home = home if os.access(home, os.X_OK) else os.path.expanduser("~")
        env = {"SHELL": "/bin/sh", "PATH": CRONS_PATH, "HOME": home, **variables, "LOGNAME": user}
        if odd := [variable for variable in env if not _is_readable(variable)]:
            notes.append(f"Left out, as no shell could read it: the variable {', '.join(map(repr, odd))}.")
        if secrets := [variable for variable, value in env.items() if variable not in odd and _secret(variable, value)]:
            notes.append(f"Not stored, as it looks like a secret: {', '.join(secrets)}. Set it for the Celery worker.")
        env = {variable: value for variable, value in env.items() if variable not in (*odd, *secrets)}
        # If an earlier import's scheduler was deleted, its worker is still there, and is reused.
        worker = Worker.objects.filter(name=name, schedulers=None).first() or Worker(name=name)
        worker.command, worker.cwd, worker.pass_params = [env["SHELL"], "-c", command], env["HOME"], False
        worker.env, worker.secrets = env, secrets or None
        return worker

    def _alert(self, scheduler: Scheduler, mail_to: str, notes: list[str]) -> None:
        named = re.findall(r"[^,\s]+", mail_to)
        addresses = [address for address in named if re.fullmatch(r"[^@]+@[^@]+", address)]
        if addresses:
            try:
                rule = AlertRule(event="failed", scheduler=scheduler, deliver_to={"email": addresses})
                definitions.save(rule, by=self.by)
                notes.append(f"{', '.join(addresses)} will be told of failures. Output is kept in the log, not mailed.")
            except ValidationError:
                addresses = []
        if others := [name for name in named if name not in addresses]:
            notes.append(f"MAILTO names {', '.join(others)}, which is no mail address. Add an alert rule instead.")

    def _cautions(self, line: Line, user: str, command: str, schedule: str, zone: str) -> list[str]:
        cut = crontab_lines.is_cut(line.rest)
        first = command.split(None, 1)[0] if command.strip() else ""
        unknown = USER.fullmatch(command) and first not in SHELL_WORDS
        missing = unknown and not shutil.which(first, path=line.variables.get("PATH", CRONS_PATH))
        hint = "" if self.system else " If it is a user's name, give --system."
        cronies = " and ".join(name for name in ("CRON_TZ", "RANDOM_DELAY") if line.variables.get(name))
        cautions = {
            f"An unescaped % ends the command, here as in cron, so it runs only: {command.strip()}"
            "  The rest is its standard input. For a percent sign, write \\%.": cut,
            f"Debian's cron ignores {cronies}, and so does this import. If cronie ran it, give --cron cronie.": (
                cronies and not self.cronie
            ),
            f"This import follows {cronies}, as cronie does. If Debian's cron ran it, give --cron debian.": (
                cronies and self.cronie
            ),
            f"It will run as the Celery worker's user, and not as {user}.": user != self.own_user,
            f"cron picks a random value for ~. This keeps one: {schedule}.": schedule != line.schedule,
            f"TZ is passed to the command. As in cron, it does not move the schedule, which is in {zone}.": (
                line.variables.get("TZ", zone) != zone
            ),
            "What it leaves running in the background is stopped when it ends.": re.search(
                r"(?<![&>\\])&\s*$", command
            ),
            f"There is no program {first} on its PATH on this machine.{hint}": missing,
        }
        return [text for text, applies in cautions.items() if applies]


def run(
    path: str,
    text: str,
    *,
    system: bool | None,
    timezone: str | None,
    cron: str | None = None,
    dry_run: bool,
    by: Actor = PYTHON,
) -> list[ImportResult]:
    lines = list(crontab_lines.read(text))
    zone = zones.zone(timezone or _machines_zone()).key
    system = _is_system(path, lines) if system is None else system
    cronie = cron == "cronie" if cron else _is_cronies(lines)
    with dry_runs.rolled_back() if dry_run else nullcontext():
        importer = CrontabImporter(path, system, zone, cronie, by)
        return importer.in_batches(lines, partial(map, importer.take))


def _is_system(path: str, lines: Sequence[Line]) -> bool:
    """True for /etc/crontab and cron.d, and if a job starts with a word that is a user here but not a program."""
    if Path(path).absolute() == Path("/etc/crontab") or Path(path).absolute().parent.name == "cron.d":
        return True
    users = {account.pw_name for account in pwd.getpwall()}
    firsts = {found[1] for line in lines if (found := USER.fullmatch(line.rest))}
    return any(not shutil.which(word) for word in firsts & users)


def _is_cronies(lines: Sequence[Line]) -> bool:
    """True if a job has syntax that only cronie reads, or this machine is not Debian or a relative such as Ubuntu."""
    if any("~" in line.schedule or (line.schedule and line.text.startswith("-")) for line in lines):
        return True
    with suppress(OSError):
        system = platform.freedesktop_os_release()
        return "debian" not in f"{system['ID']} {system.get('ID_LIKE', '')}"
    return False  # macOS, whose cron is like Debian's in this.


def _machines_zone() -> str:
    """The zone that cron uses. It is read from /etc/localtime, because Django sets TZ in this process."""
    name = os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]
    return "UTC" if name == "Etc/UTC" else name or TIMEZONE()


def _is_readable(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def _secret(name: str, value: str) -> bool:
    named = environment.SECRET_NAME.search(name) and value and not value.startswith("/")
    return bool(named or environment.URL_WITH_PASSWORD.search(value))
