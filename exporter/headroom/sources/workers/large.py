"""Finds the processes that matter by what they hold, whatever program they run."""

import math
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import MIB
from headroom.sources.memory.host import HostSource
from headroom.sources.workers.limits import ProcessLimits
from headroom.sources.workers.processes import Identity, ProcessTable

LARGE_SHARE = 0.1  # Of a pool's capacity.
GROWTH_SHARE = 0.05  # Of what a pool has left: twenty more steps like this one would exhaust it.
LEAST_BYTES = 48 * MIB  # Many a system service holds a tenth of a small limit of its own.
LEAST_GROWTH_BYTES = 16 * MIB
REJUDGE_BYTES = 4 * MIB  # A look at its cgroup costs far more than one at its size.
LIMITS_SECONDS = 5.0
MAX_LARGE = 32  # Besides those on accelerators.

SWEEP_SECONDS = 5.0
SWEEP_CPU_SHARE = 0.0001
URGENT_SWEEP_CPU_SHARE = 0.005  # While memory is going to processes that are not workers.


class LargeProcesses:
    """Those on an accelerator, those that hold a tenth of a memory pool, and those that are filling one.

    Every process's size is read only now and then, or as soon as a pool's use grows by more than its
    workers explain. A process that is found stays so until it exits, or a larger one needs its place.
    """

    def __init__(self, proc: Path, table: ProcessTable) -> None:
        self._proc = proc
        self._table = table
        self._shares: dict[Identity, float] = {}  # Of its pool, when it was last measured.
        self._judged_sizes: dict[int, int] = {}  # By PID.
        self._limits, self._limits_at = ProcessLimits(proc), -math.inf
        self._unexplained: dict[PoolId, int] = {}  # The least since the last sweep.
        self._swept_at = -math.inf
        self._sweep_seconds = 0.0

    def update(self, latest: Snapshot, named: Collection[int]) -> set[Identity]:
        """Follows a refresh of the table. `named` are the PIDs that are workers for another reason."""
        processes, started = self._table.processes, time.thread_time()
        if swept := self._is_sweep_due(latest):
            self._table.measure_all()
        if measured := self._table.take_measured():
            self._judge([pid for pid in measured if pid not in named], latest)
        if swept:
            self._swept_at, self._sweep_seconds = time.monotonic(), time.thread_time() - started
            self._unexplained = {}
            self._judged_sizes = {pid: size for pid, size in self._judged_sizes.items() if pid in processes}
        self._shares = {
            identity: share
            for identity, share in self._shares.items()
            if (pid := identity[0]) in processes and processes[pid].identity == identity and pid not in named
        }
        return {*self._shares, *(processes[pid].identity for pid in latest.device_pids if pid in processes)}

    def inherit(self, previous: "LargeProcesses") -> None:
        self._shares = dict(previous._shares)

    def _is_sweep_due(self, latest: Snapshot) -> bool:
        grown = False
        for pool in latest.pools.values():
            if pool.id.kind in ("host", "cgroup"):
                rest = pool.used - sum(latest.shares.get(pool.id, {}).values())
                least = self._unexplained[pool.id] = min(rest, self._unexplained.get(pool.id, rest))
                grown |= rest - least >= _least_growth(pool.available) / 2
        waited = time.monotonic() - self._swept_at
        if grown:
            return waited >= self._sweep_seconds / URGENT_SWEEP_CPU_SHARE
        return waited >= max(SWEEP_SECONDS, self._sweep_seconds / SWEEP_CPU_SHARE)

    def _is_worth_judging(self, pid: int) -> bool:
        size = self._table.sizes[pid].now if pid in self._table.sizes else 0
        return size >= LEAST_BYTES and abs(size - self._judged_sizes.get(pid, 0)) >= REJUDGE_BYTES

    def _judge(self, pids: list[int], latest: Snapshot) -> None:
        pids = list(filter(self._is_worth_judging, pids))
        if not pids or not (host := self._host(latest)):
            return
        if time.monotonic() - self._limits_at >= LIMITS_SECONDS:
            self._limits, self._limits_at = ProcessLimits(self._proc), time.monotonic()
        for pid in pids:
            size, identity = self._table.sizes[pid], self._table.processes[pid].identity
            self._judged_sizes[pid] = size.now
            capacity, available = self._limits.of(pid) or (host.capacity, host.available)
            share = size.now / max(1, min(capacity, host.capacity))
            is_filling = size.now - size.least >= _least_growth(min(available, host.available))
            if share >= LARGE_SHARE or is_filling or identity in self._shares:
                self._shares[identity] = share
        ranked = sorted(self._shares.items(), key=lambda item: -item[1])
        self._shares = dict(ranked[:MAX_LARGE])

    def _host(self, latest: Snapshot) -> Pool | None:
        if not latest.sources:  # The first sample, which is all that some commands take.
            with suppress(OSError, ValueError):
                return HostSource(self._proc).read(latest).pools[0]
        return latest.pools.get(HOST_MEMORY)


def _least_growth(available: int) -> float:
    return max(LEAST_GROWTH_BYTES, GROWTH_SHARE * available)
