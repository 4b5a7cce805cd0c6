"""Totals by endpoint, in bounded memory. Pure: the caller gives the time."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable

import msgspec

from headroom.core.facts.requests import BUCKETS, EndpointTraffic
from headroom.core.units import HOUR
from headroom.traffic.endpoints import OTHER, endpoint_of
from headroom.traffic.record import TOO_LARGE, Record

PERIODS_PER_WINDOW = 10
REJECTION_MEMORY_SECONDS = HOUR  # After this long without one, the limit may well have been raised.
MAX_PATH_LENGTH = 512
MAX_CACHED_PATHS = 2048  # Paths whose endpoint is cached, and endpoints that compete for a label.

_BODILESS_METHODS = frozenset(("GET", "HEAD", "OPTIONS", "DELETE"))
# What scanners get: redirects, refusals and unknown paths. None of it earns a label.
_UNLABELLED_STATUSES = frozenset((0, *range(300, 400), 401, 403, 404, 405, 444, 501))


class _Period(msgspec.Struct):
    """One endpoint's counts over a fraction of the window. A size of -1 means none."""

    start: float
    requests: int = 0
    rejections: int = 0
    largest: int = -1
    largest_accepted: int = -1


class _Endpoint:
    """One endpoint's size histogram, recent counts, and evidence of its limit."""

    def __init__(self, served: int = 0) -> None:
        self.source = ""
        self.bucket_counts = [0] * (len(BUCKETS) + 1)
        self.total_bytes = self.rejections = 0
        self.served = served  # Successful requests, which decide who keeps a label.
        self.largest_accepted = -1
        self.smallest_rejected: int | None = None
        self.rejected_at = 0.0
        self.periods: deque[_Period] = deque(maxlen=PERIODS_PER_WINDOW + 1)

    def add(self, record: Record, period_start: float) -> None:
        method, _, status, size, whole = record
        if not self.periods or self.periods[-1].start < period_start:
            self.periods.append(_Period(period_start))
        period = self.periods[-1]
        self.bucket_counts[bisect_left(BUCKETS, size)] += 1
        self.total_bytes += size
        period.requests += 1
        if whole and size > period.largest:
            period.largest = size
        if 200 <= status < 300:
            self.served += 1
            if size and method not in _BODILESS_METHODS:
                if size > period.largest_accepted:
                    period.largest_accepted = size
                if size > self.largest_accepted:
                    self.largest_accepted = size
        elif status == TOO_LARGE:
            self.rejections += 1
            period.rejections += 1

    def note_rejected_size(self, size: int, now: float, window: float) -> None:
        recently_accepted = max((period.largest_accepted for period in self._recent(now, window)), default=-1)
        if size <= recently_accepted:
            return  # Something other than its size was wrong with it.
        if size <= self.largest_accepted:  # The limit has been lowered.
            self.largest_accepted = max(recently_accepted, 0)
        self.smallest_rejected = min(size, self._smallest_valid_rejection(now) or size)
        self.rejected_at = now

    def absorb(self, other: "_Endpoint") -> None:
        self.bucket_counts = [a + b for a, b in zip(self.bucket_counts, other.bucket_counts, strict=True)]
        self.total_bytes += other.total_bytes
        self.rejections += other.rejections

    def summary(self, name: str, now: float, window: float) -> EndpointTraffic:
        recent = self._recent(now, window)
        return EndpointTraffic(
            endpoint=name,
            source=self.source,
            bucket_counts=tuple(self.bucket_counts),
            total_bytes=self.total_bytes,
            rejections=self.rejections,
            largest_accepted=_largest([self.largest_accepted]),
            smallest_rejected=self._smallest_valid_rejection(now),
            recent_requests=sum(period.requests for period in recent),
            recent_rejections=sum(period.rejections for period in recent),
            recent_largest=_largest(period.largest for period in recent),
            recent_largest_accepted=_largest(period.largest_accepted for period in recent),
        )

    def _recent(self, now: float, window: float) -> list[_Period]:
        oldest = now - window - window / PERIODS_PER_WINDOW
        return [period for period in self.periods if period.start > oldest]

    def _smallest_valid_rejection(self, now: float) -> int | None:
        is_refuted = (self.smallest_rejected or 0) <= self.largest_accepted
        is_stale = now - self.rejected_at > REJECTION_MEMORY_SECONDS
        return None if is_refuted or is_stale else self.smallest_rejected


def _largest(sizes: Iterable[int]) -> int | None:
    largest = max(sizes, default=-1)
    return largest if largest >= 0 else None


class TrafficTotals:
    """Counts requests by endpoint, for at most `max_endpoints`; the rest count as `other`.

    The first endpoints seen get the labels, and lose them to any that serve far more requests.
    """

    def __init__(self, max_endpoints: int, window: float) -> None:
        self._max_endpoints = max_endpoints
        self._window = window
        self._endpoints: dict[str, _Endpoint] = {}
        self._other = _Endpoint()
        self._names: dict[str, str] = {}
        self._candidates: dict[str, int] = {}
        self._least_served = 0  # A lower bound, recomputed only when a candidate passes it.

    def add(self, records: Iterable[Record], source: str, now: float) -> None:
        period_start = now - now % (self._window / PERIODS_PER_WINDOW)
        for record in records:
            _, path, status, size, whole = record
            path = path.partition("?")[0][:MAX_PATH_LENGTH]
            name = self._names.get(path) or self._name(path)
            endpoint = self._endpoints.get(name) or self._endpoint_or_other(name, status)
            endpoint.source = source
            endpoint.add(record, period_start)
            if status == TOO_LARGE and whole and endpoint is not self._other:
                endpoint.note_rejected_size(size, now, self._window)

    def summary(self, now: float) -> list[EndpointTraffic]:
        endpoints = sorted(self._endpoints.items())
        if self._other.source:
            endpoints.append((OTHER, self._other))
        return [endpoint.summary(name, now, self._window) for name, endpoint in endpoints]

    def label_of(self, path: str) -> str:
        """The endpoint under which a path's requests are counted now."""
        name = self._names.get(path) or self._name(path[:MAX_PATH_LENGTH])
        return name if name in self._endpoints else OTHER

    def forget_limits(self) -> None:
        """Clear the largest accepted and smallest rejected sizes, because the limit has changed."""
        for endpoint in (*self._endpoints.values(), self._other):
            endpoint.largest_accepted = min(endpoint.largest_accepted, 0)  # It is still in use.
            endpoint.smallest_rejected = None

    def _name(self, path: str) -> str:
        if len(self._names) >= MAX_CACHED_PATHS:
            self._names.clear()
        name = self._names[path] = endpoint_of(path)
        return name

    def _endpoint_or_other(self, name: str, status: int) -> _Endpoint:
        if name == OTHER or status in _UNLABELLED_STATUSES:
            return self._other
        if len(self._endpoints) < self._max_endpoints:
            return self._endpoints.setdefault(name, _Endpoint())
        if not 200 <= status < 300:
            return self._other
        if len(self._candidates) >= MAX_CACHED_PATHS:
            self._candidates = {key: count // 2 for key, count in self._candidates.items() if count > 1}
            if len(self._candidates) >= MAX_CACHED_PATHS // 2:
                self._candidates.clear()
        served = self._candidates[name] = self._candidates.get(name, 0) + 1
        if not self._evict_least_used(served):
            return self._other
        del self._candidates[name]
        return self._endpoints.setdefault(name, _Endpoint(served - 1))

    def _evict_least_used(self, served: int) -> bool:
        # Twice as many, so that two endpoints of equal use do not keep taking the label from each other.
        if served <= 2 * self._least_served:
            return False
        least_used = min(self._endpoints, key=lambda name: self._endpoints[name].served)
        self._least_served = self._endpoints[least_used].served
        if served <= 2 * self._least_served:
            return False
        displaced = self._endpoints.pop(least_used)
        self._other.absorb(displaced)
        self._other.source = self._other.source or displaced.source
        return True
