"""What the harness tells a peer's script. These scripts run in an environment of their own."""

import os
import sys
from collections.abc import Callable
from datetime import UTC, datetime

DATABASE = os.environ["DATABASE_URL"].replace("postgres://", "postgresql://")


def number(name: str) -> int:
    return int(os.environ[f"BENCH_{name.upper()}"])


def due() -> datetime:
    return datetime.fromtimestamp(number("due"), UTC)


def play(*roles: Callable[[], object]) -> None:
    """Run the role that the command line names."""
    {role.__name__: role for role in roles}[sys.argv[1]]()
