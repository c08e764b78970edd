from importlib import import_module

from django.apps import AppConfig


class ProjectConfig(AppConfig):
    name = "scheduler_project"

    def ready(self) -> None:
        import_module("scheduler_project.celery")
