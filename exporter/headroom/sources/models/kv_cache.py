"""KV-cache use, from a server's own metrics."""

import math
import re
import time
from itertools import islice

from headroom.core.facts.models import KV_CACHE_SOURCE, KvCache
from headroom.core.snapshot import Snapshot
from headroom.core.text import url_origin
from headroom.core.units import MINUTE
from headroom.servers.registry import SERVERS
from headroom.sources.base import Reading, Source, SourceError

MAX_SERIES = 1024  # A server has a few for each engine.
START_UP_SECONDS = 30 * MINUTE  # These servers do not listen until the model is downloaded and loaded.

_METRICS = {name: server.kv_cache for name, server in SERVERS.items() if server.kv_cache}
_NAMES = tuple(name for metrics in _METRICS.values() for name in metrics.names)
_WANTED_LINE = re.compile(rf"^(?:{'|'.join(map(re.escape, _NAMES))}).{{0,4096}}".encode(), re.MULTILINE)


def _wanted_lines(page: bytes) -> str:
    """The few lines that matter. Thousands of histogram lines are not worth decoding or parsing."""
    lines = (match[0].rstrip() for match in islice(_WANTED_LINE.finditer(page), MAX_SERIES))
    return b"\n".join(lines).decode(errors="replace")


def parse_kv_cache(text: str) -> KvCache | None:
    from prometheus_client.parser import text_string_to_metric_families

    values: dict[str, list[float]] = {name: [] for name in _NAMES}
    for family in text_string_to_metric_families(_wanted_lines(text.encode())):
        for sample in family.samples:
            if sample.name in values and math.isfinite(sample.value):
                values[sample.name].append(sample.value)
    return next(filter(None, (metrics.read(values) for metrics in _METRICS.values())), None)


class KvCacheSource(Source):
    name = KV_CACHE_SOURCE
    period = 5.0

    def __init__(self, url: str) -> None:
        self._url = url
        self._servers: set[int] | None = None
        self._starting_until = 0.0

    def read(self, latest: Snapshot) -> Reading:
        from headroom.core.fetch import FetchError, fetch

        servers = {worker.pid for worker in latest.workers if worker.server in _METRICS}
        if servers != self._servers:
            self._servers, self._starting_until = servers, time.monotonic() + START_UP_SECONDS
        try:
            cache = parse_kv_cache(_wanted_lines(fetch(self._url, timeout=self.deadline - 1)))
        except FetchError as error:
            if error.status in (None, 502, 503) and time.monotonic() < self._starting_until:
                return Reading(notes=[f"waiting for the server to start: {error}"])
            raise SourceError(str(error)) from None
        except ValueError:
            cache = None
        if cache is None:
            whose = " or ".join(f"{SERVERS[name].title}'s" for name in _METRICS)
            raise SourceError(f"{url_origin(self._url)} has no KV-cache metrics; is it {whose} /metrics?")
        self._starting_until = 0.0
        return Reading(facts=[cache])
