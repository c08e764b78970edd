"""Local S3, SFTP and FTP servers. Each yields its location, credentials for it, and a function that uploads."""

import os
import socket
import threading
from contextlib import contextmanager, suppress
from functools import partial

import paramiko

from tests.support.triggers import put

LOGIN = {"username": "etl", "password": "dummy-password"}


@contextmanager
def s3(folder):
    import boto3
    import requests
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        # The servers of one process share their buckets.
        requests.post(f"{endpoint}/moto-api/reset", timeout=60).raise_for_status()
        keys = {"aws_access_key_id": "dummy-key", "aws_secret_access_key": "dummy-password"}
        client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **keys)
        client.create_bucket(Bucket="feeds")

        def upload(contents):
            for name, content in contents.items():
                client.put_object(Bucket="feeds", Key=f"in/{name}", Body=content)

        yield "s3://feeds/in", {"key": "dummy-key", "secret": "dummy-password", "endpoint_url": endpoint}, upload
    finally:
        server.stop()


@contextmanager
def ftp(folder):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    (folder / "in").mkdir()
    users = DummyAuthorizer()
    users.add_user(*LOGIN.values(), str(folder))
    handler = type("Handler", (FTPHandler,), {"authorizer": users, "auth_failed_timeout": 0})
    server, stopping = FTPServer(("127.0.0.1", 0), handler, ioloop=IOLoop()), threading.Event()

    def serve():
        while not stopping.is_set():
            server.serve_forever(timeout=0.01, blocking=False, handle_exit=False)
        server.close_all()

    threading.Thread(target=serve, daemon=True).start()
    try:
        yield f"ftp://127.0.0.1:{server.address[1]}/in", LOGIN, partial(put, folder / "in")
    finally:
        stopping.set()


class Login(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL if [username, password] == [*LOGIN.values()] else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED


class ReadOnlyFiles(paramiko.SFTPServerInterface):
    def __init__(self, server, root):
        self.root = str(root)

    def list_folder(self, path):
        if not os.path.isdir(self.root + path):
            return paramiko.SFTP_NO_SUCH_FILE
        return [paramiko.SFTPAttributes.from_stat(e.stat(), e.name) for e in os.scandir(self.root + path)]

    def stat(self, path):
        return paramiko.SFTPAttributes.from_stat(os.stat(self.root + path))

    def open(self, path, flags, attr):
        handle = paramiko.SFTPHandle(flags)
        handle.readfile = open(self.root + path, "rb")  # noqa: SIM115
        return handle


@contextmanager
def sftp(folder):
    (folder / "in").mkdir()
    key, transports = paramiko.ECDSAKey.generate(), []

    def serve(listening):
        with suppress(OSError):
            while True:
                transports.append(paramiko.Transport(listening.accept()[0]))
                transports[-1].add_server_key(key)
                transports[-1].set_subsystem_handler("sftp", paramiko.SFTPServer, ReadOnlyFiles, folder)
                transports[-1].start_server(threading.Event(), Login())

    with socket.create_server(("127.0.0.1", 0)) as listening:
        threading.Thread(target=serve, args=[listening], daemon=True).start()
        try:
            location = f"sftp://127.0.0.1:{listening.getsockname()[1]}/in"
            yield location, LOGIN | {"host_key": key.fingerprint}, partial(put, folder / "in")
        finally:
            listening.shutdown(socket.SHUT_RDWR)
            for transport in transports:
                transport.close()
