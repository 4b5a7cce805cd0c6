"""Finds and reads the metrics that servers serve themselves."""

import http.client
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from headroom.core.units import MIB
from headroom.core.workers import Worker
from headroom.servers.metrics_page import MetricsPage
from headroom.servers.registry import SERVERS
from headroom.sources.base import SourceError
from headroom.sources.server_files import settings_of

MAX_SERIES = 1024  # A server has a few for each engine.
MAX_PAGE_BYTES = 16 * MIB
TIMEOUT_SECONDS = 25.0  # A busy Python server takes seconds to write its page.
_CHUNK_BYTES = 256 * 1024


class MetricNames:
    """Picks a few series out of a page. Thousands of histogram lines are not worth decoding or parsing."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._line = re.compile(rf"^(?:{'|'.join(map(re.escape, names))}).{{0,4096}}".encode(), re.MULTILINE)

    def lines(self, page: bytes) -> str:
        lines = (match[0].rstrip() for match in islice(self._line.finditer(page), MAX_SERIES))
        return b"\n".join(lines).decode(errors="replace")

    def values(self, text: str) -> dict[str, list[float]]:
        """Those of every series, by name. Raises ValueError if a wanted line is malformed."""
        from prometheus_client.parser import text_string_to_metric_families

        values: dict[str, list[float]] = {name: [] for name in self._names}
        for family in text_string_to_metric_families(self.lines(text.encode())):
            for sample in family.samples:
                if sample.name in values and math.isfinite(sample.value):
                    values[sample.name].append(sample.value)
        return values


class LocalPage(NamedTuple):
    """A page on loopback. Unlike `core.fetch`, this follows no redirect and takes no proxy."""

    host: str
    port: int
    path: str

    def read(self, names: MetricNames) -> dict[str, list[float]]:
        try:
            with closing(http.client.HTTPConnection(self.host, self.port, TIMEOUT_SECONDS)) as connection:
                connection.request("GET", self.path)
                response = connection.getresponse()
                # Anyone can start a process under a server's name, so a page that was found gets no secret.
                if response.status == http.HTTPStatus.UNAUTHORIZED:
                    raise SourceError(f"port {self.port} asks for a token, which headroom does not send")
                if response.status != http.HTTPStatus.OK:
                    raise SourceError(f"port {self.port} answered {self.path} with status {response.status}")
                return names.values("\n".join(map(names.lines, _whole_lines(response))))
        except (OSError, http.client.HTTPException, ValueError):
            raise SourceError(f"port {self.port} did not answer {self.path} with metrics") from None


def _whole_lines(response: http.client.HTTPResponse) -> Iterator[bytes]:
    for _ in range(MAX_PAGE_BYTES // _CHUNK_BYTES):
        if not (chunk := response.read(_CHUNK_BYTES)):
            return
        yield chunk + response.readline(_CHUNK_BYTES)


def declared_page(worker: Worker) -> MetricsPage | None:
    """If this is the process of its server whose settings say where the metrics are."""
    page = server.metrics_page if (server := SERVERS.get(worker.server or "")) else None
    return page if page and page.role == worker.role and not worker.container else None


def find_page(proc: Path, worker: Worker, workers: Sequence[Worker]) -> LocalPage | None:
    """None if the server has no page. Raises SourceError if it should have, but is not listening for it."""
    from headroom.sources.listeners import loopback_host

    page = declared_page(worker)
    if not page or not (port := page.port(settings_of(proc, worker))):
        return None
    names = {other.name for other in workers if other.server == worker.server}
    pids = [pid for w in workers if (w.helpers_of or w.name) in names for pid in w.pids or (w.pid,)]
    if not (host := loopback_host(proc, dict.fromkeys([worker.pid, *pids]), port)):
        raise SourceError(f"it cannot be seen listening on port {port} of this network's loopback")
    return LocalPage(host, port, page.path)
