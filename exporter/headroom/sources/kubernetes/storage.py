"""A pod's `ephemeral-storage` limit and its emptyDirs' `sizeLimit`s, as pools."""

import os
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from headroom.core.facts import Fact
from headroom.core.facts.kubernetes import MountLimits, NodeDisks, PodLimits, PodStorage
from headroom.core.facts.volumes import DirectoryWrites
from headroom.core.pods import PodContainer, PodName
from headroom.core.pools import EvictionSignal, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import MIB, MINUTE
from headroom.sources.base import Reading, Source, SourceError
from headroom.sources.kubernetes.containers import ContainerView, view_containers
from headroom.sources.kubernetes.writable_layer import WritableLayer
from headroom.sources.procfs import EXITED
from headroom.sources.volumes.budgets import CHANGE_SHARE, CPU_SHARE, HURRIED_CPU_SHARE, MIN_CHANGE_SHARE
from headroom.sources.volumes.mounts import EMPTY_DIR
from headroom.sources.volumes.tree_usage import UsageCount

PERIOD_SECONDS = 1.0
UNLIMITED_PERIOD_SECONDS = 5.0  # With no limit, the count only says whether this pod is what fills the node.
GROWTH_SECONDS = 5 * MINUTE
KEEP_LAYER_SECONDS = MINUTE


@dataclass(frozen=True, slots=True)
class _Part:
    """One emptyDir, or one container's writable layer."""

    volume: str | None  # None for a layer.
    used: int
    directory: str  # As the pod sees it.
    seen_at: float


class PodLimitsSource(Source):
    """Reports `own` as a fact, and counts the storage of every pod whose limits any source has reported."""

    name = "pod"
    period = 2.0

    def __init__(self, proc: Path, own: PodLimits | None) -> None:
        self._proc, self._own = proc, own
        self._sources: dict[PodName | None, PodStorageSource] = {}

    def read(self, latest: Snapshot) -> Reading:
        facts = [self._own] if self._own else []
        limits = {fact.pod: fact for fact in (*latest.facts_of(PodLimits), *facts)}
        self._sources = {
            pod: self._sources.get(pod) or PodStorageSource(self._proc, fact) for pod, fact in limits.items()
        }
        for pod, source in self._sources.items():
            source.limits = limits[pod]
        return Reading(facts=facts, children=list(self._sources.values()))


class PodStorageSource(Source):
    """Counts as the kubelet does, but for the containers' logs, which cannot be seen from inside a pod."""

    deadline = 120.0
    follows_workers = True

    def __init__(self, proc: Path, limits: PodLimits) -> None:
        self.limits = limits
        self._proc, self._pod = proc, limits.pod
        self._prefix = str(limits.pod or "pod")
        self.name = f"{self._prefix}:storage"
        self._parts: dict[str, _Part] = {}
        self._earlier: deque[tuple[float, dict[str, _Part]]] = deque()
        self._trigger = _DiskChangeTrigger(self)
        self._cpu_seconds = 0.0

    def read(self, latest: Snapshot) -> Reading:
        started, now = time.thread_time(), time.monotonic()
        disks_used = _node_disks_used(latest)
        workers = [w for w in latest.workers if (w.container and w.container.pod_name) == self._pod]
        total_limit = self.limits.ephemeral_storage
        is_limited = bool(total_limit or self.limits.size_limits)
        try:
            views = view_containers(self._proc, workers, own_pod=self._pod is None)
            self._count(views, now)
        except PermissionError:
            problem = "the server's files are hidden, so the pod's storage is unknown; run as the same user"
            if is_limited:
                raise SourceError(problem) from None
            return Reading(notes=[problem])
        finally:
            self._cpu_seconds = time.thread_time() - started
            least = PERIOD_SECONDS if is_limited else UNLIMITED_PERIOD_SECONDS
            self.period = max(least, self._cpu_seconds / CPU_SHARE)

        whole = self._storage(None)
        facts: list[Fact] = [whole, *self._mount_limits(views, bool(total_limit))]
        pools, notes = [], []
        counted: list[tuple[str | None, int, PodStorage]] = (
            [(None, total_limit, whole)] if total_limit else []
        )
        for volume, size in self.limits.size_limits.items():
            if any(part.volume == volume for part in self._parts.values()):
                counted.append((volume, size, self._storage(volume)))
            elif workers:
                notes.append(
                    f"no server mounts an emptyDir on disk named {volume}, so its limit is not watched"
                )
        for name, size, storage in counted:
            pools.append(self._pool(name, size, storage.used))
            if storage.directory:
                facts.append(DirectoryWrites(pools[-1].id, storage.directory, storage.grown))
        if total_limit:
            notes.append(
                "containers' logs also count against ephemeral-storage, and cannot be seen from here"
            )
        self._trigger.counted(pools, whole.used, disks_used)
        is_slow = bool(pools) and self.period > PERIOD_SECONDS
        return Reading(pools=pools, facts=facts, notes=notes, children=[self._trigger] if is_slow else [])

    def hurry(self, cpu_share: float) -> None:
        self.period = max(PERIOD_SECONDS, self._cpu_seconds / cpu_share)

    def _count(self, views: list[ContainerView], now: float) -> None:
        counted: dict[str, _Part] = {}
        for view in views:  # The servers first, whose paths are the ones to show.
            try:
                counted |= self._count_container(view, counted, now)
            except OSError as error:
                if error.errno not in EXITED:
                    raise
        # An emptyDir outlives the containers that it can be seen through.
        # The layer of one that has ended is kept for the last report, until another takes its place.
        has_ended = all(view.is_own for view in views)
        kept = {
            key: part
            for key, part in self._parts.items()
            if part.volume or (has_ended and now - part.seen_at < KEEP_LAYER_SECONDS)
        }
        self._parts = kept | counted
        if not self._earlier or now - self._earlier[-1][0] >= GROWTH_SECONDS / 10:
            self._earlier.append((now, self._parts))
        while len(self._earlier) > 1 and now - self._earlier[1][0] >= GROWTH_SECONDS:
            self._earlier.popleft()

    def _count_container(self, view: ContainerView, known: dict[str, _Part], now: float) -> dict[str, _Part]:
        parts: dict[str, _Part] = {}
        for mount in sorted(view.mounts, key=lambda mount: len(mount.root)):
            match = EMPTY_DIR.search(mount.root)
            # A subPath adds nothing to a volume that is mounted whole.
            if match and not any(f"{mount.root}/".startswith(f"{root}/") for root in (*known, *parts)):
                used = (
                    UsageCount(view.root + mount.point).finish()
                    if os.path.isdir(view.root + mount.point)
                    else 0
                )
                parts[mount.root] = _Part(match[1], used, mount.point, now)
        overlay = next((m for m in view.mounts if m.point == "/" and m.fstype == "overlay"), None)
        if overlay and not os.statvfs(view.root).f_flag & os.ST_RDONLY:
            layer = WritableLayer(view.root, frozenset(mount.point for mount in view.mounts))
            parts[overlay.device] = _Part(None, layer.count(), layer.directory, now)
        os.stat(f"{view.root}/dev")  # A container that ended meanwhile would count as nearly empty.
        return parts

    def _storage(self, volume: str | None) -> PodStorage:
        """Of one emptyDir, or of the whole pod."""
        parts = {key: part for key, part in self._parts.items() if volume in (None, part.volume)}
        growth = {
            key: part.used - min((then[key].used for _, then in self._earlier if key in then), default=0)
            for key, part in parts.items()
        }
        most = max(growth, key=growth.__getitem__, default=None)
        directory = parts[most].directory if most is not None and growth[most] >= MIB else None
        used = sum(part.used for part in parts.values())
        return PodStorage(self._pod, used, sum(max(0, grown) for grown in growth.values()), directory)

    def _pool_id(self, volume: str | None) -> PoolId:
        return PoolId(
            "volume", f"{self._prefix}:" + (f"emptyDir/{volume}" if volume else "ephemeral-storage")
        )

    def _pool(self, volume: str | None, size: int, used: int) -> Pool:
        signal: EvictionSignal = "sizeLimit" if volume else "ephemeral-storage"
        parts = [part for part in self._parts.values() if volume in (None, part.volume)]
        layers = sum(part.used for part in parts if not part.volume)
        return Pool(
            self._pool_id(volume),
            size,
            used,
            max(0, size - used),
            parts={} if volume else {"writable_layers": layers, "empty_dirs": used - layers},
            budget_directory=printable(max(parts, key=lambda part: part.used).directory) if parts else "/",
            container=PodContainer(*self._pod, "") if self._pod else None,
            eviction=signal,
            info={"eviction": signal},
        )

    def _mount_limits(self, views: list[ContainerView], has_total: bool) -> Iterator[MountLimits]:
        total = (self._pool_id(None),) if has_total else ()
        for view in (view for view in views if view.pids or view.is_own):
            pools: dict[str, tuple[PoolId, ...]] = {"/": total}
            for mount in view.mounts:
                if match := EMPTY_DIR.search(mount.root):
                    pools[mount.point] = (*total, self._pool_id(match[1]))
            yield MountLimits(view.pids, pools)


class _DiskChangeTrigger(Source):
    """Brings a slow count forward once the node's disks have changed by enough to matter."""

    def __init__(self, storage: PodStorageSource) -> None:
        self.name = f"{storage.name}:disks"
        self._storage = storage
        self._disks_used = self._pod_used = 0  # At the last count.
        self._enough = self._change = 0.0
        self._cpu_share = HURRIED_CPU_SHARE

    def counted(self, pools: list[Pool], pod_used: int, disks_used: int) -> None:
        # Another pod may be what writes to the disks, and may never stop.
        in_vain = abs(pod_used - self._pod_used) < min(self._change, self._enough) / 4
        self._cpu_share = max(2 * CPU_SHARE, self._cpu_share / 2) if in_vain else HURRIED_CPU_SHARE
        self._disks_used, self._pod_used, self._change = disks_used, pod_used, 0.0
        margins = (max(CHANGE_SHARE * pool.available, MIN_CHANGE_SHARE * pool.capacity) for pool in pools)
        self._enough = min(margins, default=0.0)

    def read(self, latest: Snapshot) -> Reading:
        if (change := abs(_node_disks_used(latest) - self._disks_used)) >= self._enough:
            self._change = change
            self._storage.hurry(self._cpu_share)
        return Reading()


def _node_disks_used(snapshot: Snapshot) -> int:
    names = {name for fact in snapshot.facts_of(NodeDisks) for name in (fact.nodefs, fact.imagefs) if name}
    return sum(pool.used for name in names if (pool := snapshot.pools.get(PoolId("volume", name))))
