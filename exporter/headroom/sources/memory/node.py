"""Every container on a Kubernetes node, in place of the cgroups of workers alone."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from headroom.config.node import Node
from headroom.core.facts import Fact
from headroom.core.facts.kubernetes import PodEnded, WatchedBySidecar
from headroom.core.facts.memory import ContainerMemory, Membership
from headroom.core.pods import PodContainer, PodName
from headroom.core.pools import ALL_PODS, LEFT_BEHIND, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.sources.base import Reading, Source, SourceError
from headroom.sources.containers import container_id, find_containers
from headroom.sources.memory.cgroup import MIN_LEFT_BEHIND_BYTES, CgroupSource, LimitedCgroup
from headroom.sources.memory.cgroup_files import Cgroup

KEEP_ENDED_SECONDS = 10.0  # An ended container or pod is still reported, so that its end can be explained.
# A pod's sidecar is stopped last, and has reported its end by the time that the API does.
KEEP_WATCHED_SECONDS = 60.0
MAX_DEPTH = 4  # Above the pods' cgroup, for a kubelet with --cgroup-root; and from there to a container.

_User = tuple[int, int]  # With its group.


class _Pod(msgspec.Struct):
    name: PodName
    cgroup: Cgroup
    seen_at: float  # When it last had a container.
    shared: int = 0  # The tmpfs and shared memory of its containers.


class NodeSource(Source):
    name = "cgroup"
    period = 2.0
    follows_workers = True

    def __init__(self, settings: Node, containers_dir: Path, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._root = settings.cgroup_dir
        self._sidecar = settings.sidecar
        self._containers_dir = containers_dir
        self._sources: dict[PoolId, CgroupSource] = {}
        self._pods: dict[str, _Pod] = {}  # By the directory of its cgroup.
        self._ended: list[tuple[float, PodEnded]] = []
        self._server_users: dict[PodContainer, _User] = {}  # Of each container that has had a worker.
        self._watched_at: dict[PodContainer, float] = {}  # When each was last seen with its sidecar.

    def read(self, latest: Snapshot) -> Reading:
        containers = find_containers(self._containers_dir)
        pods = self._pods_cgroup()
        limited = {}
        if pods.limit() is not None:
            limited[ALL_PODS] = LimitedCgroup([pods], kills_whole_containers=pods.version == 2)
        used: dict[str, int] = {}
        sidecars: dict[PodName, _User | None] = {}
        left_to_sidecar: list[tuple[PodContainer, Cgroup]] = []
        for known in self._pods.values():
            known.shared = 0
        for identifier, container, pod in _containers(pods, pods, MAX_DEPTH):
            # A pod's pause container has no log, and holds nothing.
            if owner := containers.get(identifier):
                name = str(owner)
                if owner.container == self._sidecar and (pid := container.first_pid()):
                    sidecars[owner.pod_name] = self._user_of(pid)
                if owner in self._watched_at:
                    left_to_sidecar.append((owner, container))
                with suppress(FileNotFoundError):
                    usage = container.usage()
                    known = self._pods.setdefault(pod.directory, _Pod(owner.pod_name, pod, latest.time))
                    known.seen_at, known.shared = latest.time, known.shared + usage.shared
                    # After a restart, the dead container's empty cgroup may linger beside the new one's.
                    if usage.used >= used.get(name, 0):
                        used[name] = usage.used
                        if container.limit() is not None or pod.limit() is not None:
                            limited[PoolId("cgroup", name)] = LimitedCgroup(
                                [container, pod],
                                container=owner,
                                kills_whole_containers=container.is_killed_as_one(),
                            )

        ended = self._note_ended_pods(latest.time)
        pod_pools = self._pod_pools(limited)
        self._update_sources(limited, latest.time)
        members = {}
        for worker in latest.workers:
            own = PoolId("cgroup", name := str(worker.container or ""))
            if own in limited or (name in used and ALL_PODS in limited):
                members[worker.pid] = own if own in limited else ALL_PODS
        memory = ContainerMemory(used, {str(owner): owner for owner in containers.values()})
        watched = self._watched_by_sidecar(latest, sidecars, left_to_sidecar)
        facts: list[Fact] = [Membership(members), memory, *ended, watched]
        return Reading(pools=pod_pools, facts=facts, children=list(self._sources.values()))

    def _update_sources(self, limited: dict[PoolId, LimitedCgroup], now: float) -> None:
        for pool, found in limited.items():
            source = self._sources.get(pool) or self._sources.setdefault(pool, CgroupSource(pool, found))
            source.found, source.needed_at = found, now
        self._sources = {k: s for k, s in self._sources.items() if now - s.needed_at < KEEP_ENDED_SECONDS}

    def _note_ended_pods(self, now: float) -> list[PodEnded]:
        """A pod's cgroup outlasts its containers' restarts, and goes when the pod has ended."""
        for directory, pod in list(self._pods.items()):
            if pod.seen_at != now and not os.path.exists(directory):
                del self._pods[directory]
                self._ended.append((now, PodEnded(pod.name, pod.seen_at)))
                self._server_users = {
                    c: user for c, user in self._server_users.items() if c.pod_name != pod.name
                }
        self._ended = [(time, fact) for time, fact in self._ended if now - time < KEEP_ENDED_SECONDS]
        return [fact for _, fact in self._ended]

    def _pod_pools(self, limited: dict[PoolId, LimitedCgroup]) -> list[Pool]:
        """A pod's own limit says no more than its containers' do, until one leaves files in memory."""
        pools, left_behind = [], {}
        for directory, pod in self._pods.items():
            with suppress(FileNotFoundError):
                if (limit := pod.cgroup.limit()) is None:
                    continue
                usage = pod.cgroup.usage()
                if (left := usage.shared - pod.shared) >= max(MIN_LEFT_BEHIND_BYTES, limit // 100):
                    left_behind[directory] = left
                    pools.append(
                        Pool(
                            PoolId("cgroup", f"{pod.name}:memory"),
                            limit,
                            usage.used,
                            max(0, limit - usage.used),
                            parts={"shared": usage.shared, LEFT_BEHIND: left},
                            alerted_by="another_pool",
                        )
                    )
        for found in limited.values():
            found.left_behind = left_behind.get(found.chain[-1].directory, 0)
        return pools

    def _watched_by_sidecar(
        self,
        latest: Snapshot,
        sidecars: dict[PodName, _User | None],
        left_to_sidecar: list[tuple[PodContainer, Cgroup]],
    ) -> WatchedBySidecar:
        """A sidecar watches the containers of servers that have its user, unless they outlive it."""
        for worker in latest.workers:
            container = worker.container
            if not container or container.container == self._sidecar:  # Listed only for its size.
                continue
            if container.pod_name in sidecars and (user := self._user_of(worker.pid)):
                self._server_users[container] = user
        users = self._server_users.items()
        watched = {each: latest.time for each, user in users if sidecars.get(each.pod_name) == user}
        outliving = {each for each, cgroup in left_to_sidecar if each not in watched and cgroup.first_pid()}
        self._watched_at = {
            each: time
            for each, time in self._watched_at.items()
            if each not in outliving and latest.time - time < KEEP_WATCHED_SECONDS
        } | watched
        own = [each._replace(container=self._sidecar) for each in self._watched_at if self._sidecar]
        return WatchedBySidecar(frozenset(self._watched_at), frozenset(own))

    def _user_of(self, pid: int) -> _User | None:
        try:
            status = os.stat(f"{self._proc}/{pid}")
        except OSError:
            return None
        return status.st_uid, status.st_gid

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
