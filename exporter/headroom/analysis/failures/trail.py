"""The last minute of every pool, at full resolution."""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import pairwise

from headroom.analysis.failures.report import Sample, Usage
from headroom.core.pools import WORKING_SET, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import MINUTE

RECENT_SECONDS = 10.0  # What counts as just before a failure.
MAX_WORKERS_SHOWN = 8
TIGHT_RATIO = 0.1


class RecentSamples:
    """Keeps each pool's recent samples and its workers' shares, as evidence for a failure's report."""

    def __init__(self) -> None:
        self._pools: dict[PoolId, tuple[Pool, deque[Sample]]] = {}
        self._shares: deque[tuple[float, Mapping[PoolId, Mapping[str, int]]]] = deque()
        self._dirty: dict[PoolId, tuple[float, int]] = {}  # A recent peak, and when that was.

    def update(self, snapshot: Snapshot) -> None:
        now = snapshot.time
        for pool in snapshot.pools.values():
            samples = self._pools[pool.id][1] if pool.id in self._pools else deque()
            self._pools[pool.id] = pool, samples
            time = round(snapshot.read_at.get(pool.id, now), 3)
            if not samples or time > samples[-1].time:
                samples.append(Sample(time, pool.used, pool.available))
            while len(samples) > 2 and samples[0].time < now - MINUTE:
                samples.popleft()
            if (dirty := pool.parts.get("dirty")) is not None:
                then, peak = self._dirty.get(pool.id, (now, 0))
                if dirty >= peak or now - then > 2 * RECENT_SECONDS:
                    self._dirty[pool.id] = now, dirty
        for gone in self._pools.keys() - snapshot.pools.keys():
            if self._pools[gone][1][-1].time < now - MINUTE:
                del self._pools[gone]
                self._dirty.pop(gone, None)
        self._shares.append((now, snapshot.shares))
        while len(self._shares) > 3 and self._shares[0][0] < now - RECENT_SECONDS:
            self._shares.popleft()

    def usage(self, pool_id: PoolId) -> Usage | None:
        """A pool's last minute with its largest workers, or None if it has no recent sample."""
        if pool_id not in self._pools:
            return None
        pool, samples = self._pools[pool_id]
        largest = sorted(self.peaks(pool_id).items(), key=lambda item: -item[1])[:MAX_WORKERS_SHOWN]
        return Usage(
            *pool_id,
            pool.capacity,
            tuple(samples),
            dict(largest),
            shared=pool.parts.get("shared", 0),
            dirty=self._dirty.get(pool_id, (0, 0))[1],
            left_behind=pool.left_behind,
        )

    def last_reading(self, pool_id: PoolId | None) -> Pool | None:
        return self._pools[pool_id][0] if pool_id and pool_id in self._pools else None

    def usages(self, *kinds: str) -> list[Usage]:
        """Of the pools that an allocation or a write can fail at."""
        pools = (pool for pool, _ in self._pools.values() if pool.id.kind in kinds)
        enforced = (pool.id for pool in pools if pool.id != WORKING_SET and not pool.is_pod_limit)
        return [usage for pool in enforced if (usage := self.usage(pool))]

    def peaks(self, pool: PoolId) -> dict[str, int]:
        """The most that each worker has held lately: a dying one's last reading is already falling."""
        peaks: dict[str, int] = {}
        for _, shares in self._shares:
            for worker, size in shares.get(pool, {}).items():
                peaks[worker] = max(size, peaks.get(worker, 0))
        return peaks


def last_moments(usage: Usage) -> tuple[Sample, ...]:
    """The samples of the last `RECENT_SECONDS`."""
    return usage.since(usage.samples[-1].time - RECENT_SECONDS)


def least_available(usage: Usage) -> int:
    """The least that was available in the last `RECENT_SECONDS`."""
    return min(sample.available for sample in last_moments(usage))


def tightest(usages: Iterable[Usage]) -> Usage | None:
    """Of pools that one allocation draws on, the one that it would exhaust first."""
    return min(usages, key=lambda usage: (least_available(usage), usage.limit), default=None)


def was_tight(usage: Usage) -> bool:
    """Whether the pool was nearly full at the end, or two samples from full at its fastest rate."""
    samples = last_moments(usage)
    fall = max((before.available - after.available for before, after in pairwise(samples)), default=0)
    return least_available(usage) <= max(TIGHT_RATIO * usage.limit, 2 * fall)
