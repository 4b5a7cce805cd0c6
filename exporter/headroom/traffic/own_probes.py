"""Recognises the daemon's own probes in a log that holds neither the query nor the User-Agent."""

import re
import threading
import time
from dataclasses import dataclass

from headroom.traffic.endpoints import endpoint_of
from headroom.traffic.record import Record

LOG_DELAY_SECONDS = 70  # nginx may buffer its log, and a minute is a common `flush=`.
MAX_EXPECTED = 1024  # Eight probes at once send about 320 requests.

# A request line, a User-Agent, or the middleware's report: had a probe caused it, it would have said so.
_WOULD_SHOW_A_PROBE = re.compile(r"HTTP/|[Aa]gent|request_body_bytes")


@dataclass(slots=True, eq=False)
class SentProbe:
    """One probe request, whose line may appear in an access log."""

    endpoint: str
    size: int
    header_bytes: int  # At most; a log may add them to the size.
    status: int | None = None  # Until it is answered, any.

    def explains(self, record: Record) -> bool:
        """Whether a logged request matches this one in status, size and endpoint."""
        _, path, status, size, _ = record
        least = self.size if status < 300 else 0  # A body that is refused may be left unread.
        return (
            self.status in (None, status)
            and least <= size <= self.size + self.header_bytes
            and endpoint_of(path.partition("?")[0]) == self.endpoint
        )


class ProbeLogMatcher:
    """Matches log lines to the requests that probes have lately sent, one line to each at most."""

    def __init__(self) -> None:
        self.expected: dict[SentProbe, float] = {}  # Oldest first, with when to stop expecting each.
        self._lock = threading.Lock()

    def expect(self, sent: SentProbe) -> None:
        """Register a probe request. Call it before sending, since the log line can precede the answer."""
        with self._lock:
            self._expire()
            self.expected[sent] = time.monotonic() + LOG_DELAY_SECONDS
            if len(self.expected) > MAX_EXPECTED:
                del self.expected[next(iter(self.expected))]

    def claim(self, line: str, record: Record) -> bool:
        """Whether a log line belongs to an expected probe, which is then no longer expected."""
        with self._lock:
            self._expire()
            if _WOULD_SHOW_A_PROBE.search(line):
                return False
            cause = next((sent for sent in self.expected if sent.explains(record)), None)
            if cause:
                del self.expected[cause]
            return cause is not None

    def _expire(self) -> None:
        now = time.monotonic()
        while self.expected and self.expected[oldest := next(iter(self.expected))] < now:
            del self.expected[oldest]
