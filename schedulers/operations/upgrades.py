"""Around `migrate`: it refuses to change tables that another release is using, and adds what migrations do not."""

from collections.abc import Sequence

from django.apps.registry import Apps
from django.core.management import CommandError
from django.db import DEFAULT_DB_ALIAS
from django.db.migrations import Migration

from schedulers import __version__, db, resources
from schedulers.db import collation, functions
from schedulers.models import Process
from schedulers.process import clock
from schedulers.text import wording

# A lease that names no release belongs to this one.
FIRST_RELEASE = "0.1.0"


def refuse_beside_other_releases(apps: Apps, plan: Sequence[tuple[Migration, bool]], using: str, **_: object) -> None:
    """Receives `pre_migrate`, whose `apps` has the models as they are before the migration."""
    if using != DEFAULT_DB_ALIAS or not any(migration.app_label in resources.APPS for migration, _ in plan):
        return
    try:
        leases = apps.get_model("schedulers", "Process").objects
    except LookupError:
        return  # A new installation.
    now = clock.now()
    others = [lease for lease in leases.filter(expires_at__gte=now) if _release(lease) != __version__]
    if others:
        names = wording.some_of((f"{lease.role} {lease.name} ({_release(lease)})" for lease in others), most=50)
        left = wording.span((max(lease.expires_at for lease in others) - now).total_seconds())
        raise CommandError(
            f"Nothing was migrated: onbeat {__version__} changes its tables, and processes of another release still"
            f" use them: {names}. Stop them, let their jobs finish, and try again. If they were killed, their leases"
            f" run out in {left}."
        )


def make_names_exact(using: str = DEFAULT_DB_ALIAS, **_: object) -> None:
    """Receives `post_migrate`."""
    collation.make_exact(resources.own_models(), using)


def install_functions(using: str = DEFAULT_DB_ALIAS, **_: object) -> None:
    """Receives `post_migrate`. Another release's stored functions stay while a live process may be calling them."""
    if using == DEFAULT_DB_ALIAS and db.vendor() == "postgresql":
        functions.create_missing()
        if (others := functions.of_other_releases()) and not Process.objects.filter(expires_at__gte=clock.now()):
            db.query(f"DROP FUNCTION IF EXISTS {', '.join(others)}")


def _release(lease: object) -> str:
    return getattr(lease, "release", FIRST_RELEASE)
