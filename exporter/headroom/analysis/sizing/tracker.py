"""Sizes the daemon's pools from their history, every so often."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec

from headroom.analysis.forecast.history import UsageHistory
from headroom.analysis.sizing.advice import (
    Observed,
    PoolSize,
    WorkerLoad,
    any_preallocates,
    listing_order,
    size_pool,
    use_of,
)
from headroom.analysis.sizing.peaks import SIZED_SECONDS, Peaks
from headroom.core.facts.memory import OomKills
from headroom.core.pools import HOST_MEMORY, WORKING_SET, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import MINUTE
from headroom.core.workers import Worker
from headroom.servers.registry import SERVERS

SIZED_KINDS = ("host", "cgroup", "gpu", "neuron", "volume")
UNLIMITED_WORKERS = "workers"  # Stands for the container that workers under no limit would need.
LONGEST_PERIOD_SECONDS = 5 * MINUTE
SHORTEST_PERIOD_SECONDS = 2.0
PERIOD_SHARE = 0.25  # Of the time watched.
HELD_SECONDS = 5 * MINUTE  # Weights that are mapped for less were on their way to a device.
IN_USE_RATIO = 0.1
KILL_SAMPLES = 4  # The one that shows a kill, and those that led up to it.
WHOLE_MACHINE = "This is the whole machine's RAM, with every other process."
SUMMED_RSS = "This sums the RSS of the workers that have no limit, so pages that they share count in each."

History = Callable[[PoolId, float], Sequence[tuple[float, int]]]


class _KeptMapped(msgspec.Struct):
    """What a cgroup keeps mapped: the most that lasted a whole period or, if more, what it has now."""

    since: float
    least: int  # In the period that began then.
    latest: int = 0
    held: int = 0
    held_at: float = 0.0

    def add(self, time: float, size: int) -> None:
        self.least, self.latest = min(self.least, size), size
        if time - self.since >= HELD_SECONDS:
            if self.least >= self.held or time - self.held_at > SIZED_SECONDS:
                self.held, self.held_at = self.least, time
            self.since, self.least = time, size

    @property
    def size(self) -> int:
        return max(self.held, self.latest)


class SizingAnalysis:
    """Keeps what a pool's history lacks: its workers' peaks, its mapped files and its kills."""

    def __init__(self) -> None:
        self.sizes: tuple[PoolSize, ...] = ()
        self._unlimited = UsageHistory()
        self._worker_peaks: dict[tuple[PoolId, str], int] = {}
        self._mapped: dict[PoolId, _KeptMapped] = {}
        self._preallocated_at: dict[PoolId, float] = {}  # Its peak outlasts the server.
        self._kills: dict[PoolId, int] = {}
        self._killed: dict[PoolId, tuple[float, int]] = {}  # When, and under what limit.
        self._recent: deque[Mapping[PoolId, Pool]] = deque(maxlen=KILL_SAMPLES)
        self._started_at: float | None = None
        self._time = self._due_at = float("-inf")

    def update(self, snapshot: Snapshot, history: History) -> tuple[PoolSize, ...]:
        if snapshot.time > self._time:
            self._time = snapshot.time
            self._note(snapshot)
        if snapshot.time >= self._due_at:
            self.refresh(snapshot, history)
        return self.sizes

    def refresh(self, snapshot: Snapshot, history: History) -> tuple[PoolSize, ...]:
        """Size every pool now."""
        now = snapshot.time
        self._started_at = now if self._started_at is None else self._started_at
        period = max(SHORTEST_PERIOD_SECONDS, PERIOD_SHARE * (now - self._started_at))
        self._due_at = now + min(period, LONGEST_PERIOD_SECONDS)
        self._forget_the_gone(snapshot)
        self.sizes = tuple(sorted(map(size_pool, self._observed(snapshot, history)), key=listing_order))
        return self.sizes

    def _note(self, snapshot: Snapshot) -> None:
        if unlimited := sum(worker.rss for worker in snapshot.workers if worker.cgroup is None):
            self._unlimited.add(snapshot.time, 0, unlimited)
        peaks = self._worker_peaks
        for pool, shares in snapshot.shares.items():
            for name, size in shares.items():
                if size > peaks.get((pool, name), 0):
                    peaks[pool, name] = size
        for pool_id in {worker.cgroup for worker in snapshot.workers}:
            if pool_id and (limited := snapshot.pools.get(pool_id)):
                size = limited.parts.get("mapped_files", 0)
                if pool_id not in self._mapped:
                    self._mapped[pool_id] = _KeptMapped(snapshot.time, size)
                self._mapped[pool_id].add(snapshot.time, size)
        self._recent.append(snapshot.pools)
        for kills in snapshot.facts_of(OomKills):
            is_new = kills.count > self._kills.get(kills.pool, kills.count)
            if is_new and kills.pool.kind == "cgroup" and self._met_own_limit(kills.pool):
                self._killed[kills.pool] = snapshot.time, snapshot.pools[kills.pool].capacity
                self._due_at = snapshot.time
            self._kills[kills.pool] = kills.count

    def _met_own_limit(self, cgroup: PoolId) -> bool:
        """A cgroup also counts the kills that a shortage on the host causes. The tighter one ran out."""
        own, host = (
            min((pools[pool].available for pools in self._recent if pool in pools), default=float("inf"))
            for pool in (cgroup, HOST_MEMORY)
        )
        return cgroup in self._recent[-1] and own <= host

    def _forget_the_gone(self, snapshot: Snapshot) -> None:
        pools = snapshot.pools.keys() | snapshot.unknown_pools
        names = {worker.name for worker in snapshot.workers}
        self._worker_peaks = {key: peak for key, peak in self._worker_peaks.items() if key[1] in names}
        self._mapped = {pool: size for pool, size in self._mapped.items() if pool in pools}
        self._kills = {pool: count for pool, count in self._kills.items() if pool in pools}
        since = snapshot.time - SIZED_SECONDS
        self._preallocated_at = {pool: time for pool, time in self._preallocated_at.items() if time > since}
        self._killed = {
            pool: kill for pool, kill in self._killed.items() if pool in pools and kill[0] > since
        }

    def _observed(self, snapshot: Snapshot, history: History) -> Iterator[Observed]:
        since = snapshot.time - SIZED_SECONDS
        for pool in snapshot.pools.values():
            if self._is_sized(pool) and (used := history(pool.id, since)):
                yield self._observe(pool, Peaks.of(used, used[0][0], used[-1][0]), snapshot)
        if used := self._unlimited.used(since):
            peaks = Peaks.of(used, used[0][0], used[-1][0])
            yield Observed("host", UNLIMITED_WORKERS, "memory", peaks, remark=SUMMED_RSS)

    def _is_sized(self, pool: Pool) -> bool:
        if pool.id == WORKING_SET or pool.alerted_by == "another_pool":  # Another count of the same memory.
            return False
        if pool.id.kind == "cgroup" and not pool.container:
            return pool.id in self._mapped  # One that never had a worker is headroom's own.
        return pool.id.kind in SIZED_KINDS and pool.id.unit == "bytes" and not pool.read_only

    def _observe(self, pool: Pool, peaks: Peaks, snapshot: Snapshot) -> Observed:
        shares = snapshot.shares.get(pool.id, {})
        workers = [worker for worker in snapshot.workers if worker.name in shares]
        use = use_of(pool.id.kind, pool.mount_point or pool.budget_directory or "")
        killed, mapped = self._killed.get(pool.id), self._mapped.get(pool.id)
        # Where the driver hides who holds a device, it may be any worker.
        is_held_unseen = not workers and pool.used > IN_USE_RATIO * pool.capacity
        holders = snapshot.workers if is_held_unseen else workers
        if use == "device" and any_preallocates(worker.server for worker in holders):
            self._preallocated_at[pool.id] = snapshot.time
        return Observed(
            pool.id.kind,
            pool.id.name,
            use,
            peaks,
            pool.capacity,
            mapped_bytes=mapped.size if mapped else pool.parts.get("mapped_files", 0),
            was_killed=killed is not None and killed[1] >= pool.capacity,
            preallocated=pool.id in self._preallocated_at,
            workers=self._like_workers(pool.id, workers, on_device=use == "device"),
            remark=WHOLE_MACHINE if pool.id == HOST_MEMORY else "",
        )

    def _like_workers(self, pool: PoolId, workers: list[Worker], on_device: bool) -> WorkerLoad | None:
        """The workers of the heaviest role, if a server starts them by number."""
        peaks = {worker.name: self._worker_peaks.get((pool, worker.name), 0) for worker in workers}
        serving = [worker for worker in workers if not (worker.launcher or worker.helpers_of)]
        heaviest = max(serving, key=lambda worker: peaks[worker.name], default=None)
        if heaviest is None or not takes_a_worker_count(heaviest.server):
            return None
        alike = [worker for worker in serving if worker.role == heaviest.role]
        least = min(peaks[w.name] if on_device else min(w.pss or w.rss, w.rss) for w in alike)
        return WorkerLoad(len(alike), peaks[heaviest.name], least)


def takes_a_worker_count(server: str | None) -> bool:
    return server is not None and server in SERVERS and SERVERS[server].loader.workers_remedy is not None
