"""The type of JSON that users define: params, payloads, schemas and the like. It imports nothing heavy."""

from typing import Any

#: Its values are `Any`, so that a handler can use `job.params["day"]` without a cast.
#: JSON of which not even the outer shape is known is `pydantic.JsonValue`.
JsonObject = dict[str, Any]
