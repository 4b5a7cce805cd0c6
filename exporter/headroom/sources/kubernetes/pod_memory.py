"""The memory limit of headroom's own pod, whose cgroup is hidden from its containers."""

import os
from contextlib import suppress
from pathlib import Path

from headroom.core.facts.kubernetes import PodMemory
from headroom.core.facts.memory import Membership
from headroom.core.pools import LEFT_BEHIND, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.sources.base import Reading, Source
from headroom.sources.kubernetes.containers import view_containers
from headroom.sources.memory.cgroup import MIN_LEFT_BEHIND_BYTES
from headroom.sources.memory.cgroup_files import CgroupUsage, parse_membership, visible_chain
from headroom.sources.procfs import EXITED, read_bytes
from headroom.sources.volumes.mounts import parse_mountinfo, read_mountinfo

POD_MEMORY = PoolId("cgroup", "pod:memory")
_NOT_VOLUMES = ("/proc/", "/sys/", "/run/secrets/", "/var/run/secrets/")


class PodMemorySource(Source):
    """The kubelet limits a pod to the sum of its containers' limits, if they all have one.

    A file in a memory-backed volume counts against the container that wrote it and, once that has ended,
    against the pod alone. So the pod holds what its containers do, and those of the files that they do not.
    """

    name = "pod:memory"
    period = 2.0
    follows_workers = True

    def __init__(self, proc: Path, stated_limit: int | None) -> None:
        self._proc = proc
        self._stated_limit = stated_limit
        self._limit = 0  # The most seen, since it does not fall while a container is being restarted.
        # The size and use of each tmpfs, by device. A volume outlives the containers that mount it.
        self._volumes: dict[str, tuple[int, int]] = {}

    def read(self, latest: Snapshot) -> Reading:
        try:
            self._measure_volumes(latest)
            containers = self._containers()
            self._measure_volumes(latest, keep_least=True)
        except PermissionError:
            return Reading(
                notes=["a container of another user is hidden, so the pod's own memory is unknown"]
            )
        limits = [limit for limit, _ in containers.values()]
        self._limit = max(self._limit, sum(filter(None, limits)))
        limit = self._stated_limit if self._stated_limit is not None else self._limit if all(limits) else 0
        if not limit or not self._volumes or (len(containers) < 2 and limit == sum(filter(None, limits))):
            return Reading()

        # The kubelet makes no volume larger than the pod's limit, so one that is belongs to the node.
        files = sum(used for size, used in self._volumes.values() if size <= limit)
        left = files - sum(usage.shared for _, usage in containers.values())
        left = left if left >= MIN_LEFT_BEHIND_BYTES else 0
        used = left + sum(usage.used for _, usage in containers.values())
        room = {}
        for pid, pool in (pair for fact in latest.facts_of(Membership) for pair in fact.pools.items()):
            with suppress(OSError, KeyError):
                room[pool] = limit - used + containers[read_bytes(f"{self._proc}/{pid}/cgroup")][1].used
        shared = left + sum(usage.shared for _, usage in containers.values())
        pod = Pool(
            POD_MEMORY,
            limit,
            used,
            max(0, limit - used),
            parts={"shared": shared, LEFT_BEHIND: left},
            alerted_by="another_pool",
        )
        return Reading(pools=[pod], facts=[PodMemory(POD_MEMORY, room, left)])

    def _measure_volumes(self, latest: Snapshot, keep_least: bool = False) -> None:
        """It is done before and after the cgroups are read, so that a write in between is not left behind."""
        for view in view_containers(self._proc, latest.workers, own_pod=True):
            for mount in view.mounts:
                if (
                    mount.fstype != "tmpfs"
                    or mount.point == "/dev"
                    or f"{mount.point}/".startswith(_NOT_VOLUMES)
                ):
                    continue
                with suppress(OSError):
                    # A hostPath into the node's own tmpfs, or a masked file, is not the pod's.
                    if mount.root == "/":
                        figures = os.statvfs(view.root + mount.point)
                        used = (figures.f_blocks - figures.f_bfree) * figures.f_frsize
                        if keep_least and mount.device in self._volumes:
                            used = min(used, self._volumes[mount.device][1])
                        self._volumes[mount.device] = figures.f_blocks * figures.f_frsize, used

    def _containers(self) -> dict[bytes, tuple[int | None, CgroupUsage]]:
        """The limit and usage of each container with a process, by the text of its /proc/PID/cgroup."""
        found: dict[bytes, tuple[int | None, CgroupUsage]] = {}
        # Process 1 is the pod's pause container, which has no limit and holds nothing.
        for pid in (name for name in os.listdir(self._proc) if name.isdigit() and name != "1"):
            process = f"{self._proc}/{pid}"
            try:
                text = read_bytes(f"{process}/cgroup")
                if text not in found and (place := parse_membership(text)):
                    mounts = parse_mountinfo(read_mountinfo(f"{process}/mountinfo"))
                    for cgroup in visible_chain(*place, mounts, f"{process}/root")[:1]:
                        found[text] = cgroup.limit(), cgroup.usage()
            except OSError as error:
                if error.errno not in EXITED:
                    raise
        return found
