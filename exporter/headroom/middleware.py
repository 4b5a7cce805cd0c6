"""ASGI and WSGI middleware that reports the size of each request to the headroom daemon.

    vllm serve MODEL --middleware headroom.middleware.ASGIMiddleware
    app.add_middleware(ASGIMiddleware)           # FastAPI, Starlette
    app.wsgi_app = WSGIMiddleware(app.wsgi_app)  # Flask

Bodies are counted as the application reads them, and never kept. Each request costs one datagram, which
is dropped if it cannot be sent at once. This file needs only the standard library, so that it can be
copied into an image where headroom is not installed.
"""

import logging
import os
import socket
from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableMapping
from json.encoder import encode_basestring_ascii as _json_string
from typing import Any

__all__ = ["ASGIMiddleware", "WSGIMiddleware"]

ADDRESS_VARIABLE = "HEADROOM_REQUESTS_LISTEN"  # The daemon reads the same one.
DEFAULT_ADDRESS = "127.0.0.1:9514"
PROBE_MARK = "headroom-probe"  # In the User-Agent of every probe, which is not a real request.
MAX_PATH_LENGTH = 256

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
ASGIApp = Callable[[Message, Receive, Send], Awaitable[None]]
WSGIApp = Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]


def resolve_address(address: str) -> tuple[socket.AddressFamily, Any]:
    """Read `HOST:PORT` or `unix:PATH`, as nginx's `syslog:server=` does. Raise OSError or ValueError."""
    if address.startswith("unix:"):
        return socket.AF_UNIX, address.removeprefix("unix:")
    host, colon, port = address.rpartition(":")
    if not colon or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise ValueError("write it like 127.0.0.1:9514 or unix:/run/headroom/requests.sock")
    found = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", int(port), type=socket.SOCK_DGRAM)
    family, _, _, _, resolved = min(found)  # IPv4 first, so that both ends agree on `localhost`.
    return family, resolved


class _Reporter:
    """Sends a datagram for each request. With no connection or thread, it survives forks and restarts."""

    def __init__(self, address: str | None) -> None:
        address = address or os.environ.get(ADDRESS_VARIABLE) or DEFAULT_ADDRESS
        self._socket: socket.socket | None = None
        self._dropped = 0
        try:
            family, self._address = resolve_address(address)  # Here, since a name lookup can block.
            self._socket = socket.socket(family, socket.SOCK_DGRAM)
            self._socket.setblocking(False)
        except (OSError, ValueError) as error:
            logging.getLogger(__name__).warning("not reporting request sizes to %r: %s", address, error)

    def __del__(self) -> None:
        if self._socket:
            self._socket.close()

    def report(self, method: str, path: str, status: int, counted: int, declared: str | bytes) -> None:
        if self._socket is None:
            return
        # An application that rejects a request may not have read it. A client may declare anything.
        if len(declared) < 16 and declared.isascii() and declared.isdigit():
            counted = max(counted, int(declared))
        dropped = f',"headroom_dropped":{self._dropped}' if self._dropped else ""
        line = (
            f'{{"method":{_json_string(method)},"path":{_json_string(path[:MAX_PATH_LENGTH])},'
            f'"status":{status:d},"request_body_bytes":{counted}{dropped}}}'
        )
        try:
            self._socket.sendto(line.encode(), self._address)
            self._dropped = 0
        except OSError:
            self._dropped += 1


class ASGIMiddleware:
    """Reports each HTTP request's method, path, status and body size to the daemon.

    `address` is the daemon's `requests.listen`. It defaults to $HEADROOM_REQUESTS_LISTEN, and then to
    127.0.0.1:9514.
    """

    def __init__(self, app: ASGIApp, address: str | None = None) -> None:
        self.app = app
        self._reporter = _Reporter(address)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        declared = b""
        for name, value in scope["headers"]:
            if name == b"content-length":
                declared = value
            elif name == b"user-agent" and PROBE_MARK.encode() in value:
                return await self.app(scope, receive, send)
        method, path = scope["method"], scope["path"]  # Before routing, which may change them.
        counted, status = 0, 500

        async def counting_receive() -> Message:
            nonlocal counted
            message = await receive()
            counted += len(message.get("body", b""))
            return message

        def watching_send(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            return send(message)

        try:
            return await self.app(scope, counting_receive, watching_send)
        finally:
            self._reporter.report(method, path, status, counted, declared)


class _CountingInput:
    """`wsgi.input` for a body of undeclared size."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.counted = 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("read") and name != "readable":  # Frameworks then fall back on `read`.
            raise AttributeError(name)
        return getattr(self._stream, name)

    def read(self, *size: int, **named: int) -> bytes:
        return self._count(self._stream.read(*size, **named))

    def readline(self, *size: int, **named: int) -> bytes:
        return self._count(self._stream.readline(*size, **named))

    def readlines(self, *hint: int, **named: int) -> list[bytes]:
        return [self._count(line) for line in self._stream.readlines(*hint, **named)]

    def __iter__(self) -> Iterator[bytes]:
        return map(self._count, self._stream)

    def _count(self, data: bytes) -> bytes:
        self.counted += len(data)
        return data


class _ReportingResponse:
    """A response that may read the body, or choose its status, while the server iterates over it."""

    def __init__(self, response: Iterable[bytes], report: Callable[[], None]) -> None:
        self._response = response
        self._report = report

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._response)

    def close(self) -> None:
        try:
            if hasattr(self._response, "close"):
                self._response.close()
        finally:
            self._report()


class WSGIMiddleware:
    """Reports each request of a WSGI application, as `ASGIMiddleware` does and with the same `address`."""

    def __init__(self, app: WSGIApp, address: str | None = None) -> None:
        self.app = app
        self._reporter = _Reporter(address)

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        if PROBE_MARK in environ.get("HTTP_USER_AGENT", ""):
            return self.app(environ, start_response)
        method = environ["REQUEST_METHOD"]
        path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        declared = environ.get("CONTENT_LENGTH") or ""
        stream = None
        if not declared and "HTTP_TRANSFER_ENCODING" in environ:
            stream = environ["wsgi.input"] = _CountingInput(environ["wsgi.input"])
        status = None

        def watching_start(status_line: str, *rest: Any, **named: Any) -> Any:
            nonlocal status
            status = int(status_line[:3]) if status_line[:3].isdecimal() else 500
            return start_response(status_line, *rest, **named)

        def report() -> None:
            self._reporter.report(method, path, status or 500, stream.counted if stream else 0, declared)

        try:
            response = self.app(environ, watching_start)
        except BaseException:
            status = None
            report()
            raise
        # Unwrapped where nothing is left to learn, since servers look at a response's type and length.
        if status and (stream is None or isinstance(response, list)):
            report()
            return response
        return _ReportingResponse(response, report)
