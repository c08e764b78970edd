import pytest

from tests.support.api import client_for


@pytest.fixture
def api(sim):
    """A superuser's client."""
    return client_for("superuser")
