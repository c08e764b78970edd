import ast
import sys
from functools import cache
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.support import environments
from tests.support.stack import ROOT

PACKAGES = {"scheduler_project", "schedulers", "workers"}
# Imported only in a project that has set them up itself.
INTEGRATIONS = {"opentelemetry", "sentry_sdk"}
# tests/test_private_hooks.py does not import these, since their hooks are tested through a server.
HOOKED_DRIVERS = {"pymysql", "paramiko", "s3fs", "gcsfs"}

providers = cache(packages_distributions)


@cache
def imported(*paths):
    """The dotted names that these files import, or else the product's."""
    found = set()
    for path in paths or (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found.update(f"{node.module}.{alias.name}" for alias in node.names)
    return found


def libraries(names):
    modules = {name.partition(".")[0] for name in names} - sys.stdlib_module_names - PACKAGES - INTEGRATIONS
    return {canonicalize_name(name) for module in modules for name in providers().get(module, [module])}


def test_every_library_that_is_imported_is_declared_with_a_minimum():
    needed = libraries(imported())
    assert needed >= {"django", "kombu", "amqp", "asgiref", "referencing"}
    assert needed - environments.minimums().keys() == set()


def test_the_mysql_extra_can_log_in_to_mysql_8():
    assert environments.requirements()["pymysql"].extras == {"rsa"}


def test_each_library_whose_private_hook_is_used_is_capped_at_its_next_major_version():
    hooked = libraries(imported(ROOT / "tests/test_private_hooks.py")) - {"pytest", "tests"} | HOOKED_DRIVERS
    newest = {}
    for pin in map(Requirement, (ROOT / "constraints.txt").read_text().splitlines()):
        newest[pin.name] = max(newest.get(pin.name, 0), *(Version(bound.version).major for bound in pin.specifier))
    # These two are numbered by the year, so they may have the next year's releases too.
    newest |= {name: newest[name] + 1 for name in ("s3fs", "gcsfs")}
    declared = environments.requirements()
    caps = {name: [bound.version for bound in declared[name].specifier if bound.operator == "<"] for name in hooked}
    assert "celery" in caps and caps == {name: [str(newest[name] + 1)] for name in hooked}


def test_no_private_part_of_pydantic_is_imported():
    assert [name for name in imported() if name.startswith("pydantic") and "._" in name] == []
