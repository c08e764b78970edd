"""FTP over TLS. ftplib by itself accepts any certificate, and does not reuse the session for data."""

import ftplib
import hashlib
import re
import socket
import ssl
from contextlib import closing, suppress
from typing import Any

from schedulers.text.json_types import JsonObject
from schedulers.watchers.stores.base import LocationError

#: The values of `tls` for a server that speaks TLS from the first byte. All but the first are fsspec's.
IMPLICIT = ("implicit", "tls", "sslv23", "tlsv1", "tlsv1_1", "tlsv1_2")


class Connection(ftplib.FTP_TLS):
    def __init__(self, options: JsonObject, **more: Any) -> None:
        if options["tls"] not in (True, *IMPLICIT):
            raise LocationError('"tls" in the credentials must be true, false or "implicit".')
        self.implicit = options["tls"] in IMPLICIT
        self.pinned = _digits(options["fingerprint"]) if "fingerprint" in options else None
        super().__init__(context=_context(options.get("ca_file"), self.pinned), **more)

    def connect(self, host: str = "", port: int = 0, *args: Any, **kwargs: Any) -> str:
        """Returns once the server is known to be the right one, so that no other sees the password."""
        self.host, self.port = host, port
        try:
            self._check(self._handshake())
        except ssl.SSLCertVerificationError as error:
            raise LocationError(
                f"The certificate of {host} is not trusted: {error.verify_message.rstrip('.')}. In the credentials,"
                f' name its authority as "ca_file", or give its "fingerprint".{self._shown_to_anyone()}'
            ) from None
        return self.welcome or ""

    def login(self, *args: Any, **kwargs: Any) -> str:
        reply = super().login(*args, **kwargs)
        self.prot_p()
        return reply

    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[socket.socket, int | None]:
        """Reusing the session proves to the server that the data goes to whoever logged in."""
        assert isinstance(self.sock, ssl.SSLSocket)
        plain, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        data = self.context.wrap_socket(plain, server_hostname=self.host, session=self.sock.session)
        self._check(data)
        return data, size

    def _handshake(self) -> ssl.SSLSocket:
        if self.implicit:
            plain = socket.create_connection((self.host, self.port), self.timeout)
            self.af, self.sock = plain.family, self.context.wrap_socket(plain, server_hostname=self.host)
            self.file = self.sock.makefile("r", encoding=self.encoding)
            self.welcome = self.getresp()
        else:
            super().connect(self.host, self.port)
            self.auth()
        assert isinstance(self.sock, ssl.SSLSocket)
        return self.sock

    def _check(self, peer: ssl.SSLSocket) -> None:
        if self.pinned and self.pinned != _digits(shown := _fingerprint(peer)):
            peer.close()
            raise LocationError(f'{self.host} shows the certificate {shown}, not the "fingerprint" in the credentials.')

    def _shown_to_anyone(self) -> str:
        """A failed handshake keeps no certificate, so this makes another, and never logs in."""
        self.close()
        self.context = _unverified()
        with suppress(*ftplib.all_errors), closing(self):
            return f" It shows {_fingerprint(self._handshake())}."
        return ""


def _context(ca_file: str | None, pinned: str | None) -> ssl.SSLContext:
    if pinned and not ca_file:
        return _unverified()
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise LocationError(f'The "ca_file" {ca_file} cannot be read as PEM: {error.strerror}.') from None


def _unverified() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _fingerprint(peer: ssl.SSLSocket) -> str:
    return "SHA256:" + hashlib.sha256(peer.getpeercert(binary_form=True) or b"").hexdigest()


def _digits(fingerprint: object) -> str:
    """It may be spelled as our errors show it, or as `openssl x509 -fingerprint -sha256` does."""
    digits = re.sub(r"^sha-?256( fingerprint)?[:=]|[:\s]", "", str(fingerprint).lower())
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise LocationError('"fingerprint" in the credentials must be the 64 hex digits of a SHA-256 digest.')
    return digits
