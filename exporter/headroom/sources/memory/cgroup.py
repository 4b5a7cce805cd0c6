"""Reads one memory-limited cgroup as a pool."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from headroom.core.facts import Fact
from headroom.core.facts.kubernetes import PodMemory
from headroom.core.facts.memory import OomKills, Pressure
from headroom.core.pods import PodContainer
from headroom.core.pools import ALL_PODS, LEFT_BEHIND, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import MIB
from headroom.sources.base import Reading, Source
from headroom.sources.memory.cgroup_files import Cgroup, CgroupUsage

REMOVAL_SECONDS = 0.05  # A cgroup loses its files just before its directory.
MIN_LEFT_BEHIND_BYTES = 4 * MIB  # Less may come of reading a pod and its containers at different moments.


@dataclass(slots=True)
class LimitedCgroup:
    """A cgroup with a memory limit, and those above and below it."""

    chain: list[Cgroup]  # The limited cgroup, then its ancestors.
    below: list[Cgroup] = field(default_factory=list)  # Workers' own cgroups under it.
    container: PodContainer | None = None  # Known only on a node.
    left_behind: int = 0  # On a node: files in its pod's memory-backed volumes, from earlier containers.
    in_own_pod: bool = False  # The pod's own cgroup is hidden, so its limit comes as a `PodMemory`.
    kills_whole_containers: bool = False


class CgroupSource(Source):
    """One limited cgroup. What is available is the least that it or any ancestor has."""

    def __init__(self, pool: PoolId, found: LimitedCgroup) -> None:
        self.name = f"cgroup:{pool.name}"
        self.pool = pool
        self.found = found
        self.needed_at = 0.0
        self._kills: dict[str, int] = {}
        self._total_kills = 0
        self._pod_kills: int | None = None  # On a node, as of the container's last reading.
        self._has_final_count = False  # Of a container that has been removed.
        self._pod_memory: PodMemory | None = None

    def read(self, latest: Snapshot) -> Reading:
        found = self.found
        try:
            return self._measure(found, latest)
        except (FileNotFoundError, ProcessLookupError):
            time.sleep(REMOVAL_SECONDS if Path(found.chain[0].directory).exists() else 0)
            if Path(found.chain[0].directory).exists():
                raise
            return self._last_kills(found)  # Removed, with its container.

    def _last_kills(self, found: LimitedCgroup) -> Reading:
        """A killed container takes its counter with it, but in version 2 its pod's has risen too."""
        before, self._pod_kills = self._pod_kills, None
        if before is not None:
            with suppress(FileNotFoundError):
                self._total_kills += max(0, found.chain[1].oom_kills() - before)
                self._has_final_count = True
        if not self._has_final_count:
            return Reading()  # A count that seemed to stand still would rule out a kill.
        return Reading(facts=[OomKills(self.pool, self._total_kills, found.kills_whole_containers)])

    def _measure(self, found: LimitedCgroup, latest: Snapshot) -> Reading:
        own, *above = found.chain
        usage = own.usage()
        limits = [(limit, usage) for limit in (own.limit(), usage.inherited_limit) if limit is not None]
        limits += [(limit, cgroup.usage()) for cgroup in above if (limit := cgroup.limit()) is not None]
        if not limits:
            return Reading()
        available, parts = min(limit - shared.used for limit, shared in limits), _parts(usage)
        left_behind = found.left_behind
        if found.in_own_pod and (pod := self._own_pod(latest)) and self.pool in pod.room:
            available, left_behind = min(available, pod.room[self.pool] - usage.used), pod.left_behind
        if self.pool == ALL_PODS:
            parts["active_cache"] = usage.active_cache
        if left_behind:
            parts[LEFT_BEHIND] = left_behind
        pool = Pool(
            self.pool,
            capacity=min(limit for limit, _ in limits),
            used=usage.used,
            available=max(0, available),
            parts=parts,
            info={"version": str(own.version)},
            container=found.container,
        )
        facts: list[Fact] = []
        with suppress(ValueError):  # Kernels before 4.13 keep no count.
            facts.append(OomKills(self.pool, self._count_kills(found), found.kills_whole_containers))
        with suppress(OSError):  # Only version 2 has it, and only with psi=1.
            facts.append(Pressure(self.pool, *own.pressure()))
        return Reading(pools=[pool], facts=facts)

    def _own_pod(self, latest: Snapshot) -> PodMemory | None:
        """The last that was known, while it cannot be read: a pod at its limit slows its sidecar."""
        if not (self._pod_memory and self._pod_memory.pool in latest.unknown_pools):
            self._pod_memory = next(iter(latest.facts_of(PodMemory)), None)
        return self._pod_memory

    def _count_kills(self, found: LimitedCgroup) -> int:
        """A running total, since version 1 counts in each cgroup below, and those come and go."""
        own = found.chain[0]
        pod_kills = None
        if found.container and own.version == 2:
            with suppress(FileNotFoundError):
                pod_kills = found.chain[1].oom_kills()
        counts = {own.path: own.oom_kills()}
        self._pod_kills, self._has_final_count = pod_kills, False
        for cgroup in found.below if own.version == 1 else ():
            with suppress(FileNotFoundError):
                counts[cgroup.path] = cgroup.oom_kills()
        self._total_kills += sum(max(0, count - self._kills.get(path, 0)) for path, count in counts.items())
        self._kills = counts
        return self._total_kills


def _parts(usage: CgroupUsage) -> dict[str, int]:
    return {
        "shared": usage.shared,
        "reclaimable_cache": usage.cache,
        "dirty": usage.dirty,
        "mapped_files": usage.mapped,
    }
