"""S3 and Google Cloud Storage.

When a folder is empty, the `ls` of s3fs and gcsfs looks outside it, which a policy for one prefix forbids, and then
raises the same error as for a missing bucket. So these call the step below `ls`, which lists one prefix.
"""

import json
from functools import lru_cache
from typing import Any

from schedulers.watchers.stores.base import TIMEOUT, Info, Store


class S3(Store):
    def ls(self, path: str) -> list[Info]:
        return _wait(self.client, self.client._lsdir, path)


class GoogleStorage(Store):
    def ls(self, path: str) -> list[Info]:
        objects, prefixes = _wait(self.client, self.client._do_list_objects, path)
        return [*objects, *(Info(name=prefix.removesuffix("/"), type="directory") for prefix in prefixes)]


def connect(protocol: str, options: dict[str, object]) -> Store:
    return (S3 if protocol == "s3" else GoogleStorage)(_client(protocol, json.dumps(options)))


# Making one of these clients costs far more than a listing, and it reconnects by itself.
@lru_cache(maxsize=100)
def _client(protocol: str, options: str) -> Any:
    import fsspec

    patience = {"connect_timeout": 5, "read_timeout": TIMEOUT, "retries": {"total_max_attempts": 2}}
    defaults = {"config_kwargs": patience} if protocol == "s3" else {"requests_timeout": TIMEOUT}
    return fsspec.filesystem(
        protocol, skip_instance_cache=True, use_listings_cache=False, **defaults | json.loads(options)
    )


def _wait(client: Any, method: Any, path: str) -> Any:
    from fsspec.asyn import sync

    return sync(client.loop, method, path)
