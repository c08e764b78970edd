import pytest

from schedulers.models import Watcher
from schedulers.operations import watchers


@pytest.fixture
def watch(sim, make, tmp_path):
    """Create a watcher, of `tmp_path` unless told otherwise, and a scheduler that it triggers."""

    def create(**fields):
        defaults = {"name": f"inbox {Watcher.objects.count()}", "location": str(tmp_path), "interval": 10}
        watcher = watchers.save(Watcher(**defaults | fields))
        return watcher, make(triggers=[{"type": "watcher", "watcher_id": watcher.pk}])

    return create
