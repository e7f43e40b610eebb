"""An HTTP server on loopback plays a provider's service."""

import json
import socket
import ssl
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self


@dataclass
class HttpRequest:
    method: str
    path: str
    headers: Message
    body: bytes


@dataclass
class HttpResponse:
    status: int = 200
    body: object = ""
    """The body is text, bytes, or anything else to be sent as JSON."""
    headers: Mapping[str, object] = field(default_factory=dict)


class LoopbackServer:
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.connections = 0
        self.port = 0
        self._tls = tls
        self._sockets: set[socket.socket] = set()
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._server: _Server | None = None

    def serve(self, request: HttpRequest) -> HttpResponse | None:
        """Return the response, or None to close the connection without one."""
        raise NotImplementedError

    def start(self) -> Self:
        """Listen; after `stop`, on the same port."""
        self._stopping.clear()
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.owner = self
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self) -> None:
        if self._server:
            self._stopping.set()
            self._server.shutdown()
            self._server.server_close()
            self._server = None
            self.drop_connections()

    def drop_connections(self) -> None:
        """Close every open connection, as a server does with idle ones."""
        with self._changed:
            for connection in self._sockets:
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    owner: LoopbackServer

    def finish_request(self, connection: Any, address: Any) -> None:
        owner = self.owner
        if owner._tls:
            connection = owner._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        with owner._changed:
            owner.connections += 1
            owner._sockets.add(connection)
        try:
            with suppress(OSError):  # clients hang up too
                super().finish_request(connection, address)
        finally:
            with owner._changed:
                owner._sockets.discard(connection)
            connection.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = self.server.owner.serve(HttpRequest(self.command, self.path, self.headers, body))
        if response is None:
            self.close_connection = True
            return
        content = response.body if isinstance(response.body, str | bytes) else json.dumps(response.body)
        kind = "text/html" if content is response.body else "application/json"
        content = content.encode() if isinstance(content, str) else content
        self.send_response(response.status)
        for name, value in {"Content-Type": kind, "Content-Length": len(content), **response.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_CONNECT = do_POST

    def log_message(self, *args: Any) -> None:
        pass
