"""One POST of a given size, streamed, while listening for an answer that comes early."""

import contextlib
import http.client
import io
import re
import select
import socket
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from headroom import __version__
from headroom.core.units import KIB
from headroom.middleware import PROBE_MARK
from headroom.traffic.probe.target import ProbeTarget

CHUNK_BYTES = 64 * KIB
MAX_ANSWER_BYTES = 128 * KIB
TEXT_BYTES = 2 * KIB
TEXT_WAIT_SECONDS = 1.0  # For the rest of an answer that has begun; a server may stream it without end.
MIN_UPLOAD_BYTES_PER_SECOND = 100 * KIB  # A request's deadline grows with its size, at this rate.

JSON = "application/json"
OPAQUE = "application/octet-stream"
# A string that never ends: even a streaming parser must read all of it to find that it is invalid.
JSON_OPENING, JSON_FILLER = b'{"headroom_probe":"', b"x"
OPAQUE_FILLER = b"\xff"  # Neither UTF-8 nor any image, audio or tensor format.

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_INTERIM_ANSWER = re.compile(rb"HTTP/1\.[01] 1\d\d.*?\r\n\r\n", re.DOTALL)


class UnreachableError(Exception):
    """No connection, no answer in time, or not HTTP: none of which says anything about size."""


@dataclass(frozen=True, slots=True)
class Answer:
    """The server's response to one probe request."""

    status: int | None  # None: the server closed the connection without one.
    text: str = field(default="", repr=False)  # The start of its body.
    retry_after: float | None = None


class Sender:
    """Sends bodies of any size to one target, each on a new connection, in constant memory."""

    def __init__(self, target: ProbeTarget, timeout: float) -> None:
        self._target = target
        self._timeout = timeout
        self._tls = ssl.create_default_context() if target.secure else None

    def __call__(self, size: int, content_type: str) -> Answer:
        deadline = time.monotonic() + self._timeout + size / MIN_UPLOAD_BYTES_PER_SECOND
        try:
            with self._connect() as connection:
                connection.setblocking(False)
                return _send_and_receive(
                    connection, self._request(size, content_type), self._timeout, deadline
                )
        except OSError as error:
            raise UnreachableError(error.strerror or str(error)) from None

    def _connect(self) -> socket.socket:
        connection = socket.create_connection((self._target.host, self._target.port), self._timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            return self._tls.wrap_socket(connection, server_hostname=self._target.host)
        return connection

    def _request(self, size: int, content_type: str) -> Iterator[bytes]:
        target = self._target
        headers = {"content-type": content_type, "accept": "*/*", **target.headers}
        headers["user-agent"] = f"{headers.get('user-agent', '')} {PROBE_MARK}/{__version__}".lstrip()
        # No `Connection: close`: a server would then close on unread data, and the reset may cost its answer.
        headers["content-length"] = str(size)
        lines = [f"POST {target.path}{'?' if target.query else ''}{target.query} HTTP/1.1"]
        lines += [f"{name.title()}: {value}" for name, value in headers.items()]
        opening, filler = (JSON_OPENING, JSON_FILLER) if "json" in content_type else (b"", OPAQUE_FILLER)
        yield "\r\n".join([*lines, "", ""]).encode() + opening[:size]
        chunk = filler * CHUNK_BYTES
        for sent in range(len(opening), size, CHUNK_BYTES):
            yield chunk[: size - sent]


def _send_and_receive(
    connection: socket.socket, request: Iterator[bytes], timeout: float, deadline: float
) -> Answer:
    unsent, received, answer = next(request), b"", None
    poller = select.poll()
    while len(received) < MAX_ANSWER_BYTES:
        poller.register(connection, select.POLLIN | (select.POLLOUT if unsent else 0))
        wait = min(timeout, deadline - time.monotonic())
        if wait <= 0 or not poller.poll(wait * 1000):
            if answer:
                break
            raise UnreachableError("no answer in time")
        data = _receive(connection)
        if data == b"":
            break
        if data:
            received += data
            while interim := _INTERIM_ANSWER.match(received):
                received = received[interim.end() :]
            answer, complete = _parse(received)
            if complete:
                break
            if answer:
                deadline = min(deadline, time.monotonic() + TEXT_WAIT_SECONDS)
        if unsent:
            unsent = _send(connection, unsent, request)
    return answer or Answer(None)


def _receive(connection: socket.socket) -> bytes | None:
    """None while nothing has come; empty once the server has closed or reset the connection."""
    try:
        return connection.recv(CHUNK_BYTES)
    except _WOULD_BLOCK:
        return None
    except (ConnectionError, ssl.SSLEOFError):
        return b""


def _send(connection: socket.socket, unsent: bytes, request: Iterator[bytes]) -> bytes:
    """Return what to send next; nothing once all is sent or the server has stopped listening."""
    try:
        return unsent[connection.send(unsent) :] or next(request, b"")
    except _WOULD_BLOCK:
        return unsent
    except OSError:
        return b""  # Its answer may still be waiting to be read.


class _Received(io.BytesIO):
    """Offers bytes that have already arrived to http.client, which wants a socket."""

    def makefile(self, mode: str) -> "_Received":
        return self


def _parse(received: bytes) -> tuple[Answer | None, bool]:
    """The answer so far, and whether enough of it has come."""
    if not b"HTTP/".startswith(received[:5]):
        raise UnreachableError("the answer is not HTTP/1; gRPC cannot be probed")
    if not re.search(rb"\n\r?\n", received):
        return None, False
    response = http.client.HTTPResponse(_Received(received))  # type: ignore[arg-type]
    try:
        response.begin()
    except http.client.HTTPException:
        raise UnreachableError("the answer is not valid HTTP") from None
    text, complete = b"", False
    with contextlib.suppress(http.client.IncompleteRead):
        text = response.read(TEXT_BYTES)
        complete = len(text) == TEXT_BYTES or response.chunked or response.length == 0
    pause = response.getheader("retry-after", "")
    answer = Answer(
        response.status, text.decode(errors="replace"), float(pause) if pause.isdecimal() else None
    )
    return answer, complete
