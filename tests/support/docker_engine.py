"""A stand-in for Docker's engine, on a socket of the test's own. It runs nothing.

It keeps what the real client sends: the build's files, and the container that is asked for.
"""

import io
import json
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer
from urllib.parse import parse_qs, urlsplit


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_HEAD(self):
        self._reply("")

    def do_POST(self):
        address, body = urlsplit(self.path), self._body()
        action = address.path.rpartition("/")[2]
        if action == "build":
            self.server.build = {name: x for name, [x] in parse_qs(address.query).items()}
            with tarfile.open(fileobj=io.BytesIO(body)) as context:
                self.server.files = context.getnames()
        if action == "create":
            self.server.container = json.loads(body)
        if action == "attach":
            self.send_response(101)
            self.send_header("Connection", "Upgrade")
            self.send_header("Upgrade", "tcp")
            self.end_headers()
            self.close_connection = True
        else:
            self._reply(json.dumps({"Id": "0" * 64, "StatusCode": 0}))

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while True:
            size = int(self.rfile.readline(), 16)
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
            if size == 0:
                return b"".join(chunks)

    def _reply(self, text):
        self.send_response(200)
        self.send_header("Api-Version", "1.44")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def docker_engine(socket):
    with ThreadingUnixStreamServer(str(socket), _Request) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()
