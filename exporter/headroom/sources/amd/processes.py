"""Which processes hold the AMD GPUs' memory."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from headroom.core.pools import HOST_MEMORY, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.workers import Holding
from headroom.sources.amd import kfd
from headroom.sources.amd.fdinfo import clients_of
from headroom.sources.amd.gpu import AmdGpuSource
from headroom.sources.base import Reading, Source

MOVING_SECONDS = 1.9  # A look goes through all of a server's descriptors.
LEVEL_SECONDS = 15.0


class AmdProcessesSource(Source):
    """Apart from the GPUs' own sources, since reading fdinfo can wait for a process's lock."""

    name = "amd:processes"
    deadline = 30.0

    def __init__(self, sys_root: Path, proc: Path, gpus: Mapping[Path, AmdGpuSource]) -> None:
        self._sys_root = sys_root
        self._proc = proc
        self._gpus = gpus
        self._reading = Reading()
        self._read_at = -math.inf
        self._state_at_reading: object = None

    def read(self, latest: Snapshot) -> Reading:
        used = {pool.id: pool.used for pool in latest.pools.values() if pool.info.get("vendor") == "amd"}
        if not used:
            return Reading()
        workers = {pid for worker in latest.workers for pid in worker.pids}
        wait = LEVEL_SECONDS if (used, workers) == self._state_at_reading else MOVING_SECONDS
        if latest.time >= self._read_at + wait:
            # In a container, KFD's PIDs may be other processes'. Their descriptors then show that.
            self._reading = self._look(workers.union(kfd.host_pids(self._sys_root)), used)
            self._read_at, self._state_at_reading = latest.time, (used, workers)
        return self._reading

    def _look(self, pids: set[int], used: Mapping[PoolId, int]) -> Reading:
        gpus = {device.name: gpu for device, gpu in list(self._gpus.items())}
        sizes: Counter[tuple[PoolId, int]] = Counter()
        seen, notes = set(), []
        for pid in sorted(pids):  # So a parent, usually, has what its children inherited.
            try:
                clients = list(clients_of(self._proc, pid))
            except PermissionError:
                notes = ["other users' shares are hidden; they need CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"]
                continue
            except OSError:
                continue  # It has exited.
            for minor, client in clients:
                gpu = gpus.get(client.address)
                if gpu is None or (client.address, client.id) in seen:
                    continue
                seen.add((client.address, client.id))
                pool, size = gpu.pool_behind(minor), client.resident.get(gpu.layout.region, 0)
                if pool in used:
                    sizes[pool, pid] += size
                    if gpu.layout.region == "gtt":  # Host memory, which RSS leaves out.
                        sizes[HOST_MEMORY, pid] += size
        return Reading(holdings=[Holding(*key, size) for key, size in sizes.items() if size], notes=notes)
