"""Serves the metrics. Each client has a thread, so a slow one holds up nothing."""

from __future__ import annotations

import hmac
import io
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from ..errors import Refusal
from ..node import files

MAX_CLIENTS = 32
MAX_REQUEST_BYTES = 16 << 10


class _Scrape(BaseHTTPRequestHandler):
    timeout = 30
    server: _Server

    def handle(self) -> None:
        """Python's parser would take 6 MB of headers from each client."""
        head = bytearray()
        while (line := self.rfile.readline(MAX_REQUEST_BYTES - len(head))).strip():
            head += line
        if not line:
            self.wfile.write(b"HTTP/1.0 431 Request Header Fields Too Large\r\n\r\n")
            return
        with self.rfile:
            self.rfile = io.BytesIO(head + b"\r\n")
        super().handle()

    def do_GET(self) -> None:
        if not self._is_allowed():
            self.send_error(401)
            return
        if self.path.partition("?")[0] not in ("/metrics", "/"):
            self.send_error(404)
            return
        body = self.server.render()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _is_allowed(self) -> bool:
        if not self.server.token_file:
            return True
        # Read each time, since the kubelet replaces a Secret's files. With no token, no one may.
        token = files.encode(files.peek(str(self.server.token_file)))
        given = self.headers.get("Authorization", "").encode("latin-1")
        return bool(token) and hmac.compare_digest(given, b"Bearer " + token)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    block_on_close = False
    request_queue_size = 128

    def __init__(
        self, host: str, port: int, render: Callable[[], bytes], token_file: Path | None
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.render, self.token_file = render, token_file
        self._clients: list[socket.socket] = []
        super().__init__((host, port), _Scrape)

    def get_request(self) -> tuple[socket.socket, Any]:
        """The oldest clients make room, so that memory is bounded and a new one is served."""
        client, address = super().get_request()
        self._clients = [*(other for other in self._clients if other.fileno() >= 0), client]
        if len(self._clients) > MAX_CLIENTS:
            with suppress(OSError):
                self._clients.pop(0).shutdown(socket.SHUT_RDWR)
        return client, address

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that has gone is no news."""


@contextmanager
def serving(
    address: tuple[str, int], render: Callable[[], bytes], token_file: Path | None
) -> Iterator[None]:
    host, port = address
    try:
        server = _Server(host, port, render, token_file)
    except OSError as error:
        problem = f"can't listen on port {port} of {host}: {error.strerror}"
        raise Refusal(problem, "give --listen another address") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
