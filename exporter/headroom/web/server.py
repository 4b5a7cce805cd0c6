"""The read-only HTTP server: the standard library's, with limits on what its clients can take."""

import io
import logging
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headroom.config.schema import Address
from headroom.core.errors import InputError
from headroom.web.connections import BoundedLock, ConnectionPool, QueueFullError

if TYPE_CHECKING:
    from headroom.web.security import WebSecurity

PROBE_PATHS = ("/healthz", "/readyz")  # They wait for no other request, and need no password.
MAX_REQUEST_BYTES = 16 * 1024
MAX_WAITING_REQUESTS = 96  # With the waiting logins, fewer than there are threads: the rest are for probes.
ACCEPT_PAUSE_SECONDS = 0.1
EXPIRY_CHECK_SECONDS = 1.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Request:
    """The parts of a GET or HEAD request that routes use."""

    path: str
    query: str
    headers: Mapping[str, str]  # Names in lower case.


@dataclass(frozen=True, slots=True)
class Response:
    """A complete HTTP response, held in memory."""

    body: bytes
    status: HTTPStatus = HTTPStatus.OK
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)


def plain(status: HTTPStatus, text: str | None = None, **headers: str) -> Response:
    """A response of one line of text, by default the status's own phrase."""
    return Response(f"{text or status.phrase}\n".encode(), status, headers=headers)


class WebServer:
    """Answers GET and HEAD with `respond`, which is called for one request at a time, and for any probes."""

    def __init__(
        self, address: Address, respond: Callable[[Request], Response], web_config: Path | None = None
    ) -> None:
        """Listen, or raise InputError."""
        self._guard = _load_guard(web_config) if web_config else None
        self._respond = respond
        self._rendering = BoundedLock(MAX_WAITING_REQUESTS)
        self._listener = _Listener(_listen(address), self._guard, self._answer)
        self.address = Address(*self._listener.socket.getsockname()[:2])

    @property
    def url(self) -> str:
        return f"{self._guard.scheme if self._guard else 'http'}://{self.address}"

    def start(self) -> None:
        self._listener.connections.start()
        threading.Thread(target=self._listener.run, name="headroom-http", daemon=True).start()

    def close(self) -> None:
        self._listener.stop()

    def _answer(self, request: Request) -> Response:
        try:
            return self._guard.respond(request, self._render) if self._guard else self._render(request)
        except Exception:
            log.exception("could not answer a request for %s", request.path[:100])
            return plain(HTTPStatus.INTERNAL_SERVER_ERROR)

    def _render(self, request: Request) -> Response:
        # One at a time, since building a response takes several times its size in memory.
        try:
            with nullcontext() if request.path in PROBE_PATHS else self._rendering:
                return self._respond(request)
        except QueueFullError:
            return plain(HTTPStatus.SERVICE_UNAVAILABLE, None, **{"Retry-After": "1"})


class _Listener(socketserver.TCPServer):
    """Accepts connections and hands them to the pool. It never reads from a client or writes to one."""

    def __init__(
        self, listening: socket.socket, guard: "WebSecurity | None", answer: Callable[[Request], Response]
    ) -> None:
        socketserver.BaseServer.__init__(self, listening.getsockname(), _Handler)  # TCPServer's would bind.
        self.socket = listening
        self.answer = answer
        self.connections = ConnectionPool(lambda client: self.finish_request(client, ("", 0)))
        self._guard = guard
        self._stopping = False

    def run(self) -> None:
        """As `serve_forever`, which would wake twice a second even with no client."""
        with self:
            while not self._stopping:
                self.timeout = EXPIRY_CHECK_SECONDS if self.connections else None
                self.handle_request()
                self.connections.drop_expired()
            self.connections.close()

    def stop(self) -> None:
        self._stopping = True
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # Wakes `run`.

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            return self.socket.accept()
        except OSError:  # Out of descriptors: free one if there is one to free.
            self.connections.drop_oldest()
            time.sleep(ACCEPT_PAUSE_SECONDS / (1 + len(self.connections)))
            raise

    def process_request(self, request: Any, client_address: object) -> None:
        self.connections.add(self._guard.wrap(request) if self._guard else request)

    def handle_error(self, request: object, client_address: object) -> None:
        log.debug("could not take a connection", exc_info=True)


class _RequestTooLargeError(Exception):
    pass


class _LimitedReader(io.BufferedReader):
    """Gives whole lines, up to MAX_REQUEST_BYTES in all. By itself, http.server would take 6 MiB."""

    _left = MAX_REQUEST_BYTES

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(self._left + 1)
        self._left -= len(line)
        if self._left < 0:
            raise _RequestTooLargeError
        if not line.endswith(b"\n"):
            raise ConnectionAbortedError
        return line


class _Handler(BaseHTTPRequestHandler):
    """Serves one request and closes, so that no connection is kept idle."""

    server: _Listener
    protocol_version = "HTTP/1.1"
    command = ""
    rbufsize = 0
    wbufsize = io.DEFAULT_BUFFER_SIZE  # A short response leaves in one packet.

    def handle(self) -> None:
        self.rfile = _LimitedReader(self.rfile, MAX_REQUEST_BYTES)
        try:
            self.handle_one_request()
        except _RequestTooLargeError:
            self.send_error(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)

    def finish(self) -> None:
        with self.rfile:  # Even if the client has gone, and the last bytes cannot be sent.
            self.wfile.close()

    def do_GET(self) -> None:
        if self.request_version == "HTTP/0.9":
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value.strip() for name, value in self.headers.items()}
        with self.server.connections.answering(self.connection):
            response = self.server.answer(Request(path, query, headers))
        self._send(response)

    def do_HEAD(self) -> None:
        self.do_GET()

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """Answer in plain text, and without the quote from the request that http.server would add."""
        self.request_version = self.protocol_version  # Or an unreadable request would get no status line.
        if code == HTTPStatus.NOT_IMPLEMENTED:
            self._send(plain(HTTPStatus.METHOD_NOT_ALLOWED, Allow="GET, HEAD"))
        else:
            self._send(plain(HTTPStatus(code)))

    def log_message(self, format: str, *args: object) -> None:
        """Keep no access log."""

    def _send(self, response: Response) -> None:
        if len(response.body) > self.wbufsize:  # A shorter one fits the socket's buffer, read or not.
            self.server.connections.reserve(self.connection, len(response.body))
        headers = {
            "Content-Type": response.content_type,
            "Content-Length": str(len(response.body)),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "Connection": "close",
            **response.headers,
        }
        self.send_response_only(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)


def _load_guard(file: Path) -> "WebSecurity":
    from headroom.web.security import WebSecurity  # It imports this module, and bcrypt.

    return WebSecurity(file)


def _listen(address: Address) -> socket.socket:
    try:
        if not address.host and socket.has_dualstack_ipv6():
            listener = socket.create_server(
                address, family=socket.AF_INET6, dualstack_ipv6=True, backlog=1024
            )
        else:
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, TypeError, ValueError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(
            f"cannot listen on {address}: {cause}; choose another address with --listen"
        ) from None
    return listener
