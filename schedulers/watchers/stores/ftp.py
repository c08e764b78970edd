"""FTP, through ftplib. fsspec's client skips the lines of a listing that it cannot read, and cannot check TLS."""

import errno
import ftplib
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from schedulers.text.json_types import JsonObject
from schedulers.watchers.stores import ftp_listings, ftps
from schedulers.watchers.stores.base import BLOCK, TIMEOUT, Info, LocationError, Sink, Store

#: ftplib fails on any byte that is not in its encoding. This one has them all, and `Ftp` converts names itself.
WIRE = "latin-1"
UNKNOWN_COMMAND = ("500", "502")
# Some servers refuse to list a folder that is empty.
EMPTY = re.compile(r"[45]50 .*(no files|not found|no such file|empty)", re.I)


class Ftp(Store):
    def __init__(self, client: ftplib.FTP, encoding: str) -> None:
        super().__init__(client)
        self.encoding = encoding
        self.has_mlsd = self.has_mdtm = True

    def log_in(self, *login: str) -> None:
        self.client.login(*map(self._raw, login))

    def ls(self, path: str) -> Iterable[Info]:
        # Given a path, LIST takes it for a glob, and shows a missing folder as an empty one.
        self.client.cwd(self._raw(path))
        if self.has_mlsd:
            try:
                return ftp_listings.of_mlsd(self._listing("MLSD"))
            except ftplib.error_perm:
                self.has_mlsd = False
        return ftp_listings.of_list(self._listing("LIST"))

    def info(self, path: str) -> Info:
        with _refusal_as_os_error(path):
            size = self.client.size(self._raw(path))
        return {"name": path, "type": "file", "size": size, "mtime": self.exact_time(path)}

    def exact_time(self, path: str) -> float:
        if self.has_mdtm and not re.search("[\r\n]", path):
            try:
                return ftp_listings.seconds(self.client.sendcmd(f"MDTM {self._raw(path)}")[4:])
            except ftplib.error_perm as error:
                self.has_mdtm = not str(error).startswith(UNKNOWN_COMMAND)
        return 0

    def stream(self, path: str, size: int, sink: Sink) -> None:
        with _refusal_as_os_error(path):
            self.client.retrbinary(f"RETR {self._raw(path)}", sink, BLOCK)

    def _listing(self, command: str) -> str:
        answer = bytearray()
        try:
            reply = self.client.retrbinary(command, answer.extend)
        except (ftplib.error_perm, ftplib.error_temp) as error:
            if not EMPTY.match(reply := str(error)):
                raise
        # vsftpd reports this failure with a success code.
        if "failed to open directory" in reply:
            raise PermissionError(reply)
        return answer.decode(self.encoding, "surrogateescape")

    def _raw(self, text: str) -> str:
        return text.encode(self.encoding, "surrogateescape").decode(WIRE)


@contextmanager
def connect(location: str, options: JsonObject) -> Iterator[Store]:
    url, how = urlsplit(location), {"timeout": options.get("timeout", TIMEOUT), "encoding": WIRE}
    if not options.get("tls") and {"ca_file", "fingerprint"} & options.keys():
        raise LocationError('"ca_file" and "fingerprint" need "tls": true in the credentials.')
    with closing(ftps.Connection(options, **how) if options.get("tls") else ftplib.FTP(**how)) as client:
        client.connect(url.hostname or "", url.port or int(options.get("port", ftplib.FTP_PORT)))
        store = Ftp(client, options.get("encoding", "utf-8"))
        login = options.get("username") or url.username, options.get("password"), options.get("acct")
        store.log_in(*(str(part or "") for part in login))
        yield store


@contextmanager
def _refusal_as_os_error(path: str) -> Iterator[None]:
    """FTP has one code for a file that is missing and one that is forbidden. ftplib refuses a line break itself."""
    try:
        yield
    except (ftplib.error_perm, ValueError) as error:
        raise PermissionError(errno.EACCES, str(error), path) from None
