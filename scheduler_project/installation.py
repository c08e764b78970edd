"""Setting an installation up, and checking that a process belongs to it."""

import secrets
import time

from django.contrib.auth.models import User
from django.core.management import CommandError
from django.db import Error, connection, transaction
from django.utils.crypto import salted_hmac

from scheduler_project import migrating
from schedulers import checks, db
from schedulers.models import Installation
from schedulers.operations import upgrades
from schedulers.process.log import log

KEY = "secret key fingerprint"
PATIENCE_SECONDS = 30


def set_up(*, adopt_key: bool = False) -> str | None:
    """Safe to repeat. Returns the first admin's password, the one time that it is made."""
    _check_settings()
    with migrating.alone():
        _bring_up_to_date()
        return _record_key_and_admin(adopt_key=adopt_key)


def _bring_up_to_date() -> None:
    # A first set-up may have been interrupted after its last migration, but before the roles were made.
    if migrating.is_pending() or not Installation.objects.filter(name=KEY).exists():
        migrating.migrate()
    else:
        # A release may bring a new stored function and no migration.
        upgrades.install_functions()
        upgrades.make_names_exact()
        for warning in checks.server_keeps_utc([connection.alias]):
            log.warning("%s %s", warning.msg, warning.hint)


def _record_key_and_admin(*, adopt_key: bool) -> str | None:
    with transaction.atomic():
        if adopt_key:
            Installation.objects.filter(name=KEY).update(value=_fingerprint())
        stored, first_start = Installation.objects.get_or_create(name=KEY, defaults={"value": _fingerprint()})
        _check_key(stored.value)
        if not first_start or User.objects.filter(is_superuser=True).exists():
            return None
        password = secrets.token_hex(10)
        User.objects.create_superuser("admin", password=password)
        return password


def check_before_serving() -> None:
    """Waits a while for a database that is still starting."""
    _check_settings()
    until = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            # Not just a connection, which a pooler grants even while its server is down.
            _check_key(Installation.objects.get(name=KEY).value)
            is_behind = migrating.is_pending()
            break
        except (Error, Installation.DoesNotExist) as error:
            if not db.is_transient(error):
                raise CommandError("The database is not set up; run `onbeat setup` first.") from error
            if time.monotonic() > until:
                raise CommandError(f"The database is out of reach: {str(error).splitlines()[0]}") from error
            db.reconnect()
            time.sleep(0.5)
    if is_behind:
        raise CommandError("The database is set up for an older release; run `onbeat setup` first.")
    connection.close()


def _check_settings() -> None:
    if faults := list(checks.unreadable_settings()):
        raise CommandError(" ".join(faults))


def _fingerprint() -> str:
    return salted_hmac(KEY, "", algorithm="sha256").hexdigest()


def _check_key(fingerprint: str) -> None:
    if fingerprint != _fingerprint():
        raise CommandError(
            "SECRET_KEY differs from this installation's; give every process the same one,"
            " or change it on purpose with `onbeat setup --new-key`."
        )
