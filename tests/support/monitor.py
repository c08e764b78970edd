"""A web server on a free local port that stands for a webhook or an outside monitor."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.calls.append(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        self.send_response(self.server.status)
        self.end_headers()

    do_POST = do_GET


@contextmanager
def serving():
    """The server keeps each request's body in `calls`, and answers with its `status`."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.status, server.address = [], 200, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
