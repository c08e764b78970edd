"""Environments beside the main one, with other versions of the libraries.

`python -m tests.support.environments` makes both, for running tests in them by hand.
"""

import shutil
import tomllib
from contextlib import suppress

import pytest
from packaging.requirements import Requirement

from tests.support import pythons
from tests.support.installs import run_uv
from tests.support.stack import ROOT

EXTRAS = ("postgres", "mysql", "s3", "gcs", "sftp")
# The `dev` extra would not do, since its tools need later versions of some of onbeat's own libraries.
TEST_TOOLS = ("aiosmtpd", "cronsim", "hypothesis", "pytest-django", "pytest-timeout", "pytest-xdist", "trustme")


def django6():
    return _make(".venv-django6", ">=3.12", ["dev"], ["django>=6,<6.1"])


def lowest():
    """On Python 3.11, since some of the minimums have no wheels for a later one."""
    return _make(".venv-lowest", "3.11", EXTRAS, [*map("==".join, minimums().items()), *TEST_TOOLS])


def requirements():
    """By name, with those of the extras that users install."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + [line for extra in EXTRAS for line in project["optional-dependencies"][extra]]
    return {requirement.name: requirement for requirement in map(Requirement, lines)}


def minimums():
    return {
        name: bound.version
        for name, requirement in requirements().items()
        for bound in requirement.specifier
        if bound.operator == ">="
    }


def _make(name, python_version, extras, pins):
    """The environment's interpreter, or None without that Python or a package index."""
    if python := pythons.find(python_version):
        folder = ROOT / name
        wanted, resolved = folder / "requirements.in", folder / "requirements.txt"
        with suppress(pytest.skip.Exception):
            run_uv("venv", "--allow-existing", "--python", python, folder)
            wanted.write_text("\n".join([f"-e {ROOT.as_uri()}[{','.join(extras)}]", *pins]))
            # uv keeps each version that is already in its output file, unless a requirement rules it out.
            shutil.copy(ROOT / "constraints.txt", resolved)
            run_uv("pip", "compile", "--python", folder, "--output-file", resolved, wanted)
            run_uv("pip", "sync", "--python", folder, resolved)
            return folder / "bin/python"
    return None


if __name__ == "__main__":
    print(django6(), lowest(), sep="\n")
