"""The largest request to each endpoint that fits in the memory that there is now."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from headroom.analysis.request_cost.curve import THREAD_HEAP_BYTES, CostCurve, fit_cost
from headroom.core.facts.request_peaks import PeakSample, RequestPeaks
from headroom.core.facts.worker_memory import WorkerMemory
from headroom.core.pools import HOST_MEMORY
from headroom.core.snapshot import Snapshot
from headroom.core.units import MINUTE
from headroom.middleware import ADDRESS_SPACE, ANONYMOUS, DEVICE_PREFIX, LIVE

MARGIN = 0.97
ARENA_STEP_BYTES = 2 * THREAD_HEAP_BYTES  # What glibc maps for an instant, to align a new heap.
SMOOTHED_SNAPSHOTS = 5  # A worker and its pool are not read at the same instant.
FIRST_REFIT_SECONDS = 0.1
REFIT_BACKOFF = 1.1  # A fit takes milliseconds, so a curve is redone less often as it settles.
MAX_REFIT_SECONDS = 5 * MINUTE

SeriesKey = tuple[str, str]  # An endpoint and a resource.


@dataclass(frozen=True, slots=True)
class SafeSize:
    """The largest request that fits now, and what that rests on."""

    bytes: int
    bound: str  # What a larger one would exhaust: a pool, or a worker's address space.
    room_bytes: int  # What that leaves above the worker's level at rest.
    largest_seen_bytes: int
    largest_seen_cost_bytes: int
    is_superlinear: bool
    concurrency: int  # It allows for this many requests at once: itself, and others of their usual sizes.


class _Ceiling(NamedTuple):
    level: int  # The highest that a process's use of a resource can go.
    bound: str


@dataclass(slots=True)
class _FittedSeries:
    due: float
    pause: float = FIRST_REFIT_SECONDS
    fitted: Sequence[PeakSample] = ()
    curve: CostCurve | None = None

    def wants_refit(self, samples: Sequence[PeakSample], now: float) -> bool:
        """Both are in order of size. A request much larger than any before is news that cannot wait."""
        if not samples or not self.fitted:
            return bool(samples)
        return samples[-1].size > 1.2 * self.fitted[-1].size or (now >= self.due and samples != self.fitted)


class SafeSizeAnalysis:
    """Keeps a cost curve for each endpoint and resource, and holds them against the room that is left."""

    def __init__(self) -> None:
        self._series: dict[SeriesKey, _FittedSeries] = {}
        self._recent: dict[str, deque[SafeSize]] = {}

    def update(self, snapshot: Snapshot) -> dict[str, SafeSize]:
        self._refit(snapshot.facts_of(RequestPeaks), snapshot.time)
        curves: dict[str, dict[str, CostCurve]] = {}
        for (endpoint, resource), series in self._series.items():
            if series.curve:
                curves.setdefault(endpoint, {})[resource] = series.curve
        before, self._recent = self._recent, {}
        for endpoint, by_resource in curves.items():
            if safe := _safe_size(endpoint, by_resource, snapshot):
                self._recent[endpoint] = before.get(endpoint) or deque(maxlen=SMOOTHED_SNAPSHOTS)
                self._recent[endpoint].append(safe)
        return {
            endpoint: sorted(recent, key=lambda safe: safe.bytes)[(len(recent) - 1) // 2]
            for endpoint, recent in self._recent.items()
        }

    def _refit(self, facts: Sequence[RequestPeaks], now: float) -> None:
        """Fit the one series that has waited longest."""
        samples = {(fact.endpoint, fact.resource): fact.samples for fact in facts}
        self._series = {key: self._series.get(key) or _FittedSeries(now) for key in samples}
        changed = [key for key, each in self._series.items() if each.wants_refit(samples[key], now)]
        if changed:
            key = min(changed, key=lambda key: self._series[key].due)
            series = self._series[key]
            series.fitted, series.curve = samples[key], fit_cost(samples[key])
            series.due, series.pause = (
                now + series.pause,
                min(MAX_REFIT_SECONDS, REFIT_BACKOFF * series.pause),
            )


def _safe_size(endpoint: str, curves: dict[str, CostCurve], snapshot: Snapshot) -> SafeSize | None:
    """The least over the processes that serve the endpoint. Unknown if any of their limits is."""
    found = []
    for process in snapshot.facts_of(WorkerMemory):
        if not any(each.endpoint == endpoint for each in process.endpoints):
            continue
        for resource, curve in _telling_curves(curves, process).items():
            rest, ceilings = process.rest[resource], list(_ceilings(resource, process, snapshot))
            if resource in (ANONYMOUS, LIVE):
                untouched = process.rest.get(ADDRESS_SPACE, rest) - process.rest.get(ANONYMOUS, rest)
                ceilings += [_Ceiling(c.level - untouched, c.bound) for c in _address_space(process)]
            if None in ceilings:
                return None
            if ceiling := min(filter(None, ceilings), default=None):
                found.append(_within(ceiling, curve, rest))
    return min(filter(None, found), key=lambda safe: safe.bytes, default=None)


def _telling_curves(curves: dict[str, CostCurve], process: WorkerMemory) -> dict[str, CostCurve]:
    """Leaves out those that only repeat another, with the allocator's noise on top."""
    curves = {resource: curve for resource, curve in curves.items() if resource in process.rest}
    touched = max((curves[r].slope + curves[r].waste for r in (ANONYMOUS, LIVE) if r in curves), default=0)
    if ADDRESS_SPACE in curves and curves[ADDRESS_SPACE].slope < touched + ARENA_STEP_BYTES:
        del curves[ADDRESS_SPACE]
    if LIVE in process.rest:  # Anonymous memory also holds what other endpoints have freed.
        curves.pop(ANONYMOUS, None)
    return curves


def _within(ceiling: _Ceiling, curve: CostCurve, rest: int) -> SafeSize | None:
    size = curve.largest_within(ceiling.level, rest)
    if size is None:
        return None
    return SafeSize(
        bytes=int(MARGIN * size),
        bound=ceiling.bound,
        room_bytes=max(0, ceiling.level - rest),
        largest_seen_bytes=curve.shape.unit,
        largest_seen_cost_bytes=int(curve.slope + curve.waste),
        is_superlinear=bool(curve.shape.square or curve.shape.cube),
        concurrency=1 + len(curve.usual_others),
    )


def _ceilings(resource: str, process: WorkerMemory, snapshot: Snapshot) -> Iterator[_Ceiling | None]:
    """Each limit on a process's use of a resource, or None for one that cannot be read."""
    if resource == ADDRESS_SPACE:
        yield from _address_space(process)
    elif resource in (ANONYMOUS, LIVE):
        yield from _host_ceilings(process, snapshot)
    for device in process.devices:
        if resource == f"{DEVICE_PREFIX}{device.index}":
            pool = snapshot.pools.get(device.pool) if device.pool else None
            usable = device.reserved - device.inactive_split  # PyTorch reuses its cache, but for fragments.
            yield _Ceiling(usable + pool.available, str(pool.id)) if pool else None


def _address_space(process: WorkerMemory) -> Iterator[_Ceiling]:
    if process.address_space_limit is not None:
        yield _Ceiling(process.address_space_limit, f"the address space of {process.worker} (RLIMIT_AS)")


def _host_ceilings(process: WorkerMemory, snapshot: Snapshot) -> Iterator[_Ceiling | None]:
    worker = next((worker for worker in snapshot.workers if worker.name == process.worker), None)
    if worker is None:
        yield None
        return
    # The report may be a second old, which during a request is a long time. The RSS is as new as the pool.
    held = worker.rss - process.mapped if worker.pids == (process.pid,) else process.anonymous
    for pool_id in filter(None, (HOST_MEMORY, worker.cgroup)):
        pool = snapshot.pools.get(pool_id)
        yield _Ceiling(held + pool.available, str(pool_id)) if pool else None
