"""Runs each HTTP connection on a thread, within limits on connections, threads, time and unsent bytes."""

import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from headroom.core.units import MIB

MAX_CONNECTIONS = 128  # And as many threads. Past this, the oldest connection is closed.
MAX_UNSENT_BYTES = 8 * MIB  # Of all responses together. A larger response is sent alone.
CONNECTION_SECONDS = 10.0
SPARE_THREADS = 1  # Kept between requests, so that it still answers once no thread can be started.

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Connection:
    deadline: float
    answering: bool = False  # Its thread is computing, so closing the socket would not free it.
    unsent_bytes: int = 0


class ConnectionPool:
    """Serves connections on threads. When full it closes the oldest, so slow clients lock nobody out."""

    def __init__(self, serve: Callable[[socket.socket], object]) -> None:
        self._serve = serve
        self._changed = threading.Condition()
        self._open: dict[socket.socket, _Connection] = {}  # Oldest first.
        self._queued: deque[socket.socket] = deque()
        self._threads = self._idle_threads = 0
        self._closed = False

    def __len__(self) -> int:
        return len(self._open)

    def start(self) -> None:
        with self._changed:
            self._add_thread()

    def add(self, client: socket.socket) -> None:
        """Take over the socket, and close it when it has been served."""
        with self._changed:
            if len(self._open) >= MAX_CONNECTIONS:
                self.drop_oldest()
            self._open[client] = _Connection(time.monotonic() + CONNECTION_SECONDS)
            self._queued.append(client)
            if len(self._queued) > self._idle_threads and self._threads < MAX_CONNECTIONS:
                self._add_thread()
            self._changed.notify()

    @contextmanager
    def answering(self, client: socket.socket) -> Iterator[None]:
        """Mark the time in which a connection's response is computed."""
        state = self._open.get(client)
        if state is None:
            raise ConnectionAbortedError
        state.answering = True
        try:
            yield
        finally:
            state.answering = False

    def reserve(self, client: socket.socket, size: int) -> None:
        """Count a response that is about to be sent, and drop the oldest unread ones to make room for it."""
        with self._changed:
            excess = size + sum(state.unsent_bytes for state in self._open.values()) - MAX_UNSENT_BYTES
            for other, state in list(self._open.items()):
                if excess > 0 and state.unsent_bytes:
                    excess -= state.unsent_bytes
                    self._drop(other)
            if client in self._open:
                self._open[client].unsent_bytes = size

    def drop_oldest(self) -> None:
        with self._changed:
            if self._open:
                self._drop(min(self._open, key=lambda client: self._open[client].answering))

    def drop_expired(self) -> None:
        now = time.monotonic()
        with self._changed:
            for client in [client for client, state in self._open.items() if state.deadline < now]:
                self._drop(client)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for client in list(self._open):
                self._drop(client)
            self._changed.notify_all()

    def _drop(self, client: socket.socket) -> None:
        del self._open[client]
        if client in self._queued:
            self._queued.remove(client)
            client.close()
        else:
            # This wakes its thread, which closes it. SSLSocket's own shutdown would first switch TLS off.
            with suppress(OSError):
                socket.socket.shutdown(client, socket.SHUT_RDWR)

    def _add_thread(self) -> None:
        with suppress(RuntimeError):  # At the task limit, the connection waits for a thread that exists.
            threading.Thread(target=self._work, name="headroom-http-client", daemon=True).start()
            self._threads += 1
            self._idle_threads += 1

    def _work(self) -> None:
        while client := self._take():
            try:
                self._serve(client)
            except OSError:
                pass  # The client left, was dropped, or failed the TLS handshake.
            except Exception:
                log.exception("could not serve a connection")
            with self._changed:
                self._open.pop(client, None)
                client.close()
                self._idle_threads += 1

    def _take(self) -> socket.socket | None:
        """Wait for the next connection. None ends the thread."""
        with self._changed:
            while not self._queued and not self._closed and self._idle_threads <= SPARE_THREADS:
                self._changed.wait()
            self._idle_threads -= 1
            if self._queued:
                return self._queued.popleft()
            self._threads -= 1
            return None


class QueueFullError(Exception):
    """Too many threads already wait for a `BoundedLock`."""


class BoundedLock:
    """A lock that only so many threads may hold or wait for, so that slow work cannot take every thread."""

    def __init__(self, max_threads: int) -> None:
        self._places = threading.BoundedSemaphore(max_threads)
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        if not self._places.acquire(blocking=False):
            raise QueueFullError
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        self._places.release()
