"""Importing this registers the demo's controllers and handlers."""

from scheduler_project.demo import controllers, pipeline  # noqa: F401
