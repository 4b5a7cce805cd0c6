"""Probes a URL that the user has named, once each time its server comes up."""

import socket
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from headroom.config.requests import RequestsConfig
from headroom.core.errors import InputError
from headroom.core.facts.requests import ProbedLimit
from headroom.core.pools import HOST_MEMORY
from headroom.core.snapshot import Snapshot
from headroom.core.units import KIB, MINUTE, format_size
from headroom.middleware import PROBE_MARK
from headroom.sources.base import Reading, Source, SourceError
from headroom.traffic.endpoints import endpoint_of
from headroom.traffic.intake import RequestIntake
from headroom.traffic.own_probes import SentProbe
from headroom.traffic.probe.exchange import Answer, Sender
from headroom.traffic.probe.search import (
    FIRST_BYTES,
    GROWTH_FACTOR,
    SMALL_BYTES,
    OutageError,
    Probe,
    ProbeError,
)
from headroom.traffic.probe.target import DEFAULT_TIMEOUT, ProbeTarget, expand_headers, masked, parse_target

WAITING_CHECK_SECONDS = 1.0
PROBED_CHECK_SECONDS = 5.0  # Each check is a connection, which some servers log.
START_UP_SECONDS = 15 * MINUTE  # A model may take this long to load.
RETRY_SECONDS = 5 * MINUTE  # After a refused login or unsteady answers.
MAX_WAIT_SECONDS = 30  # Between tries while a proxy answers for a server that is not there.
FREE_MEMORY_PER_BODY_BYTE = 8  # A server may hold several copies of a body, and real requests need room too.

_NOT_PROBED = Reading(notes=["not probed yet"])
_PROBING = threading.Lock()  # One at a time, whatever the number of URLs.


class _ClosedError(Exception):
    pass


class Prober(Source):
    """Measures one URL's request size limit on a thread of its own, again after each restart."""

    def __init__(self, url: str, config: RequestsConfig, funnel: RequestIntake) -> None:
        self._intake = funnel
        self._url = url
        self._config = config
        self._target = masked(parse_target(url))
        self.name = f"probe:{self._target.url}"
        self._latest = Snapshot(0)
        self._thread: threading.Thread | None = None
        self._closing = threading.Event()
        self._reading = _NOT_PROBED
        self._error: str | None = None
        self._maximum = int(config.probe_max)
        self._limit: int | None = None  # The largest body that the last probe found accepted.
        self._due_at: float | None = 0.0  # None once this run of the server has been probed.
        self._down_since: float | None = None
        self._pids: dict[str | None, set[int]] = {}  # By server, when each was last seen.

    def read(self, latest: Snapshot) -> Reading:
        self._latest = latest
        if self._thread is None:
            self._thread = threading.Thread(target=self._watch, name=self.name, daemon=True)
            self._thread.start()
        if self._error:
            raise SourceError(self._error)
        return self._reading

    def close(self) -> None:
        self._closing.set()

    def forget(self) -> None:
        """Discard the result and probe again, because the configured limit has changed."""
        self._reading, self._due_at = _NOT_PROBED, 0.0

    def _watch(self) -> None:
        while not self._closing.is_set():
            if self._has_restarted():
                self._due_at = 0.0
            if cause := self._connect_error():
                self._note_outage(f"{self._target.url} is not serving: {cause}")
                self._due_at = 0.0
            elif self._due_at is not None and time.monotonic() >= self._due_at:
                with _PROBING:
                    self._probe()
            self._closing.wait(PROBED_CHECK_SECONDS if self._due_at is None else WAITING_CHECK_SECONDS)

    def _has_restarted(self) -> bool:
        """Whether all of a server's processes are new. A proxy keeps the port open through a restart."""
        now: dict[str | None, set[int]] = {}
        for worker in self._latest.workers:
            now.setdefault(worker.server, set()).add(worker.pid)
        if len(now) > 1:
            now.pop(None, None)  # A recognised server's helpers, which come and go.
        before, self._pids = self._pids, self._pids | now
        return any(pids.isdisjoint(before[server]) for server, pids in now.items() if server in before)

    def _connect_error(self) -> str | None:
        try:
            socket.create_connection((self._target.host, self._target.port), DEFAULT_TIMEOUT).close()
        except OSError as error:
            return error.strerror or str(error)
        return None

    def _probe(self) -> None:
        maximum = self._safe_maximum()
        try:
            target = masked(parse_target(self._url, expand_headers(self._config.probe_headers)))
            # Logs without the User-Agent can then tell probes from real requests too.
            target = replace(target, query=f"{target.query}&{PROBE_MARK}".lstrip("&"))
            result = Probe(target, self._sender(target), self._pause).run(maximum)
        except _ClosedError:
            return
        except OutageError as error:
            if error.survived is not None and error.survived > SMALL_BYTES:
                self._maximum = error.survived  # The next size may be what brought it down.
            elif error.survived is not None:
                self._maximum = max(SMALL_BYTES, min(self._maximum, FIRST_BYTES) // GROWTH_FACTOR)
            waited = self._note_outage(str(error))
            self._due_at = time.monotonic() + min(waited / 4, MAX_WAIT_SECONDS)
            return
        except (ProbeError, InputError) as error:
            self._error, self._due_at = str(error), time.monotonic() + RETRY_SECONDS
            return
        accepted = maximum if result.limit is None else result.limit
        notes = [f"no limit up to {format_size(maximum)}"] if result.limit is None else []
        if result.size_refusal is False:
            notes.append(f"bodies above {accepted:,} bytes get {result.rejection}")
        fact = ProbedLimit(endpoint_of(target.path), self.name, accepted, result.limit is not None)
        # A server that never read the bodies has not shown that it would accept them. Nor is an
        # error that does not blame their size a limit to alert on.
        is_unproved = (result.limit is None and result.caveat) or result.size_refusal is False
        facts = [] if is_unproved else [fact]
        if self._limit is not None and self._limit != accepted:
            self._intake.forget_limits()
        self._limit = accepted
        self._reading = Reading(facts=facts, notes=notes + ([result.caveat] if result.caveat else []))
        self._error = self._due_at = self._down_since = None

    def _sender(self, target: ProbeTarget) -> Callable[[int, str], Answer]:
        """A sender that registers each request, so that its log line is not counted as real traffic."""
        send, endpoint = Sender(target, DEFAULT_TIMEOUT), endpoint_of(target.path)
        header_bytes = KIB + len(target.path + target.query) + sum(map(len, target.headers.values()))

        def announce_and_send(size: int, content_type: str) -> Answer:
            sent = SentProbe(endpoint, size, header_bytes)
            self._intake.echoes.expect(sent)
            answer = send(size, content_type)
            sent.status = answer.status
            return answer

        return announce_and_send

    def _safe_maximum(self) -> int:
        """The largest body to send, given the memory left on the host and in the workers' cgroups."""
        limiting = {worker.cgroup for worker in self._latest.workers}
        pools = [
            pool for pool in self._latest.pools.values() if pool.id == HOST_MEMORY or pool.id in limiting
        ]
        return max(
            SMALL_BYTES,
            min([self._maximum, *(pool.available // FREE_MEMORY_PER_BODY_BYTE for pool in pools)]),
        )

    def _note_outage(self, message: str) -> float:
        """Keep the last result, which is still the best guess. Returns how long the server has been away."""
        self._down_since = self._down_since or time.monotonic()
        waited = time.monotonic() - self._down_since
        self._reading = replace(self._reading, notes=[f"waiting to probe; {message}"])
        self._error = message if waited > START_UP_SECONDS else None
        return waited

    def _pause(self, seconds: float) -> None:
        if self._closing.wait(seconds):
            raise _ClosedError
