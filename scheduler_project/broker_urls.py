"""CELERY_BROKER_URL and CELERY_RESULT_BACKEND as Celery's settings: TLS that verifies, and Redis Sentinel.

Celery takes neither from a URL, so those options are moved from the URL into its settings.
"""

import hashlib
import re
import ssl
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlencode

from schedulers.conf import SWITCH
from schedulers.text import urls

SENTINEL_OPTIONS = ("master_name", "sentinel_username", "sentinel_password")
FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
CHECKS = {"required": ssl.CERT_REQUIRED, "optional": ssl.CERT_OPTIONAL, "none": ssl.CERT_NONE}


@dataclass(frozen=True)
class Server:
    url: str
    tls: dict[str, object] | None = None
    transport_options: dict[str, object] = field(default_factory=dict)


def read(url: str) -> Server:
    """A URL may list several addresses, with `;` between them. An option of any of them counts for all."""
    addresses = url.strip().rstrip(";").split(";")
    if any("@" in address and "://" not in address for address in addresses):
        raise urls.BadURL(urls.UNREADABLE)
    servers = [urls.split(address) for address in addresses]
    scheme = servers[0].scheme
    options = {name: value for server in servers for name, value in parse_qsl(server.query)}
    tls = {name: options.pop(name) for name in list(options) if name.startswith("ssl_")}
    if tls and scheme in ("redis", "amqp"):
        raise urls.BadURL(f"start with {scheme}s:// to use {min(tls)}")
    if scheme not in ("rediss", "amqps", "sentinel"):
        return Server(url)
    # Left in the URL, it would replace the TLS settings.
    wants_tls = SWITCH.get(options.pop("ssl", "").lower()) or bool(tls)
    sentinel = {name: options.pop(name) for name in SENTINEL_OPTIONS if name in options and scheme == "sentinel"}
    if scheme == "sentinel":
        servers = [_like(servers[0], server) for server in servers]
    bare = ";".join(server._replace(query=urlencode(options)).geturl() for server in servers)
    if scheme == "sentinel":
        checked = _redis_tls(tls) if wants_tls else None
        return Server(bare, checked, _sentinel(sentinel, checked))
    return Server(bare, _redis_tls(tls) if scheme == "rediss" else _amqp_tls(tls))


def _like(first: SplitResult, other: SplitResult) -> SplitResult:
    """`first`, with the host of `other`.

    kombu takes the master's login and database from the address that it tried last, so every address must have them.
    """
    login, at, _ = first.netloc.rpartition("@")
    return first._replace(netloc=login + at + other.netloc.rpartition("@")[2])


def _sentinel(options: dict[str, str], tls: dict[str, object] | None) -> dict[str, object]:
    from redis.backoff import NoBackoff
    from redis.credentials import UsernamePasswordCredentialProvider
    from redis.retry import Retry

    if "master_name" not in options:
        raise urls.BadURL("name the master that the sentinels watch, as in sentinel://host:26379?master_name=mymaster")
    # Not as plain arguments, which some releases of redis-py repeat in their errors.
    password = options.get("sentinel_password")
    provider = UsernamePasswordCredentialProvider(options.get("sentinel_username"), password) if password else None
    # A sentinel that does not answer is passed over for the next, not asked again.
    patience = {"socket_timeout": 2, "socket_connect_timeout": 2, "retry": Retry(NoBackoff(), 0)}
    secured = {"ssl": True, **tls} if tls else {}
    reaching = {"credential_provider": provider, **patience, **secured}
    return {"master_name": options["master_name"], "sentinel_kwargs": reaching}


def _redis_tls(given: dict[str, str]) -> dict[str, object]:
    """redis-py's arguments. The certificate and the host's name are checked, unless the URL says otherwise."""
    options: dict[str, Any] = dict(given)
    for name in FILES:
        if name in options:
            urls.need_file(name, options[name])
    pinned = options.pop("ssl_fingerprint", None)
    # A pinned fingerprint replaces the check against a certificate authority.
    default = "none" if pinned and "ssl_ca_certs" not in options else "required"
    check = CHECKS.get(options.get("ssl_cert_reqs", default).lower().removeprefix("cert_"))
    check_name = SWITCH.get(options.get("ssl_check_hostname", "true").lower())
    if check is None or check_name is None:
        raise urls.BadURL("have required or none as its ssl_cert_reqs, and true or false as its ssl_check_hostname")
    if pinned:
        fingerprints = frozenset(pinned.replace(":", "").lower().split(","))
        if not all(re.fullmatch("[0-9a-f]{64}", fingerprint) for fingerprint in fingerprints):
            raise urls.BadURL("have a certificate's SHA-256, in hexadecimal, as its ssl_fingerprint")
        options["redis_connect_func"] = partial(_greet_if_pinned, fingerprints)
    return options | {"ssl_cert_reqs": check, "ssl_check_hostname": check_name and check != ssl.CERT_NONE}


def _greet_if_pinned(fingerprints: frozenset[str], connection: Any) -> None:
    """redis-py calls this after the handshake, and before it sends the password."""
    import redis

    found = hashlib.sha256(connection._sock.getpeercert(binary_form=True)).hexdigest()
    if found not in fingerprints:
        raise redis.ConnectionError(f"The server's certificate has the fingerprint {found}, not ssl_fingerprint.")
    connection.on_connect()


def _amqp_tls(given: dict[str, str]) -> dict[str, object]:
    """The same options under py-amqp's names."""
    if unknown := given.keys() - {*FILES, "ssl_cert_reqs", "ssl_check_hostname"}:
        raise urls.BadURL(f"not have the option {min(unknown)}, which amqps:// lacks")
    options = {name.removeprefix("ssl_"): value for name, value in _redis_tls(given).items()}
    # None stands for the host that is connected to.
    return {**options, "server_hostname": None} if options.pop("check_hostname") else options
