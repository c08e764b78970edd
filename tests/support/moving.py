"""Fixtures for the commands that read files."""

import io
import json

import pytest
from django.core.management import call_command


@pytest.fixture
def onbeat(sim):
    """Run a command, and return what it prints."""

    def run(*args):
        call_command(*map(str, args), stdout=(out := io.StringIO()), stderr=io.StringIO())
        return out.getvalue()

    return run


@pytest.fixture
def write(tmp_path):
    """Write text, bytes or a JSON value below a scratch folder."""

    def create(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return create
