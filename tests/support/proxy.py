"""A loopback relay in front of the test's MinIO, which sees and can disturb its requests."""

import re
import socket
import socketserver
import threading
from contextlib import suppress


def reply(status, body=""):
    return f"HTTP/1.1 {status} Refused\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode()


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target = "127.0.0.1", int(endpoint.rpartition(":")[2])
        self.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_address[1]}"}
        self.requests = []
        """The first line of each."""
        self.refuse = lambda request: False
        """Picks requests to answer with the `refusal`."""
        self.refusal = reply(503)
        self.stall = lambda request: False
        """Picks requests that stop moving after 20 kB, until `resume` is set."""
        self.stalled, self.resume = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *error):
        self.resume.set()
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with suppress(OSError), socket.create_connection(relay.target) as server:
            threading.Thread(target=self._replies, args=(server,), daemon=True).start()
            stalls, sent = False, 0
            while data := client.recv(8192):
                if start := re.match(rb"([A-Z]+ /\S*) HTTP/1.1\r\n", data):
                    relay.requests.append(request := start[1].decode())
                    if relay.refuse(request):
                        client.sendall(relay.refusal)
                        break
                    stalls, sent = relay.stall(request), 0
                if stalls and sent > 20_000:
                    relay.stalled.set()
                    relay.resume.wait()
                server.sendall(data)
                sent += len(data)
            server.shutdown(socket.SHUT_RDWR)

    def _replies(self, server):
        with suppress(OSError):
            while data := server.recv(1 << 20):
                self.request.sendall(data)
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)
