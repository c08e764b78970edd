"""Importing this registers the demo's controllers and handlers."""

import scheduler_project.demo.controllers  # noqa: F401
