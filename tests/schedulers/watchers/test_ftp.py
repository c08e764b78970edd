import ftplib
import hashlib
import os
import ssl
import time
from datetime import date
from unittest import mock

import pytest

from schedulers.models import Watcher
from schedulers.watchers import folders, versions
from schedulers.watchers.stores import ftp, ftp_listings
from schedulers.watchers.stores.base import LocationError
from tests.support.locations import listed
from tests.support.triggers import feed, files

DAY = 86400


def test_a_file_fires_once_however_list_shows_its_time(sim, watch, serve, tmp_path):
    """vsftpd shows a year in place of the time of day once a file is 182 days old."""
    where, upload = serve("vsftpd")
    watcher, scheduler = watch(**where, settle=0)
    upload({"a.csv": b"x"})
    os.utime(tmp_path / "in/a.csv", (old := int(time.time()) - 200 * DAY, old))
    sim.run()
    version = watcher.files.get().version
    assert version == time.strftime(f"1:%b %d %Y:{old}.0", time.gmtime(old))
    # As it was stored while it was young, and then with the server in another zone.
    for shown in (old, old - DAY):
        watcher.files.update(version=time.strftime(f"1:%b %d %H:%M:{old}.0", time.gmtime(shown)))
        Watcher.objects.update(quiet_listing="")
        sim.advance(10)
        assert (files(scheduler), watcher.files.get().version) == ([["a.csv"]], version)

    upload({"b.csv": b"x"})
    with mock.patch.object(ftp.Ftp, "exact_time", autospec=True, side_effect=ftp.Ftp.exact_time) as asked:
        sim.advance(10)
    assert [call.args[1] for call in asked.call_args_list] == [f"{tmp_path}/in/b.csv"]
    upload({"a.csv": b"y"})
    sim.advance(10)
    assert files(scheduler) == [["a.csv"], ["b.csv"], ["a.csv"]]


def test_a_file_that_is_replaced_within_the_minute_that_list_shows_fires_again(sim, watch, serve, tmp_path):
    where, upload = serve("vsftpd")
    _, scheduler = watch(**where, settle=0)
    for content in (b"x", b"y"):
        upload({"a.csv": content})
        os.utime(tmp_path / "in/a.csv", (sim.now.timestamp(),) * 2)
        sim.advance(25)
    assert files(scheduler) == [["a.csv"], ["a.csv"]]

    sim.advance(2 * versions.FRESH_SECONDS)
    with mock.patch.object(ftp.Ftp, "exact_time") as asked:
        Watcher.objects.update(quiet_listing="")
        sim.advance(20)
    assert not asked.called


@pytest.mark.parametrize(
    ("stored", "seen", "same"),
    [
        ("1:Jul 08 12:34:", "1:Jul 08 2029:", True),
        ("1:Jul 08 12:34:", "1:Jul 08 2029:5.0", True),
        ("1:8 juil. 12:34:?", "1:8 juil. 2029:", True),
        ("1:Jan 07 2030:", "1:Jan 07 07:58:", True),
        ("1:Dec 31 2029:", "1:Dec 31 23:59:", True),
        ("1:Jul 08 12:34:5.0", "1:5.0:", True),
        ("1:Jan 01 2029:", "1:Jan 01 03:00:", False),
        ("1:Jul 08 12:34:", "2:Jul 08 2029:", False),
        ("1:Jul 08 12:34:", "1:Jul 09 2029:", False),
        ("1:Jul 08 12:34:", "1:Jul 08 12:35:", False),
        ("1:Jul 08 2028:", "1:Jul 08 2029:", False),
        ("1:Jul 08 12:34:5.0", "1:Jul 08 12:34:6.0", False),
        ("1:01-05-30 12:34PM:", "1:01-05-30 12:35PM:", False),
    ],
)
def test_versions_compare_by_as_much_of_the_time_as_both_have(stored, seen, same):
    assert versions.same(stored, seen, date(2030, 1, 7)) == same


def test_a_server_that_was_down_at_saving_still_tells_new_files_from_old(sim, watch, serve, tmp_path):
    where, upload = serve("vsftpd")
    _, scheduler = watch(**where | {"location": where["location"] + "/later"}, settle=0)
    upload({"later/old.csv": b"x", "later/new.csv": b"x"})
    os.utime(tmp_path / "in/later/new.csv", (sim.now.timestamp() + 1,) * 2)
    os.utime(tmp_path / "in/later/old.csv", (sim.now.timestamp() - 1,) * 2)
    sim.run()
    assert files(scheduler) == [["new.csv"]]


def test_a_feed_that_cannot_be_read_holds_up_no_other(sim, watch, serve, tmp_path):
    where, upload = serve("vsftpd")
    watcher, scheduler = watch(**where, kind="adobe_feed")
    upload(feed("a_2030-01-06") | feed("b_2030-01-06"))
    (tmp_path / "in/01-a_2030-01-06.tsv.gz").chmod(0o600)
    sim.run()
    assert files(scheduler) == [["b_2030-01-06.txt"]]
    assert watcher.files.get(state="waiting").reason == "01-a_2030-01-06.tsv.gz cannot be read."


def test_odd_names_links_and_closed_folders_on_vsftpd(serve, tmp_path):
    where, upload = serve("vsftpd")
    odd = os.fsdecode(b"-l {a,b}* \xe9/caf\xe9 -> x")
    upload({odd: b"odd", "line\nbreak": b"", "target": b"12345678"})
    for name, target in {"link": "target", "dangling": "nothing", "loop": "."}.items():
        (tmp_path / "in" / name).symlink_to(target)
    assert {name: entry.size for name, entry in listed(where).items()} == {
        odd: 3,
        "line\nbreak": 0,
        "target": 8,
        "link": 8,
    }
    with folders.opened(Watcher(**where)) as folder:
        assert folder.read(odd, 3) == b"odd"
    (tmp_path / "in").chmod(0o711)
    with pytest.raises(LocationError, match="failed to open directory"):
        listed(where)


def test_names_are_read_in_the_encoding_that_the_credentials_give(serve):
    where, upload = serve("vsftpd", encoding="latin-1")
    upload({os.fsdecode(b"\xe9t\xe9/caf\xe9"): b""})
    assert list(listed(where)) == ["été/café"]


@pytest.mark.parametrize(
    ("line", "kind", "stamp"),
    [
        ("-rw-r--r--    1 0        0            2030 Jan 05 12:34 12 a  b.csv", "file", "Jan 05 12:34"),
        ("-rw-r--r--+   1 etl      2030 Jan  5  2029 12 a  b.csv", "file", "Jan 5 2029"),
        ("-rwxrwxrwx   1 owner Domain Users 2030 Jan  5  9:34 12 a  b.csv", "file", "Jan 5 9:34"),
        ("-rw-r--r-- 1 etl etl 2030  5 janv. 12:34 12 a  b.csv", "file", "5 janv. 12:34"),
        ("-rw-r--r-- 1 etl etl 2030  1月  5 12:34 12 a  b.csv", "file", "1月 5 12:34"),
        ("-rw-r--r-- 1 etl etl 2030 2030-01-05 12:34 12 a  b.csv", "file", "2030-01-05 12:34"),
        ("lrwxrwxrwx 1 0 0 2030 Jan 05 12:34 12 a  b.csv -> elsewhere", "link", "Jan 05 12:34"),
        ("01-05-30  12:34PM                 2030 12 a  b.csv", "file", "01-05-30 12:34PM"),
        ("01-05-2030  13:34                2,030 12 a  b.csv", "file", "01-05-2030 13:34"),
    ],
)
def test_each_style_of_list_is_read(line, kind, stamp):
    expected = {"name": "12 a  b.csv", "type": kind, "size": 2030, "stamp": stamp}
    assert list(ftp_listings.of_list(f"total 8\r\n{line}\r\n")) == list(ftp_listings.of_list(f"{line}\n")) == [expected]


def test_mlsd_is_read_in_any_case():
    answer = "Type=cdir; /in\r\nType=File;Size=3;Modify=19700101000005.123; A b\r\ntype=OS.unix=slink:/x; c\r\n"
    found = [tuple(info.values()) for info in ftp_listings.of_mlsd(answer)]
    assert found == [("/in", "other", 0, 0), ("A b", "file", 3, 5), ("c", "link", 0, 0)]


@pytest.mark.parametrize("read", [ftp_listings.of_list, ftp_listings.of_mlsd])
def test_a_listing_in_another_style_is_an_error_and_never_empty(read):
    with pytest.raises(LocationError, match=r"cannot read: 'A\.CSV;1"):
        list(read("A.CSV;1  2/16  5-JAN-2030 12:34:56  [ETL]  (RWED,RWED,RE,)\r\n"))


def fingerprint(folder):
    pem = (folder / "server.pem").read_text()
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem[pem.index(ssl.PEM_HEADER) :])).digest()


@pytest.mark.parametrize(("tls", "server"), [(True, {}), ("implicit", {"implicit_ssl": "YES"})])
def test_an_unknown_certificate_is_refused_until_it_is_named(serve, settings, tmp_path, monkeypatch, tls, server):
    where, upload = serve("ftps", server, tls=tls, ca_file=None)
    upload({"a": b"", "sub/b": b""})
    digest = fingerprint(tmp_path)
    with mock.patch.object(ftplib.FTP, "login") as login:
        with pytest.raises(LocationError, match=f"is not trusted: .* It shows SHA256:{digest.hex()}"):
            listed(where)
        settings.ONBEAT_CREDENTIALS_DATA_TEAM = {"tls": tls, "fingerprint": "0" * 64}
        with pytest.raises(LocationError, match=f"shows the certificate SHA256:{digest.hex()}, not"):
            listed(where)
    assert not login.called
    for trust in (
        {"fingerprint": f"SHA256:{digest.hex()}"},
        {"fingerprint": f"sha256 Fingerprint={digest.hex(':').upper()}"},
        {"ca_file": str(tmp_path / "authority.pem")},
    ):
        settings.ONBEAT_CREDENTIALS_DATA_TEAM = {"tls": tls, **trust}
        assert list(listed(where)) == ["a", "sub/b"]
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    settings.ONBEAT_CREDENTIALS_DATA_TEAM = {"tls": tls}
    assert list(listed(where)) == ["a", "sub/b"]


@pytest.mark.parametrize(
    ("server", "changed", "words"),
    [
        ({"host": "other.example"}, {}, "is not trusted: IP address mismatch"),
        ({}, {"ca_file": "/no/such.pem"}, "/no/such.pem cannot be read as PEM: No such file"),
        ({}, {"fingerprint": ""}, "must be the 64 hex digits"),
        ({}, {"tls": "yes"}, "must be true, false or"),
        ({}, {"tls": None}, 'need "tls": true'),
    ],
)
def test_a_mistake_about_tls_is_named(serve, server, changed, words):
    with pytest.raises(LocationError, match=words):
        listed(serve("ftps", server, **changed)[0])
