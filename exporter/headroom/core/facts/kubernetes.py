"""Facts about the limits that the kubelet enforces, and about the pods that it has ended.

Any source may report them: the settings, the kubelet's own files or the Kubernetes API.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from headroom.core.pods import PodContainer, PodName
from headroom.core.pools import EvictionSignal, PoolId
from headroom.core.reserve import Reserve


class EvictionThresholds(msgspec.Struct, frozen=True):
    """A fact: where the kubelet begins to evict. A signal may have a hard threshold and a soft one."""

    by_signal: Mapping[str, tuple[Reserve, ...]]
    left_to_daemonset: bool = False  # In a pod: the node's own headroom alerts on the node's pools.

    def of(self, signal: str, capacity: int) -> int:
        """The first to be reached, or 0 if the signal has none."""
        return max((each.of(capacity) for each in self.by_signal.get(signal, ())), default=0)


class NodeDisks(msgspec.Struct, frozen=True):
    """A fact: the names of the volumes that the kubelet watches. They are often the same."""

    nodefs: str | None  # Holds emptyDirs and logs.
    imagefs: str | None  # Holds images and writable layers.


@dataclass(frozen=True, slots=True)
class PodLimits:
    """A fact: the limits in one pod's spec. Each becomes a pool, counted through its workers."""

    pod: PodName | None  # None for the pod that headroom is in.
    ephemeral_storage: int | None = None  # Summed over its containers, as the kubelet does.
    size_limits: Mapping[str, int] = field(default_factory=dict)  # Of emptyDirs on disk, by volume name.
    told_to_sidecar: frozenset[EvictionSignal] = frozenset()  # The kinds that its sidecar is given too.


class PodStorage(msgspec.Struct, frozen=True):
    """A fact: what one pod holds of the node's disks, without its logs."""

    pod: PodName | None
    used: int
    grown: int  # Over the last few minutes.
    directory: str | None  # Where most of that went, as the pod sees it. Users' text.


class MountLimits(msgspec.Struct, frozen=True):
    """A fact: the pod's limits that a write under each mount point of one container counts against."""

    pids: frozenset[int]  # As in `MountTable`.
    pools: Mapping[str, tuple[PoolId, ...]]


class PodMemory(msgspec.Struct, frozen=True):
    """A fact: how the memory limit of headroom's own pod bears on its containers."""

    pool: PoolId
    room: Mapping[PoolId, int]  # The most that each container can hold, given what the rest of the pod does.
    left_behind: int  # Files in memory-backed volumes that count against no running container.


class PodEnded(msgspec.Struct, frozen=True):
    """A fact: a pod on the node has ended. A source repeats it for a while, and it is reported once."""

    pod: PodName
    time: float  # When its containers last ran, on the snapshots' clock.
    reason: Literal["evicted", "other"] | None = None  # None if the source cannot tell.
    signal: EvictionSignal | None = None  # What it was evicted for, if known.
    message: str | None = None  # The kubelet's own words for that, printable.


class ContainerKilled(msgspec.Struct, frozen=True):
    """A fact: Kubernetes says that a container was OOMKilled. It is repeated like `PodEnded`."""

    container: PodContainer
    time: float  # On the snapshots' clock.
    limit: int | None  # Of its memory.


class KnownPods(msgspec.Struct, frozen=True):
    """A fact: the pods that the API lists on this node, or lately did."""

    uids: Mapping[PodName, str]
    is_current: bool  # If so, the API will say why each one ends.


class WatchedBySidecar(msgspec.Struct, frozen=True):
    """A fact: the containers on the node whose own sidecar alerts on their pools."""

    containers: frozenset[PodContainer]
    sidecars: frozenset[PodContainer] = frozenset()  # Those sidecars' own containers.
