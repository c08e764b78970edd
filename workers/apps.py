from importlib import import_module
from typing import Any

from django.apps import AppConfig, apps
from django.core.exceptions import ImproperlyConfigured

from schedulers.conf import MODULES
from schedulers.loops import Loop


class WorkersConfig(AppConfig):
    name = "workers"
    verbose_name = "onbeat workers"
    default_auto_field = "django.db.models.BigAutoField"

    def onbeat_leader_chores(self) -> list[Loop]:
        from workers.alerts import chores
        from workers.delivery.expiry import Expiry

        return [*chores.of_the_leader(), Expiry()]

    def onbeat_file_sections(self) -> list[Any]:
        from workers import files

        return files.sections()

    def ready(self) -> None:
        # Too soon for a system check: beat's own module cannot be imported without it.
        if not apps.is_installed("django_celery_beat"):
            raise ImproperlyConfigured(
                'onbeat builds on django-celery-beat: add "django_celery_beat" to INSTALLED_APPS.'
            )

        from schedulers import kinds
        from workers.kinds import KINDS

        kinds.registered.update(KINDS)
        import_module("workers.tasks")
        import_module("workers.alerts.wiring")
        for module in MODULES():
            try:
                import_module(module)
            except ImportError as error:
                raise ImproperlyConfigured(
                    f"ONBEAT_MODULES names {module}, which cannot be imported: {error}"
                ) from error
