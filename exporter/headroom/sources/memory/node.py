"""Every container on a Kubernetes node, in place of the cgroups of workers alone."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headroom.config.node import Node
from headroom.core.facts.memory import ContainerMemory, Membership
from headroom.core.pools import PoolId
from headroom.core.snapshot import Snapshot
from headroom.sources.base import Reading, Source, SourceError
from headroom.sources.containers import container_id, find_containers
from headroom.sources.memory.cgroup import CgroupSource, LimitedCgroup
from headroom.sources.memory.cgroup_files import Cgroup

ALL_PODS = PoolId("cgroup", "/kubepods")
MAX_DEPTH = 4  # Above the pods' cgroup, for a kubelet with --cgroup-root; and from there to a container.


class NodeSource(Source):
    name = "cgroup"
    period = 2.0
    follows_workers = True

    def __init__(self, settings: Node, containers_dir: Path) -> None:
        self._root = settings.cgroup_dir
        self._containers_dir = containers_dir
        self._sources: dict[PoolId, CgroupSource] = {}

    def read(self, latest: Snapshot) -> Reading:
        containers = find_containers(self._containers_dir)
        pods = self._pods_cgroup()
        limited = {ALL_PODS: LimitedCgroup([pods])} if pods.limit() is not None else {}
        used: dict[str, int] = {}
        for identifier, container, pod in _containers(pods, pods, MAX_DEPTH):
            # A pod's pause container has no log, and holds nothing.
            if owner := containers.get(identifier):
                name = str(owner)
                with suppress(FileNotFoundError):
                    size = container.usage().used
                    # After a restart, the dead container's empty cgroup may linger beside the new one's.
                    if size >= used.get(name, 0):
                        used[name] = size
                        if container.limit() is not None or pod.limit() is not None:
                            limited[PoolId("cgroup", name)] = LimitedCgroup([container, pod], container=owner)

        self._sources = {
            pool: self._sources.get(pool) or CgroupSource(pool, found) for pool, found in limited.items()
        }
        for pool, found in limited.items():
            self._sources[pool].found = found
        members = {}
        for worker in latest.workers:
            own = PoolId("cgroup", name := str(worker.container or ""))
            if own in limited or (name in used and ALL_PODS in limited):
                members[worker.pid] = own if own in limited else ALL_PODS
        memory = ContainerMemory(used, {str(owner): owner for owner in containers.values()})
        return Reading(facts=[Membership(members), memory], children=list(self._sources.values()))

    def _pods_cgroup(self) -> Cgroup:
        version = 2 if (self._root / "cgroup.controllers").exists() else 1
        level = [str(self._root if version == 2 else self._root / "memory")]
        for _ in range(MAX_DEPTH):
            level = sorted(below for directory in level for below in _subdirectories(directory))
            for directory in level:
                if directory.removesuffix(".slice").endswith("kubepods"):
                    return Cgroup(directory, directory, version)
        raise SourceError(
            f"no kubepods cgroup is under {self._root}; point node.cgroup_dir at the host's cgroups"
        )


def _containers(parent: Cgroup, pods: Cgroup, depth: int) -> Iterator[tuple[str, Cgroup, Cgroup]]:
    """Each container's ID, its cgroup and its pod's."""
    for directory in _subdirectories(parent.directory) if depth else ():
        cgroup = Cgroup(directory, directory, pods.version)
        if identifier := container_id(os.path.basename(directory)):
            yield identifier, cgroup, parent
        else:
            yield from _containers(cgroup, pods, depth - 1)


def _subdirectories(directory: str) -> list[str]:
    try:
        with os.scandir(directory) as listing:
            return [entry.path for entry in listing if entry.is_dir(follow_symlinks=False)]
    except FileNotFoundError:
        return []
