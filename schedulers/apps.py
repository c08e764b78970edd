from importlib import import_module

from django.apps import AppConfig
from django.db.models.signals import post_migrate


class SchedulersConfig(AppConfig):
    name = "schedulers"
    verbose_name = "onbeat"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from schedulers import access
        from schedulers.lifecycle import statements

        for registering in ("schedulers.checks", "schedulers.host_checks", "schedulers.rabbitmq.notices"):
            import_module(registering)
        post_migrate.connect(statements.install, sender=self)
        post_migrate.connect(access.create_roles)
        import_module("schedulers.triggers.followers")
