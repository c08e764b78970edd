"""Where the web role listens, and where people reach it."""

import socket
from argparse import ArgumentParser
from urllib.parse import SplitResult

from django.core.management import CommandError

from schedulers.text import urls


def base(url: str) -> SplitResult:
    """Parse ONBEAT_BASE_URL. A login in it is refused, since every link would repeat it."""
    parts = urls.split(url.rstrip("/") or "http://127.0.0.1:3001")
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise urls.BadURL("be a whole address with no login, such as https://onbeat.example.com")
    return parts


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=3001)
    parser.add_argument("--host", default="127.0.0.1", help="The default is reachable from this machine only.")


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0].lower()
        raise CommandError(f"Cannot listen on port {port} of {host}: {cause}; choose another with --port.") from None


def url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
