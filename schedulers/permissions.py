"""Who may do what. The API and the admin both ask here.

A role is a Django group that holds ordinary Django permissions, so a host project may also grant those directly.
Whatever decides which code runs, or where data is read from or sent to, is for superusers whatever is granted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from django.apps import AppConfig
from django.apps import apps as all_apps
from django.apps.registry import Apps
from django.contrib.auth import get_permission_codename, get_user_model
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import AnonymousUser, Group, Permission
from django.core.exceptions import PermissionDenied
from django.db import DEFAULT_DB_ALIAS, models, router

from schedulers import resources
from schedulers.models import ApiToken, AuditEntry, Scheduler
from schedulers.resources import APPS, Role

#: Each has the rights of those before it.
ROLES = ("viewer", "operator", "editor")

# The least roles for the models that are not in the table of definitions. Otherwise viewers read, and superusers write.
READERS: dict[type[models.Model], Role] = {AuditEntry: "editor", ApiToken: "superuser"}
WRITERS: dict[type[models.Model], Role] = {Scheduler: "editor"}

User = AbstractBaseUser | AnonymousUser
Action = Literal["view", "add", "change", "delete"]


@dataclass(frozen=True)
class Right:
    #: The least role that has it. "user" is anybody who is logged in.
    role: Role
    permission: str = ""

    @property
    def holder(self) -> str:
        return {"user": "a login", "superuser": "a superuser"}.get(self.role, f"the {self.role} role")

    def held_by(self, user: User) -> bool:
        if not (user and user.is_authenticated and user.is_active):
            return False
        if self.permission:
            return bool(user.has_perm(self.permission))  # type: ignore[attr-defined]
        return self.role == "user" or is_superuser(user)

    def holders(self) -> Sequence[AbstractBaseUser]:
        """The active users who have this right, as superusers or through a permission. Not for the role "user"."""
        users = get_user_model()._default_manager
        # A host project's user model may have no such column.
        if not any(field.name == "is_superuser" for field in users.model._meta.concrete_fields):
            return []
        if not self.permission:
            return [user for user in users.filter(is_superuser=True) if user.is_active]
        # Nor need it have the column `is_active`, which Django would filter by.
        found = ModelBackend().with_perm(self.permission, is_active=None)  # type: ignore[arg-type]
        return [user for user in found if user.is_active]

    def require(self, user: User, purpose: str = "This") -> None:
        if not self.held_by(user):
            raise PermissionDenied(f"{purpose} needs {self.holder}.")


USER = Right("user")
VIEW = Right("viewer", "schedulers.view_scheduler")
#: Run, pause, resume, cancel, retry and dismiss.
OPERATE = Right("operator", "schedulers.operate_scheduler")
EDIT = Right("editor", "schedulers.change_scheduler")
SUPERUSER = Right("superuser")


def is_superuser(user: User) -> bool:
    return bool(getattr(user, "is_superuser", False))


def to(action: Action, model: type[models.Model]) -> Right:
    """The right to do this to the model's rows."""
    options = model._meta
    if resource := resources.table().get(model):
        role = resource.read if action == "view" else resource.write
    else:
        role = READERS.get(model, "viewer") if action == "view" else WRITERS.get(model, "superuser")
    if role == "superuser":
        return SUPERUSER
    if action not in options.default_permissions:
        # Such a model is a part of a scheduler or of its history.
        return VIEW if action == "view" else EDIT
    return Right(role, f"{options.app_label}.{get_permission_codename(action, options)}")


def check_run(user: User, params: object = None) -> None:
    """For a run or a retry. Params can change what a job does and who gets its output, so giving them is editing."""
    OPERATE.require(user)
    if params:
        EDIT.require(user, "Giving other params")


def check_scheduler(user: User, values: Mapping[str, object], existing: Scheduler | None = None) -> None:
    """For creating a scheduler with these values, or changing `existing` to them."""
    if existing and values.keys() <= {"status", "paused_until"} and OPERATE.held_by(user):
        return
    to("change" if existing else "add", Scheduler).require(user, "Editing a scheduler")
    unchanged = existing.created_by_id if existing else None
    if str(values.get("user_id_created", unchanged)) not in (str(user.pk), str(unchanged)):
        SUPERUSER.require(user, "Setting user_id_created to someone else")


def group(role: str, using: str = DEFAULT_DB_ALIAS) -> Group:
    """The role's group, which is made if it is missing."""
    groups = Group.objects.using(using)
    prefixed = f"onbeat {role}"
    if not in_host_project() and not groups.filter(name=prefixed).exists():
        plain, made = groups.get_or_create(name=role)
        if made or plain.permissions.filter(content_type__app_label__in=APPS).exists():
            return plain
    return groups.get_or_create(name=prefixed)[0]


def in_host_project() -> bool:
    """In a host project the roles' groups have a prefix, since the project may make an "editor" group of its own."""
    return not all_apps.is_installed("scheduler_project")


def create_roles(app_config: AppConfig, using: str = DEFAULT_DB_ALIAS, apps: Apps = all_apps, **signal: Any) -> None:
    """After a migration, give each role its permissions. Any that people have added stay."""
    if app_config.label not in APPS or not router.allow_migrate_model(using, Group):
        return
    try:
        apps.get_model("auth", "Group")
    except LookupError:
        # Only some apps were migrated.
        return
    # Django's own receiver may come after this one.
    create_permissions(app_config, using=using, apps=apps, **signal)
    actions: tuple[Action, ...] = ("view", "add", "change", "delete")
    rights = {OPERATE} | {to(action, model) for model in app_config.get_models() for action in actions}
    stored = Permission.objects.using(using).filter(content_type__app_label=app_config.label)
    keys = {f"{app_config.label}.{codename}": pk for codename, pk in stored.values_list("codename", "pk")}
    for rank, role in enumerate(ROLES, start=1):
        granted = {keys[r.permission] for r in rights if r.role in ROLES[:rank] and r.permission in keys}
        if granted:
            group(role, using).permissions.add(*granted)
