"""The environment that a command starts in."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from tempfile import NamedTemporaryFile

from django.conf import settings

from schedulers.conf import BASE_URL
from schedulers.models import Worker
from schedulers.text.json_types import JsonObject
from schedulers.triggers.types import TYPES
from workers.jobs import arguments
from workers.jobs.errors import JobFailed
from workers.jobs.job import Job

# PYTHONPATH and the Django settings are onbeat's own, and would break a command that is another Python project.
OWN = re.compile(r"(ONBEAT|CELERY|DJANGO)_.*|DATABASE_URL|EMAIL_URL|PYTHONPATH")
# A host project keeps its secrets under names of its own choosing.
SECRET_NAME = re.compile(r"SECRET|PASSW|PASSPHRASE|TOKEN|CREDENTIAL|APIKEY|(^|_)(KEY|PASS|DSN)(_|$)|_PWD$", re.I)
URL_WITH_PASSWORD = re.compile(r"://[^/@\s]*:[^/@\s]+@")


def named_secrets() -> set[str]:
    """What any worker names as a secret."""
    lists = Worker.objects.filter(secrets__isnull=False).values_list("secrets", flat=True)
    return {str(name) for names in lists if isinstance(names, list) for name in names}


def secrets(worker: Worker) -> dict[str, str]:
    if missing := [name for name in worker.secrets or () if name not in os.environ]:
        raise JobFailed(f"The secret {', '.join(missing)} is not set in this Celery worker's environment.")
    return {name: os.environ[name] for name in worker.secrets or ()}


def inherited(withheld: Collection[str]) -> dict[str, str]:
    """This process's variables, less every one that is or may be a secret."""
    passwords = [database.get("PASSWORD") for database in settings.DATABASES.values()]
    passwords += [mailer.get("OPTIONS", {}).get("password") for mailer in getattr(settings, "MAILERS", {}).values()]
    own_values = {settings.SECRET_KEY, getattr(settings, "EMAIL_HOST_PASSWORD", ""), *passwords} - {""}
    return {
        name: value
        for name, value in os.environ.items()
        if not (name in withheld or value in own_values or _looks_secret(name, value))
    }


@lru_cache(maxsize=1024)
def _looks_secret(name: str, value: str) -> bool:
    return bool(OWN.fullmatch(name) or SECRET_NAME.search(name) or URL_WITH_PASSWORD.search(value))


@contextmanager
def of_run(job: Job[object]) -> Iterator[dict[str, str]]:
    """The variables that describe the run. The file of causes lasts as long as the block."""
    facts = {
        "ONBEAT_SCHEDULER_ID": job.scheduler_id,
        "ONBEAT_EXECUTION_ID": job.id or None,
        "ONBEAT_ATTEMPT": job.attempt,
        "ONBEAT_SCHEDULED_FOR": job.scheduled_for.isoformat(),
        "ONBEAT_BASE_URL": BASE_URL() or None,
    }
    if not job.causes:
        yield _passable(facts)
        return
    with NamedTemporaryFile("w", encoding="utf-8", prefix="onbeat-causes-", suffix=".json") as file:
        file.write(job.claim.inputs or "")
        file.flush()
        yield _passable({**facts, **_of_causes(job.causes), "ONBEAT_CAUSES_FILE": file.name})


def _of_causes(causes: list[JsonObject]) -> JsonObject:
    """The latest cause of each type has plain variables."""
    plain = {name: cause.get(key) for cause in causes for name, key in TYPES[cause["type"]].variables.items()}
    return {"ONBEAT_CAUSES": causes, **plain}


def _passable(values: JsonObject) -> dict[str, str]:
    """A variable that the system would refuse is left out. The file of causes still holds it."""
    texts = {name: arguments.text(value) for name, value in values.items() if value is not None}
    return {
        name: text
        for name, text in texts.items()
        # In a file's path, a surrogate stands for a byte that is not UTF-8, and the command is given that byte.
        if (name == "ONBEAT_FILE" or not arguments.UNPASSABLE.search(text))
        and len(f"{name}={text}".encode(errors="replace")) <= arguments.LONGEST
    }
