from importlib import import_module

from django.apps import AppConfig
from django.core.exceptions import ImproperlyConfigured

from schedulers.conf import MODULES


class WorkersConfig(AppConfig):
    name = "workers"
    verbose_name = "onbeat workers"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from schedulers import kinds
        from workers.kinds import KINDS

        kinds.registered.update(KINDS)
        import_module("workers.tasks")
        for module in MODULES():
            try:
                import_module(module)
            except ImportError as error:
                raise ImproperlyConfigured(
                    f"ONBEAT_MODULES names {module}, which cannot be imported: {error}"
                ) from error
