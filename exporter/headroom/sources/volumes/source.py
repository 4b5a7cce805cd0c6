"""Bytes and inodes of each filesystem. Each is a source of its own, since any one may hang."""

import os
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from headroom.config.volumes import Volumes
from headroom.core.facts import Fact
from headroom.core.facts.kubernetes import NodeDisks
from headroom.core.facts.volumes import MountTable
from headroom.core.pods import PodContainer
from headroom.core.pools import Pool, PoolId, Unit
from headroom.core.reserve import Reserve, with_reserve
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.workers import Worker
from headroom.sources import procfs
from headroom.sources.base import Reading, Source
from headroom.sources.volumes.filesystems import (
    LOCAL_TYPES,
    View,
    group_by_filesystem,
    holds_images,
    holds_pods,
    is_storage,
)
from headroom.sources.volumes.mounts import Mount, ancestors, parse_mountinfo, read_mountinfo

MAX_VOLUMES = 256
MAX_LINKS = 40  # As in the kernel.
NODE_PREFIX = "node:"  # In a pod, the node's disks are named so that alerts on them can be grouped by node.


class VolumeSource(Source):
    def __init__(self, pool_name: str, view: View, proc: Path) -> None:
        self.name = f"volume:{pool_name}"
        self.view = view
        self.container: PodContainer | None = None
        self.reserves: dict[Unit, Reserve] = {}
        self._pool_name = pool_name
        self._proc = proc
        self._filesystem_id: int | None = None

    def read(self, latest: Snapshot) -> Reading:
        view = self.view
        mount = view.mount
        try:
            stats = os.statvfs(view.path)
            if self._filesystem_id not in (None, stats.f_fsid):
                # Just after an unmount the path shows the filesystem beneath, which would look like a jump.
                if self._is_mounted(view):
                    self._filesystem_id = None
                return Reading()
        except PermissionError:
            if view.asked_for or self._filesystem_id is not None:
                raise
            return Reading(notes=["not watched, since this user may not reach it"])
        except OSError as error:
            if view.root and error.errno in procfs.EXITED:
                return Reading()  # With the worker whose mounts these were.
            raise
        self._filesystem_id = stats.f_fsid

        info = {"fstype": mount.fstype, "path": view.path}
        counts: list[tuple[Unit, int, int, int, int]] = [
            ("bytes", stats.f_blocks, stats.f_bfree, stats.f_bavail, stats.f_frsize),
            ("inodes", stats.f_files, stats.f_ffree, stats.f_favail, 1),
        ]
        pools = [
            Pool(
                PoolId("volume", self._pool_name, unit),
                capacity=total * scale,
                used=max(0, total - free) * scale,
                available=min(available, total) * scale,
                read_only="ro" in mount.options,
                info=info,
                mount_point=mount.point,
                container=self.container,
            )
            for unit, total, free, available, scale in counts
            if total > 0  # Zero means that the filesystem keeps no such count.
        ]
        return self._less_reserves(pools) if self.reserves else Reading(pools=pools)

    def _less_reserves(self, pools: list[Pool]) -> Reading:
        notes = []
        for index, pool in enumerate(pools):
            if reserve := self.reserves.get(pool.id.unit):
                if reserve.amount < pool.capacity:
                    pools[index] = with_reserve(pool, reserve.of(pool.capacity))
                else:
                    notes.append("its reserve is left out, since that is more than it holds in all")
        return Reading(pools=pools, notes=notes)

    def _is_mounted(self, view: View) -> bool:
        process = os.path.dirname(view.root) or f"{self._proc}/self"
        return any(
            m.point == view.mount.point for m in parse_mountinfo(read_mountinfo(f"{process}/mountinfo"))
        )


@dataclass(frozen=True, slots=True)
class _Namespace:
    mountinfo: bytes
    root: str = ""
    owner: str = ""
    pids: frozenset[int] = field(default_factory=frozenset)
    container: PodContainer | None = None


class VolumesSource(Source):
    """Finds the filesystems in headroom's own mount namespace and in its workers'."""

    name = "volumes"
    period = 2.0
    follows_workers = True

    def __init__(self, proc: Path, settings: Volumes, place: Literal["pod", "node"] | None = None) -> None:
        """`place` says which of the two headroom watches, if it runs under a kubelet."""
        self._proc = proc
        self._place = place
        self._settings = settings
        self._seen: tuple[list[_Namespace], list[str]] | None = None
        self._reading = Reading()
        self._volumes: dict[str, VolumeSource] = {}

    def read(self, latest: Snapshot) -> Reading:
        own = _Namespace(read_mountinfo(f"{self._proc}/self/mountinfo"))
        others, notes = self._workers_namespaces(latest.workers) if self._settings.discover else ([], [])
        if self._seen != ([own, *others], notes):
            self._reading = self._choose([own, *others], list(notes))
            self._seen = ([own, *others], notes)
        return self._reading

    def _workers_namespaces(self, workers: tuple[Worker, ...]) -> tuple[list[_Namespace], list[str]]:
        own = os.readlink(f"{self._proc}/self/ns/mnt") if workers else ""
        members: defaultdict[str, list[Worker]] = defaultdict(list)
        denied = []
        for worker in workers:
            try:
                members[os.readlink(f"{self._proc}/{worker.pid}/ns/mnt")].append(worker)
            except PermissionError:
                denied.append(worker.name)
            except OSError:
                continue  # It has exited.
        members.pop(own, None)
        namespaces = []
        for group in members.values():
            process = f"{self._proc}/{group[0].pid}"
            try:
                mountinfo = read_mountinfo(f"{process}/mountinfo")
            except OSError:
                continue
            pids = frozenset(pid for worker in group for pid in worker.pids)
            namespaces.append(
                _Namespace(mountinfo, f"{process}/root", group[0].name, pids, group[0].container)
            )
        note = "any mounts private to {} are hidden; run as the same user, or with CAP_SYS_PTRACE"
        return namespaces, [note.format(denied[0])] if denied else []

    def _choose(self, namespaces: list[_Namespace], notes: list[str]) -> Reading:
        tables = [(space, {m.point: m for m in parse_mountinfo(space.mountinfo)}) for space in namespaces]
        own_mounts = tables[0][1]
        asked_for = {_mount_point(path, own_mounts) for path in self._settings.paths}
        views = [
            View(mount, space.root, space.owner, asked_for=not space.root and point in asked_for)
            for space, mounts in tables
            for point, mount in mounts.items()
        ]
        discover, exclude = self._settings.discover, self._settings.exclude
        groups = group_by_filesystem(
            v for v in views if v.asked_for or (discover and is_storage(v.mount, exclude))
        )
        if len(groups) > MAX_VOLUMES:
            notes.append(
                f"watching {MAX_VOLUMES} of {len(groups)} filesystems; narrow them with volumes.exclude"
            )

        volumes: dict[str, VolumeSource] = {}
        pool_of_device: dict[str, PoolId] = {}
        containers = {space.owner: space.container for space in namespaces}
        nodefs = imagefs = None
        for group in groups[:MAX_VOLUMES]:
            view = group[0]
            name, container = _name_pool(view, [containers[member.owner] for member in group], volumes)
            is_nodefs = self._place is not None and nodefs is None and holds_pods(group)
            is_imagefs = self._place is not None and holds_images(group)
            if (is_nodefs or is_imagefs) and self._place == "pod":
                name = NODE_PREFIX + name
            nodefs, imagefs = name if is_nodefs else nodefs, name if is_imagefs else imagefs
            volumes[name] = self._volumes.get(name) or VolumeSource(name, view, self._proc)
            volumes[name].view, volumes[name].container = view, container
            volumes[name].reserves = self._reserves_of(name)
            pool_of_device |= {member.mount.device: PoolId("volume", name) for member in group}
        self._volumes = volumes
        facts: list[Fact] = [
            MountTable(space.pids, {point: pool_of_device.get(m.device) for point, m in mounts.items()})
            for space, mounts in tables
        ]
        if self._place:
            facts.append(NodeDisks(nodefs, imagefs))
        return Reading(facts=facts, notes=notes, children=list(volumes.values()))

    def _reserves_of(self, name: str) -> dict[Unit, Reserve]:
        """Under a kubelet the general reserve is its threshold, which `sources.kubernetes` applies."""
        units: tuple[Unit, ...] = ("bytes", "inodes")
        found = {
            unit: self._settings.reserve_of(PoolId("volume", name, unit), by_name_only=bool(self._place))
            for unit in units
        }
        return {unit: reserve for unit, reserve in found.items() if reserve}


def _name_pool(
    view: View, users: list[PodContainer | None], taken: Container[str]
) -> tuple[str, PodContainer | None]:
    """A filesystem's name and its container, given the container of each of its mounts, `view`'s first.

    The name is the mount point, after the container if one pod alone uses it, or after the worker if taken.
    """
    point = printable(view.mount.point)
    pods = {user and (user.namespace, user.pod) for user in users}
    container = users[0] if len(pods) == 1 else None
    name = f"{container}:{point}" if container else point
    if name in taken:
        # A disk that several pods share must not carry the labels of one.
        return f"{view.owner.replace('/', '_')}:{point}", None
    return name, container


def _mount_point(path: Path, mounts: Mapping[str, Mount]) -> str | None:
    """Follow links only on local filesystems: a look into any other may hang."""

    def nearest(resolved: str) -> str | None:
        return next((point for point in ancestors(resolved) if point in mounts), None)

    resolved, rest, links = "/", os.path.abspath(path).split("/"), 0
    while rest:
        step = os.path.normpath(os.path.join(resolved, rest.pop(0)))
        point = nearest(step)
        if point and mounts[point].fstype in LOCAL_TYPES and links < MAX_LINKS and os.path.islink(step):
            target, links = os.readlink(step), links + 1
            resolved, rest = "/" if target.startswith("/") else resolved, target.split("/") + rest
        else:
            resolved = step
    return nearest(resolved)
