"""What to tell somebody whose installation lacks one of the extras in pyproject.toml."""

import shlex
import sys


def command(extra: str) -> str:
    """Names this Python, because any other `pip` on the path would look for onbeat on PyPI, where it is not."""
    return shlex.join([sys.executable, "-m", "pip", "install", f"onbeat[{extra}]"])


def needed(extra: str, by: object) -> str:
    return f"{by} needs the {extra} extra; install it with: {command(extra)}"
