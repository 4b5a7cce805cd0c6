"""The base of sources that must keep up with a stream, however seldom samples are taken."""

import threading
import time

from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.sources.base import Reading, Source, SourceError

STALL_SECONDS = 30
RETRY_SECONDS = 1.0


class ThreadedSource(Source):
    """Consumes a stream on its own thread from the first `read`, which then only reports its health."""

    def __init__(self, name: str) -> None:
        self.name = printable(name)
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None
        self._alive_at = 0.0

    def read(self, latest: Snapshot) -> Reading:
        if self._thread is None:
            self._open()
            self._alive_at = time.monotonic()
            self._thread = threading.Thread(target=self._work, name=self.name, daemon=True)
            self._thread.start()
        if error := self._error:
            raise error.with_traceback(None)
        if time.monotonic() - self._alive_at > STALL_SECONDS:
            raise SourceError(f"no answer within {STALL_SECONDS} s")
        return Reading()

    def close(self) -> None:
        self._closing.set()

    def _work(self) -> None:
        while not self._closing.is_set():
            try:
                self._consume()
                self._error = None
            except Exception as error:  # Reported by `read`, and tried again.
                self._error = error
                self._closing.wait(RETRY_SECONDS)
            self._alive_at = time.monotonic()
        self._release()

    def _open(self) -> None:
        """Called by `read` until it succeeds, before the thread starts."""

    def _consume(self) -> None:
        """Count what has arrived, or wait briefly for more."""
        raise NotImplementedError

    def _release(self) -> None:
        """Called on the thread as it ends."""
