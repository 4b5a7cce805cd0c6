"""Each worker's open descriptors, against its own RLIMIT_NOFILE."""

import os
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec

from headroom.core.facts.counts import DescriptorType, DescriptorUse
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.workers import Worker
from headroom.sources.base import Reading, Source
from headroom.sources.counts import pace
from headroom.sources.counts.limits import OPEN_FILES, Rlimit, read_rlimit
from headroom.sources.procfs import EXITED

MAX_POOLS = 32
MAX_PROCESSES_A_WORKER = 64
REFRESH_SECONDS = 30.0  # For what seldom changes: a roomy process's limit, and what its descriptors are.
SAMPLED_DESCRIPTORS = 32
CPU_SHARE = 0.005  # Before Linux 6.2, counting takes time in proportion to the count.


def count_descriptors(directory: str) -> int:
    """From Linux 6.2 the directory's size is the count, and anyone may read that."""
    if count := os.stat(directory).st_size:
        return count
    with os.scandir(directory) as listing:
        return sum(1 for _ in listing)


def commonest_type(directory: str, count: int) -> DescriptorType | None:
    """What most of an even sample are. The kernel gives out the lowest free number, so there are few gaps."""
    types: Counter[DescriptorType] = Counter()
    for number in range(count - 1, 0, -max(1, count // SAMPLED_DESCRIPTORS)):
        with suppress(OSError):
            types[_type_of(os.readlink(f"{directory}/{number}"))] += 1
    return next((name for name, n in types.most_common(1) if 2 * n > types.total()), None)


def _type_of(target: str) -> DescriptorType:
    if target.startswith("socket:"):
        return "sockets"
    if target.startswith("pipe:"):
        return "pipes"
    if target.startswith("anon_inode:"):
        return "event descriptors"
    if target.startswith(("/dev/shm/", "/memfd:")):
        return "shared memory"
    return "deleted files" if target.endswith(" (deleted)") else "files"


class _DescriptorTable(msgspec.Struct):
    """One process's descriptors."""

    pid: int
    limit: Rlimit
    refreshed_at: float
    used: int = 0
    mostly: DescriptorType | None = None
    is_sampled: bool = False

    @property
    def share(self) -> float:
        return self.used / self.limit.soft if self.limit.soft else 0.0


class DescriptorsSource(Source):
    """One pool for each worker. A worker's helpers each have their own limit, so the fullest stands."""

    name = "descriptors"
    period = pace.CALM_PERIOD_SECONDS
    follows_workers = True

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._tables: dict[int, _DescriptorTable] = {}
        self._pools: dict[PoolId, Pool] = {}

    def read(self, latest: Snapshot) -> Reading:
        started, now = time.thread_time(), time.monotonic()
        tables: dict[int, _DescriptorTable] = {}
        found: dict[PoolId, tuple[Pool, _DescriptorTable]] = {}
        notes = []
        for worker in latest.workers:
            try:
                own = self._tables_of(worker, now)
            except PermissionError:
                notes = ["other users' descriptors cannot be counted; run as the same user, or on Linux 6.2"]
                continue
            tables.update((table.pid, table) for table in own)
            table = max(own, key=lambda table: table.share, default=None)
            if table and (limit := table.limit.soft):
                pool_id = PoolId("descriptors", worker.name, "descriptors")
                left = max(0, limit - table.used)
                found[pool_id] = Pool(pool_id, limit, table.used, left, container=worker.container), table
        pools = pace.fullest((pool for pool, _ in found.values()), self._pools, MAX_POOLS)
        facts = [self._use(*found[pool]) for pool in pools]
        self.period = max(pace.period_for(pools, self._pools), (time.thread_time() - started) / CPU_SHARE)
        self._tables, self._pools = tables, pools
        return Reading(pools=list(pools.values()), facts=facts, notes=notes)

    def _tables_of(self, worker: Worker, now: float) -> list[_DescriptorTable]:
        tables = []
        for pid in (worker.pids or (worker.pid,))[:MAX_PROCESSES_A_WORKER]:
            try:
                tables.append(self._measure(pid, now))
            except ProcessLookupError:
                continue
            except OSError as error:
                if error.errno not in EXITED:
                    raise
        return tables

    def _measure(self, pid: int, now: float) -> _DescriptorTable:
        used = count_descriptors(f"{self._proc}/{pid}/fd")
        table = self._tables.get(pid)
        if table is None or now - table.refreshed_at >= REFRESH_SECONDS:
            table = _DescriptorTable(pid, read_rlimit(self._proc, pid, OPEN_FILES), now)
        elif used >= pace.FILLING_RATIO * (table.limit.soft or 0):
            # Servers raise their own limit as they start, and an operator may have just done so.
            table.limit = read_rlimit(self._proc, pid, OPEN_FILES)
        table.used = used
        return table

    def _use(self, pool: Pool, table: _DescriptorTable) -> DescriptorUse:
        if pace.is_filling(pool) and not table.is_sampled:
            table.mostly = commonest_type(f"{self._proc}/{table.pid}/fd", table.used)
            table.is_sampled = True
        return DescriptorUse(pool.id, table.pid, table.limit.hard, table.mostly)
