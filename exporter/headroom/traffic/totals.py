"""Totals by endpoint, in bounded memory. Pure: the caller gives the time."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from headroom.core.facts.requests import BUCKETS, EndpointTraffic
from headroom.core.units import HOUR
from headroom.traffic.endpoints import OTHER, endpoint_of
from headroom.traffic.record import TOO_LARGE, Record

SLOTS_PER_WINDOW = 10
REJECTION_MEMORY_SECONDS = HOUR  # After this long without one, the limit may well have been raised.
MAX_PATH_LENGTH = 512
MAX_REMEMBERED = 2048  # Paths whose endpoint is cached, and endpoints that compete for a label.

_BODILESS_METHODS = frozenset(("GET", "HEAD", "OPTIONS", "DELETE"))
# What scanners get: redirects, refusals and unknown paths. None of it earns a label.
_UNLABELLED_STATUSES = frozenset((0, *range(300, 400), 401, 403, 404, 405, 444, 501))


@dataclass(slots=True)
class _TimeBucket:
    start: float
    requests: int = 0
    rejections: int = 0
    largest: int = -1
    largest_accepted: int = -1


class _Endpoint:
    def __init__(self, served: int = 0) -> None:
        self.source = ""
        self.bucket_counts = [0] * (len(BUCKETS) + 1)
        self.total_bytes = self.rejections = 0
        self.served = served  # Successful requests, which decide who keeps a label.
        self.largest_accepted = -1
        self.smallest_rejected: int | None = None
        self.rejected_at = 0.0
        self.slots: deque[_TimeBucket] = deque(maxlen=SLOTS_PER_WINDOW + 1)

    def add(self, record: Record, slot_start: float) -> None:
        method, _, status, size, whole = record
        if not self.slots or self.slots[-1].start < slot_start:
            self.slots.append(_TimeBucket(slot_start))
        slot = self.slots[-1]
        self.bucket_counts[bisect_left(BUCKETS, size)] += 1
        self.total_bytes += size
        slot.requests += 1
        if whole and size > slot.largest:
            slot.largest = size
        if 200 <= status < 300:
            self.served += 1
            if size and method not in _BODILESS_METHODS:
                if size > slot.largest_accepted:
                    slot.largest_accepted = size
                if size > self.largest_accepted:
                    self.largest_accepted = size
        elif status == TOO_LARGE:
            self.rejections += 1
            slot.rejections += 1

    def note_rejected_size(self, size: int, now: float, window: float) -> None:
        recently_accepted = max((slot.largest_accepted for slot in self._recent(now, window)), default=-1)
        if size <= recently_accepted:
            return  # Something other than its size was wrong with it.
        if size <= self.largest_accepted:  # The limit has been lowered.
            self.largest_accepted = max(recently_accepted, 0)
        self.smallest_rejected = min(size, self._standing_rejection(now) or size)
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
            smallest_rejected=self._standing_rejection(now),
            recent_requests=sum(slot.requests for slot in recent),
            recent_rejections=sum(slot.rejections for slot in recent),
            recent_largest=_largest(slot.largest for slot in recent),
            recent_largest_accepted=_largest(slot.largest_accepted for slot in recent),
        )

    def _recent(self, now: float, window: float) -> list[_TimeBucket]:
        oldest = now - window - window / SLOTS_PER_WINDOW
        return [slot for slot in self.slots if slot.start > oldest]

    def _standing_rejection(self, now: float) -> int | None:
        is_refuted = (self.smallest_rejected or 0) <= self.largest_accepted
        is_stale = now - self.rejected_at > REJECTION_MEMORY_SECONDS
        return None if is_refuted or is_stale else self.smallest_rejected


def _largest(sizes: Iterable[int]) -> int | None:
    largest = max(sizes, default=-1)
    return largest if largest >= 0 else None


class TrafficTotals:
    """Labels go to the first endpoints seen, and then to whichever serve the most requests."""

    def __init__(self, max_endpoints: int, window: float) -> None:
        self._max_endpoints = max_endpoints
        self._window = window
        self._endpoints: dict[str, _Endpoint] = {}
        self._other = _Endpoint()
        self._names: dict[str, str] = {}
        self._candidates: dict[str, int] = {}
        self._least_served = 0  # Never above the truth, which is looked up only when this is passed.

    def add(self, records: Iterable[Record], source: str, now: float) -> None:
        slot_start = now - now % (self._window / SLOTS_PER_WINDOW)
        for record in records:
            _, path, status, size, whole = record
            path = path.partition("?")[0][:MAX_PATH_LENGTH]
            name = self._names.get(path) or self._name(path)
            endpoint = self._endpoints.get(name) or self._admit(name, status)
            endpoint.source = source
            endpoint.add(record, slot_start)
            if status == TOO_LARGE and whole and endpoint is not self._other:
                endpoint.note_rejected_size(size, now, self._window)

    def summary(self, now: float) -> list[EndpointTraffic]:
        endpoints = sorted(self._endpoints.items())
        if self._other.source:
            endpoints.append((OTHER, self._other))
        return [endpoint.summary(name, now, self._window) for name, endpoint in endpoints]

    def forget_limits(self) -> None:
        """The limit has changed, so what was accepted or rejected until now says nothing about it."""
        for endpoint in (*self._endpoints.values(), self._other):
            endpoint.largest_accepted = min(endpoint.largest_accepted, 0)  # It is still in use.
            endpoint.smallest_rejected = None

    def _name(self, path: str) -> str:
        if len(self._names) >= MAX_REMEMBERED:
            self._names.clear()
        name = self._names[path] = endpoint_of(path)
        return name

    def _admit(self, name: str, status: int) -> _Endpoint:
        if name == OTHER or status in _UNLABELLED_STATUSES:
            return self._other
        if len(self._endpoints) < self._max_endpoints:
            return self._endpoints.setdefault(name, _Endpoint())
        if not 200 <= status < 300:
            return self._other
        if len(self._candidates) >= MAX_REMEMBERED:
            self._candidates = {key: count // 2 for key, count in self._candidates.items() if count > 1}
            if len(self._candidates) >= MAX_REMEMBERED // 2:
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
