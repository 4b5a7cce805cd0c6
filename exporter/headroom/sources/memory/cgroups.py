"""Finds the cgroups whose memory limits headroom and its workers live under."""

import itertools
import time
from pathlib import Path

from headroom.core.facts.memory import Membership
from headroom.core.pools import HOST_MEMORY, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.sources.base import Reading, Source
from headroom.sources.containers import container_id
from headroom.sources.memory.cgroup import CgroupSource, LimitedCgroup
from headroom.sources.memory.cgroup_files import Cgroup, parse_membership, visible_chain
from headroom.sources.procfs import EXITED, read_bytes
from headroom.sources.volumes.mounts import Mount, parse_mountinfo, read_mountinfo

# A cgroup is still read after its last worker has gone, because its counters say why that went.
KEEP_EMPTY_SECONDS = 300.0


def _cgroup_mounts(mountinfo: bytes) -> list[Mount]:
    return [mount for mount in parse_mountinfo(mountinfo) if mount.fstype.startswith("cgroup")]


class CgroupsSource(Source):
    """Finds the nearest limit above headroom and above each worker. With none, the host's is the limit."""

    name = "cgroup"
    period = 2.0
    follows_workers = True

    def __init__(self, proc: Path, in_pod: bool = False) -> None:
        self._in_pod = in_pod
        self._proc = proc
        self._sources: dict[str, CgroupSource] = {}
        self._mounts: tuple[bytes, list[Mount]] = (b"", [])

    def read(self, latest: Snapshot) -> Reading:
        host = latest.pools.get(HOST_MEMORY)
        now = time.monotonic()
        pool_at: dict[tuple[int, str], PoolId | None] = {}
        found: dict[PoolId, LimitedCgroup] = {}
        members, notes = {}, []
        for pid, name in [(None, "headroom"), *((worker.pid, worker.name) for worker in latest.workers)]:
            process = f"{self._proc}/{pid or 'self'}"
            try:
                place = parse_membership(read_bytes(f"{process}/cgroup"))
                if place and place not in pool_at:
                    chain = self._find_chain(process, *place)
                    pool_at[place] = self._add_nearest_limit(
                        found, chain, name, host.capacity if host else None
                    )
                    if not chain:
                        notes.append(f"the cgroup of {name} is not mounted here, so its limit is unknown")
            except PermissionError:
                notes.append(f"the cgroup of {name} is hidden; run as the same user, or with CAP_SYS_PTRACE")
            except OSError as error:
                if error.errno not in EXITED:  # A kernel without cgroups gives the same.
                    raise
            else:
                if pid and place and (pool := pool_at[place]):
                    members[pid] = pool

        self._update_sources(found, now)
        return Reading(facts=[Membership(members)], notes=notes[:3], children=list(self._sources.values()))

    def _update_sources(self, found: dict[PoolId, LimitedCgroup], now: float) -> None:
        for pool, cgroups in found.items():
            source = self._sources.setdefault(pool.name, CgroupSource(pool, cgroups))
            earlier = [c for c in source.found.below if c not in cgroups.below and Path(c.directory).exists()]
            source.needed_at = now
            source.found = LimitedCgroup(
                cgroups.chain,
                cgroups.below + earlier,
                in_own_pod=self._in_pod,
                kills_whole_containers=cgroups.chain[0].is_killed_as_one(),
            )
        self._sources = {k: s for k, s in self._sources.items() if now - s.needed_at < KEEP_EMPTY_SECONDS}

    def _find_chain(self, process: str, version: int, path: str) -> list[Cgroup]:
        mountinfo = read_mountinfo(f"{self._proc}/self/mountinfo")
        if mountinfo != self._mounts[0]:
            self._mounts = mountinfo, _cgroup_mounts(mountinfo)
        if chain := visible_chain(version, path, self._mounts[1]):
            return chain
        # A sidecar is shown only its own cgroup, but may look through the worker's mounts.
        return visible_chain(
            version, path, _cgroup_mounts(read_mountinfo(f"{process}/mountinfo")), f"{process}/root"
        )

    def _add_nearest_limit(
        self, found: dict[PoolId, LimitedCgroup], chain: list[Cgroup], worker: str, host: int | None
    ) -> PoolId | None:
        for depth, cgroup in enumerate(chain):
            limit = cgroup.limit()
            if limit is None and cgroup.version == 1 and depth == len(chain) - 1 and cgroup.path != "/":
                limit = cgroup.usage().inherited_limit
            if limit is None or (host is not None and limit >= host):
                continue
            pool = self._pool_of(cgroup.path, worker, found)
            found.setdefault(pool, LimitedCgroup(chain[depth:])).below.extend(chain[:depth])
            return pool
        return None

    def _pool_of(self, path: str, worker: str, found: dict[PoolId, LimitedCgroup]) -> PoolId:
        """A container's path is its ID, which a restart changes, so it is named after its first worker."""
        known = {source.pool: source.found for source in self._sources.values()} | found
        if pool := next((pool for pool, other in known.items() if other.chain[0].path == path), None):
            return pool
        if not path.startswith("/..") and not container_id(path):
            return PoolId("cgroup", printable(path))
        names = itertools.chain([worker], (f"{worker}.{number}" for number in itertools.count(2)))
        pools = (PoolId("cgroup", name) for name in names)
        return next(p for p in pools if p not in found and (p not in known or known[p].chain[0].is_empty()))
