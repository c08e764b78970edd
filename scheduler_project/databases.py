"""DATABASE_URL as Django's settings."""

import socket
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.backends.signals import connection_created

from schedulers.errors import missing_extra
from schedulers.text import database_urls, urls

OPTIONS: dict[str, dict[str, object]] = {
    "sqlite3": {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA journal_mode=WAL"},
    # A server that vanishes is noticed within about ten seconds.
    "postgresql": {"connect_timeout": 5, "keepalives_idle": 4, "keepalives_interval": 2, "tcp_user_timeout": 10_000},
    "mysql": {"connect_timeout": 5, "charset": "utf8mb4"},
}
KEEPALIVE = {"TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 10_000}
DRIVERS = {"postgresql": ("psycopg", "postgres"), "mysql": ("pymysql", "mysql")}


def configure(url: str, home: Path) -> dict[str, object]:
    if not url:
        config: database_urls.Address = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(home / "onbeat.sqlite3")}
    else:
        config = database_urls.read(url)
    engine = config["ENGINE"].rpartition(".")[2]
    if engine in DRIVERS and not find_spec(DRIVERS[engine][0]):
        raise ImproperlyConfigured(missing_extra(DRIVERS[engine][1], by="DATABASE_URL"))
    if engine == "mysql":
        import pymysql

        _check_mysql(config)
        pymysql.install_as_MySQLdb()
        connection_created.connect(_notice_a_vanished_server)
    return {
        **config,
        "OPTIONS": OPTIONS[engine] | dict(config.get("OPTIONS", {})),
        "CONN_MAX_AGE": None,
        "CONN_HEALTH_CHECKS": True,
        # Server-side cursors do not survive a transaction pooler.
        "DISABLE_SERVER_SIDE_CURSORS": True,
    }


def _check_mysql(config: database_urls.Address) -> None:
    """The driver's own errors for these name neither the setting nor the file."""
    if not config.get("NAME"):
        raise urls.BadURL("end with the database's name")
    options = config["OPTIONS"]
    for name in ("ca", "cert", "key"):
        if file := options.get("ssl", {}).get(name) or options.get(f"ssl_{name}"):
            urls.need_file(f"ssl-{name}", str(file))


def _notice_a_vanished_server(connection: Any, **_: object) -> None:
    """Shorten the TCP keepalive times.

    PyMySQL has no option for them, and would wait two hours. A read timeout would also end a slow, healthy query.
    """
    channel = connection.connection._sock if connection.vendor == "mysql" else None
    if channel and channel.family != socket.AF_UNIX:
        for name, value in KEEPALIVE.items():
            if hasattr(socket, name):
                channel.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
