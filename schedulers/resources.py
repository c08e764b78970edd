"""The table of definitions: workers, reports, calendars and the like. Its rows are in each app's `apps.py`.

A model with a row here has endpoints, admin pages, a place in the menu, roles, a picker and a section in files.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Generic, Literal, Protocol, TypeVar

from django.apps import apps
from django.db import models
from pydantic import JsonValue

from schedulers.models.audit import Actor

APPS = ("workers", "schedulers")

M = TypeVar("M", bound=models.Model)
Role = Literal["user", "viewer", "operator", "editor", "superuser"]


class Save(Protocol[M]):
    def __call__(self, definition: M, /, *, by: Actor) -> M: ...


@dataclass(frozen=True, kw_only=True)
class Resource(Generic[M]):
    model: type[M]
    #: The sentence above its list in the admin.
    about: str
    #: A request that creates one, for the OpenAPI schema.
    example: Mapping[str, JsonValue]
    #: The least roles that may read and write it.
    read: Role = "viewer"
    write: Role = "superuser"
    menu: Literal["Define", "Connect"] = "Define"
    #: Its path in the API, if that is not its plural.
    path: str = ""
    #: `apply` stores lower numbers first, so this must be higher than for the definitions that it refers to.
    order: int = 50

    #: The rules that the model cannot check by itself. Raises a ValidationError that names the field at fault.
    check: Callable[[M], None] | None = None
    #: Called in place of `definitions.save`, when saving takes more than storing the row.
    save: Save[M] | None = None

    # A foreign key follows a rename, and refuses a deletion, by itself. These are for every other kind of reference.
    #: What else refers to it, and so keeps it from being deleted.
    used_by: Callable[[M], Iterable[models.Model]] | None = None
    #: Given the row as it was and as it is now, in the transaction that renames it.
    on_rename: Callable[[M, M, Actor], None] | None = None
    #: Called in the transaction that deletes it, while it still has its id.
    on_delete: Callable[[M], None] | None = None
    #: The lookup from a scheduler to it, if an edit of it can make that scheduler valid or invalid.
    validates: str = ""

    # Classes are named by their dotted paths, so that a process imports only the interfaces that it serves.
    pages: str = "schedulers.admin.definitions.DefinitionPages"
    collection: str = "schedulers.api.definitions.Collection"
    section: str = "schedulers.definition_files.sections.Section"

    @property
    def key(self) -> str:
        return key_of(self.model)


def key_of(model: type[models.Model]) -> str:
    """The name of the model's section in a file, such as "data_sources"."""
    return str(model._meta.verbose_name_plural).replace(" ", "_")


def own_models() -> list[type[models.Model]]:
    return [model for model in apps.get_models() if model._meta.app_label in APPS]


@cache
def table() -> dict[type[models.Model], Resource]:
    """It asks the apps, since a host project's admin may load the pages before onbeat's `ready()` has run."""
    configs = [apps.get_app_config(label) for label in APPS if apps.is_installed(label)]
    return {row.model: row for config in configs for row in config.definitions()}  # type: ignore[attr-defined]
