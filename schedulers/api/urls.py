"""The routes of every module in this package."""

import pkgutil
from importlib import import_module

from schedulers import api

urlpatterns = [
    pattern
    for module in pkgutil.iter_modules(api.__path__, "schedulers.api.")
    if module.name != __name__
    for pattern in getattr(import_module(module.name), "urlpatterns", [])
]
