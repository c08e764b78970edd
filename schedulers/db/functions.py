"""PostgreSQL's stored functions, for the statements that run most often.

The server keeps a function's plans. Planning costs more than running does, and a prepared statement would not survive a
transaction pooler.
"""

import hashlib
from collections.abc import Callable, Mapping
from functools import cached_property

from schedulers.db.sql import query

NAMES = "^onbeat_[a-z_]+_[0-9a-f]{12}$"


class StoredFunction:
    def __init__(
        self,
        label: str,
        parameters: Mapping[str, str],
        returns: str,
        body: Callable[[], str],
        *,
        without: tuple[str, ...],
    ) -> None:
        """`parameters` has each one's type, and `body` gives PL/pgSQL.

        A plan is kept however much its table grows. So `without` names the planner's methods that could be chosen for
        a small table in place of an index, such as "seqscan".
        """
        self.label, self.parameters, self.returns, self.body, self.without = label, parameters, returns, body, without

    @cached_property
    def definition(self) -> str:
        parameters = ", ".join(f"{name} {kind}" for name, kind in self.parameters.items())
        settings = [
            "plan_cache_mode = force_generic_plan",
            "jit = off",
            *(f"enable_{way} = off" for way in self.without),
        ]
        return (
            f"({parameters}) RETURNS {self.returns} LANGUAGE plpgsql SET {' SET '.join(settings)} AS $${self.body()}$$"
        )

    @cached_property
    def name(self) -> str:
        """The name holds a hash of the definition, so one release never calls another's function."""
        return f"onbeat_{self.label}_{hashlib.sha256(self.definition.encode()).hexdigest()[:12]}"

    @cached_property
    def call(self) -> str:
        """A query with a placeholder for each parameter."""
        return f"SELECT {self.name}({', '.join(['%s'] * len(self.parameters))})"


registered: list[StoredFunction] = []


def register(*functions: StoredFunction) -> None:
    registered.extend(functions)


def create_missing() -> None:
    there = _installed()
    for function in registered:
        if function.name not in there:
            query(f"CREATE OR REPLACE FUNCTION {function.name}{function.definition}")


def of_other_releases() -> list[str]:
    """The signatures of the installed functions that this release does not define."""
    ours = {function.name for function in registered}
    return [signature for name, signature in _installed().items() if name not in ours]


def _installed() -> dict[str, str]:
    """Each one's signature, by name."""
    found = "SELECT proname, oid::regprocedure::text FROM pg_proc WHERE proname ~ %s AND pg_function_is_visible(oid)"
    return dict(query(found, [NAMES]))
