"""A database's URL, for onbeat's own database and for a report's."""

import inspect
import re
import ssl
from importlib.util import find_spec
from typing import Any, TypedDict
from urllib.parse import quote

from environ import Env

from schedulers.text import urls

VENDORS = {"sqlite": "sqlite", "postgres": "postgresql", "postgresql": "postgresql", "mysql": "mysql"}
SSL_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")


class Address(TypedDict, total=False):
    """A URL's parts, under the names that Django's DATABASES has for them."""

    ENGINE: str
    NAME: str
    USER: str
    PASSWORD: str
    HOST: str
    #: Text if it is empty, or lists the ports of several hosts.
    PORT: int | str
    #: The driver's own.
    OPTIONS: dict[str, Any]


def vendor(url: str) -> str:
    return VENDORS.get(url.partition("://")[0], "")


def read(url: str) -> Address:
    """Raises `BadURL`."""
    if not vendor(url):
        raise urls.BadURL("start with postgres://, mysql:// or sqlite://")
    if vendor(url) != "sqlite":
        # django-environ accepts #, [ and ] in a password unescaped.
        urls.split(re.sub(r"[#\[\]](?=[^/?]*@)", lambda found: quote(found[0]), url))
    try:
        parts: Address = Env.db_url_config(url)
    except ValueError:
        raise urls.BadURL(urls.UNREADABLE) from None
    if vendor(url) == "mysql":
        parts["OPTIONS"] = _mysql_options(parts.get("OPTIONS", {}))
        # PyMySQL sends a password as Latin-1, and the server has it as UTF-8.
        parts["PASSWORD"] = parts["PASSWORD"].encode(errors="surrogateescape").decode("latin-1")
    return parts


def _mysql_options(given: dict[str, Any]) -> dict[str, Any]:
    """PyMySQL's arguments, from its own names for them or those of MySQL's clients."""
    options = {name.lower().replace("-", "_").replace("sslmode", "ssl_mode"): value for name, value in given.items()}
    if "ssl_mode" in options or ("ssl_ca" in options and not any(name.startswith("ssl_verify") for name in options)):
        options |= _take_tls(options)
    elif "ssl" in options:
        raise urls.BadURL("ask for TLS with ssl-mode, not ssl")
    if find_spec("pymysql"):
        from pymysql.connections import Connection

        # `isolation_level` is Django's option, not the driver's.
        if unknown := options.keys() - {*inspect.signature(Connection).parameters, "isolation_level"}:
            raise urls.BadURL(f"not have the option {min(unknown)}, which the MySQL driver lacks")
    return options


def _take_tls(options: dict[str, Any]) -> dict[str, Any]:
    """Removes `ssl_mode` and the files that go with it. As in MySQL's clients, a named authority is checked."""
    mode = str(options.pop("ssl_mode", "VERIFY_CA")).upper()
    files = {name: options.pop(f"ssl_{name}") for name in ("ca", "capath", "cert", "key") if f"ssl_{name}" in options}
    has_authority = "ca" in files or "capath" in files
    if mode not in SSL_MODES:
        raise urls.BadURL(f"have one of these as its ssl-mode: {', '.join(SSL_MODES)}")
    if mode == "DISABLED":
        return {"ssl_disabled": True}
    if mode == "PREFERRED" and not files:
        return {}
    verifies = has_authority or mode.startswith("VERIFY")
    if verifies and not has_authority:
        # Unless it is given an authority, PyMySQL does not check the host's name.
        system = ssl.get_default_verify_paths()
        files |= {"ca": system.cafile, "capath": system.capath or system.openssl_capath}
    return {"ssl": {**files, "verify_mode": verifies, "check_hostname": mode == "VERIFY_IDENTITY"}}
