import pytest

from tests.support.admin import Visitor, furnish


@pytest.fixture
def admin(sim):
    return Visitor()


@pytest.fixture
def made(sim):
    return furnish(sim)
