"""A loopback HTTP server whose replies a test writes, for what only AWS or a poor connection would say."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


def s3_error(status, code):
    return status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


class Mock(ThreadingHTTPServer):
    """`answer(request)` gives a status and a body: bytes, or an iterator of bytes that are sent as they come."""

    def __init__(self, answer, headers=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.requests, self.headers = answer, [], headers or {}
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request := Request(self.command, self.path, dict(self.headers), sent))
        status, body = self.server.answer(request)
        self.send_response(status)
        for name, value in (self.server.headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        if isinstance(body, bytes):
            self.send_header("Content-Length", str(len(body)))
            body = [body]
        self.end_headers()
        for part in body if self.command != "HEAD" else ():
            self.wfile.write(part)

    do_GET = do_HEAD = do_PUT = do_POST = reply

    def log_message(self, *words):
        pass
