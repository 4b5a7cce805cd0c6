"""KV-cache use, from a server's own metrics."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from headroom.core.facts.models import KV_CACHE_SOURCE, KvCache
from headroom.core.snapshot import Snapshot
from headroom.core.text import url_origin
from headroom.core.units import MINUTE
from headroom.core.workers import Worker
from headroom.servers.registry import SERVERS
from headroom.sources.base import Reading, Source, SourceError
from headroom.sources.metrics_pages import TIMEOUT_SECONDS, MetricNames, declared_page, find_page

MAX_PAGES = 8
RETRY_SECONDS = 1 * MINUTE  # Each request for a page that is not there is a line in the server's log.
START_UP_SECONDS = 30 * MINUTE  # These servers do not listen until the model is downloaded and loaded.

_METRICS = {name: server.kv_cache for name, server in SERVERS.items() if server.kv_cache}
_NAMES = MetricNames([name for metrics in _METRICS.values() for name in metrics.names])


def _cache_of(values: Mapping[str, Sequence[float]]) -> KvCache | None:
    return next(filter(None, (metrics.read(values) for metrics in _METRICS.values())), None)


def parse_kv_cache(text: str) -> KvCache | None:
    return _cache_of(_NAMES.values(text))


class KvCacheSource(Source):
    """From the page that `model.metrics_url` names."""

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
            cache = parse_kv_cache(_NAMES.lines(fetch(self._url, timeout=self.deadline - 1)))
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


class _Attempts(msgspec.Struct):
    """What came of asking one server."""

    has_answered: bool = False
    preemptions: int | None = None
    retry_at: float = 0.0
    note: str | None = None


class FoundKvCacheSource(Source):
    """From the pages that servers' command lines lead to. Of several caches, the fullest is reported."""

    name = KV_CACHE_SOURCE
    period = 5.0
    deadline = 2 * TIMEOUT_SECONDS

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._attempts: dict[int, _Attempts] = {}  # By PID.
        self._earlier_preemptions = (
            0  # Of servers that have ended while others ran, so that the sum never falls.
        )

    def read(self, latest: Snapshot) -> Reading:
        fronts = [worker for worker in latest.workers if _may_have_cache(worker)][:MAX_PAGES]
        before = self._attempts
        self._attempts = {worker.pid: before.pop(worker.pid, _Attempts()) for worker in fronts}
        self._earlier_preemptions += sum(ended.preemptions or 0 for ended in before.values())
        if not any(attempts.has_answered for attempts in self._attempts.values()):
            self._earlier_preemptions = 0
        caches = [cache for worker in fronts if (cache := self._ask(worker, latest))]
        notes = [attempts.note for attempts in self._attempts.values() if attempts.note]
        if not caches:
            return Reading(notes=notes)
        counts = [cache.preemptions for cache in caches if cache.preemptions is not None]
        preemptions = self._earlier_preemptions + sum(counts) if counts else None
        return Reading(facts=[KvCache(max(cache.used_ratio for cache in caches), preemptions)], notes=notes)

    def _ask(self, worker: Worker, latest: Snapshot) -> KvCache | None:
        """Silence is an error only from a server that has answered before: nobody asked for this."""
        attempts, page = self._attempts[worker.pid], None
        if time.monotonic() < attempts.retry_at:
            return None
        try:
            if not (page := find_page(self._proc, worker, latest.workers)):
                return None
            if not (cache := _cache_of(page.read(_NAMES))):
                raise SourceError(f"{page.path} on port {page.port} does not state it")
        except SourceError as error:
            problem = f"the KV cache of {worker.name} is unknown: {error}"
            if attempts.has_answered:
                raise SourceError(problem) from None
            hint = page and (declared := declared_page(worker)) and declared.how_to_enable
            attempts.note = f"{problem}; {hint or 'if that lasts, set model.metrics_url'}"
            attempts.retry_at = time.monotonic() + RETRY_SECONDS if page else 0.0
            return None
        attempts.has_answered, attempts.preemptions, attempts.note = True, cache.preemptions, None
        return cache


def _may_have_cache(worker: Worker) -> bool:
    server = SERVERS.get(worker.server or "")
    return bool(server and (server.kv_cache or server.configures_engine) and declared_page(worker))
