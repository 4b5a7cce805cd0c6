"""One pool's peaks in, its request and limit out. A daemon, a recording and a fleet all come through here."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal, get_args

import msgspec

from headroom.analysis.sizing.peaks import Peaks
from headroom.core.pools import Kind
from headroom.core.units import DAY, HOUR, MIB, format_duration, format_size
from headroom.servers.registry import SERVERS

Confidence = Literal["low", "medium", "high"]
Use = Literal["memory", "device", "shared_memory", "disk"]

# The least margin over the peak, by the time watched. A short look misses the busiest hour. The smallest
# leaves the tenth of the limit under which HeadroomPeaksNearLimit warns.
LEAST_MARGINS = ((6 * HOUR, 0.12), (HOUR, 0.15), (0, 0.25))
SCATTER_FACTOR = 2  # For steady growth, this covers as long again as was watched.
MOST_MARGIN = 0.5
VOLUME_MARGIN = 0.25  # Leaves 20 % free, which is more than the 15 % at which a kubelet evicts.
RAN_OUT_MARGIN = 0.25  # Over the limit that was hit, since the need itself was never seen.
FULL_RATIO = 0.995
DISK_GROWTH_SECONDS = 30 * DAY
LEAST_TREND_SECONDS = 6 * HOUR  # A shorter fill is probably a download.
LEAST_SHARED_MEMORY = 64 * MIB  # Docker's default.
SURE_SECONDS, FAIRLY_SURE_SECONDS = 7 * DAY, 6 * HOUR
STEADY_SCATTER, ERRATIC_SCATTER = 0.05, 0.25
ROUNDING_BITS = 8  # Sizes are rounded up to a MiB or, if more, by at most one part in 2^8.


class WorkerLoad(msgspec.Struct, frozen=True):
    """A server's like workers in one pool."""

    count: int
    most_bytes: int  # What one more may take: the largest one's peak, shared pages included.
    least_bytes: int  # What one fewer would surely free.


class Observed(msgspec.Struct, frozen=True):
    """What is known of one pool, or of the same pool in each replica of a workload."""

    kind: Kind
    pool: str
    use: Use
    peaks: Peaks
    capacity: int | None = None
    mapped_bytes: int = 0  # Files that are mapped, such as weights. Reclaimable, but only by thrashing.
    was_killed: bool = False
    preallocated: bool = False  # Its server takes a share of the device, whatever it needs.
    workers: WorkerLoad | None = None
    remark: str = ""
    in_bytes: bool = True  # Otherwise amounts are in a recording's own unit.


class PoolSize(msgspec.Struct, frozen=True, kw_only=True):
    """What to set for one pool, and why."""

    kind: str
    pool: str
    use: Use
    peak_bytes: int
    request_bytes: int | None  # Only memory has a request.
    limit_bytes: int | None  # Null if usage says nothing of the need.
    basis: str
    capacity_bytes: int | None = None  # The limit now.
    observed_seconds: float = 0.0
    confidence: Confidence = "low"
    max_workers: int | None = None  # The most that the limit now allows.
    smaller_gpu: str | None = None  # The smallest card that would do, if it is smaller than this one.
    workload: str | None = None  # In a fleet.
    instances: int = 1
    in_bytes: bool = True


def use_of(kind: str, path: str) -> Use:
    if kind == "volume":
        return "shared_memory" if path.endswith("/dev/shm") else "disk"
    return "device" if kind in ("gpu", "neuron") else "memory"


def listing_order(size: PoolSize) -> tuple[str, int]:
    """By workload, and within one from memory to disks."""
    return size.workload or "", get_args(Use).index(size.use)


def any_preallocates(servers: Iterable[str | None]) -> bool:
    return any(SERVERS[name].loader.preallocates for name in servers if name and name in SERVERS)


def size_pool(seen: Observed) -> PoolSize:
    peak = seen.peaks.highest
    need = peak + _mapped(seen)
    limit = None if seen.preallocated else _round_up(_limit(seen, need), seen.in_bytes)
    return PoolSize(
        kind=seen.kind,
        pool=seen.pool,
        use=seen.use,
        peak_bytes=peak,
        request_bytes=_request(seen, need),
        limit_bytes=limit,
        basis=" ".join(_reasons(seen)),
        capacity_bytes=seen.capacity,
        observed_seconds=round(seen.peaks.seconds, 1),
        confidence=_confidence(seen),
        max_workers=_max_workers(seen, need),
        in_bytes=seen.in_bytes,
    )


def _mapped(seen: Observed) -> int:
    """Mapped files give way at a peak, so the two together never took more than the limit."""
    if seen.capacity is None:
        return seen.mapped_bytes
    return min(seen.mapped_bytes, max(seen.capacity - seen.peaks.highest, 0))


def _ran_out(seen: Observed) -> bool:
    is_full = seen.capacity is not None and seen.peaks.highest >= FULL_RATIO * seen.capacity
    return seen.was_killed or is_full


def _margin(seen: Observed) -> float:
    if seen.use == "disk":
        return VOLUME_MARGIN
    least = next(margin for seconds, margin in LEAST_MARGINS if seen.peaks.seconds >= seconds)
    if seen.use == "shared_memory":
        least = VOLUME_MARGIN
    return max(least, min(SCATTER_FACTOR * seen.peaks.scatter, MOST_MARGIN))


def _disk_growth(seen: Observed) -> float:
    is_trend = seen.use == "disk" and seen.peaks.seconds >= LEAST_TREND_SECONDS
    return seen.peaks.growth_rate * DISK_GROWTH_SECONDS if is_trend else 0.0


def _limit(seen: Observed, need: int) -> float:
    limit = (need + _disk_growth(seen)) * (1 + _margin(seen))
    if seen.capacity and _ran_out(seen):
        limit = max(limit, seen.capacity * (1 + RAN_OUT_MARGIN))
    return max(limit, LEAST_SHARED_MEMORY) if seen.use == "shared_memory" and seen.in_bytes else limit


def _request(seen: Observed, need: int) -> int | None:
    """The peak: a kubelet that is short of memory first evicts the pods that are over their requests."""
    if seen.use != "memory":
        return None
    return _round_up(max(need, seen.capacity or 0) if _ran_out(seen) else need, seen.in_bytes)


def _round_up(amount: float, in_bytes: bool) -> int:
    step = max(MIB, 1 << max(int(amount).bit_length() - 1 - ROUNDING_BITS, 0)) if in_bytes else 1
    return max(math.ceil(round(amount, 6) / step), 1) * step


def _confidence(seen: Observed) -> Confidence:
    peaks = seen.peaks
    is_leaking = seen.use != "disk" and peaks.growth_rate > 0
    is_erratic = seen.use != "disk" and peaks.scatter > ERRATIC_SCATTER
    if _ran_out(seen) or seen.preallocated or is_leaking or is_erratic or peaks.seconds < FAIRLY_SURE_SECONDS:
        return "low"
    return "high" if peaks.seconds >= SURE_SECONDS and peaks.scatter <= STEADY_SCATTER else "medium"


def _max_workers(seen: Observed, need: int) -> int | None:
    workers = seen.workers
    if not (workers and seen.capacity and workers.least_bytes) or seen.preallocated or _ran_out(seen):
        return None
    spare = seen.capacity / (1 + _margin(seen)) - need
    each = workers.most_bytes if spare >= 0 else workers.least_bytes
    return max(workers.count + math.floor(spare / each), 0)


def _reasons(seen: Observed) -> Iterator[str]:
    peaks = seen.peaks

    def amount(value: float) -> str:
        return format_size(value) if seen.in_bytes else f"{value:,.0f}"

    watched = f"a peak of {amount(peaks.highest)} in {format_duration(peaks.seconds)}"
    if seen.preallocated:
        yield f"It had {watched}, but its server takes a share of any device for its cache."
        yield "Ask `headroom check --gpu NAME -- COMMAND` whether a smaller one would do."
        return
    mapped = f", with {amount(_mapped(seen))} of mapped files" if _mapped(seen) else ""
    yield f"From {watched}{mapped}, plus {100 * _margin(seen):.0f} %."
    if _ran_out(seen):
        yield f"It ran out, so its need was not seen: this is at least {100 * RAN_OUT_MARGIN:.0f} % more."
    if _disk_growth(seen):
        yield f"It grows by {amount(peaks.growth_rate * DAY)} a day, and 30 days of that are added."
    elif peaks.growth_rate:
        yield f"It is still growing, by {amount(peaks.growth_rate * HOUR)} an hour, so no limit may hold."
    elif seen.use != "disk" and SCATTER_FACTOR * peaks.scatter > LEAST_MARGINS[0][1]:
        yield f"Its peaks vary: a typical one is {100 * peaks.scatter:.0f} % lower."
    if peaks.seconds < FAIRLY_SURE_SECONDS:
        yield "That is a short look: make sure that it took in the start-up and the heaviest traffic."
    if seen.remark:
        yield seen.remark
