"""Pools: the things that run out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from headroom.core.pods import PodContainer, container_named

Kind = Literal["gpu", "neuron", "host", "cgroup", "volume", "descriptors", "tasks", "server"]
Unit = Literal["bytes", "inodes", "descriptors", "tasks"]
Cause = Literal[
    "gpu_oom",
    "neuron_oom",
    "host_oom",
    "kv_cache",
    "enospc",
    "shm",
    "payload_too_large",
    "evicted",
    "descriptors",
    "tasks",
]
# The kubelet's names for what it evicts by: the node's five signals, and a pod's two limits.
EvictionSignal = Literal[
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "ephemeral-storage",
    "sizeLimit",
]

# Kinds that are counted. Each is also the name of its unit, and of the cause when it runs out.
COUNTED_KINDS: tuple[Literal["descriptors", "tasks"], ...] = ("descriptors", "tasks")


class PoolId(NamedTuple):
    kind: Kind
    name: str  # Stable across restarts. For people: what the pool is stands in the fields of `Pool`.
    unit: Unit = "bytes"

    @property
    def unit_label(self) -> dict[str, str]:
        """The `unit` label, which only tells a volume's inodes from its bytes."""
        return {"unit": self.unit} if self.unit == "inodes" else {}

    def __str__(self) -> str:
        return f"{self.kind} {self.name}" + (f" ({self.unit})" if self.unit_label else "")


HOST_MEMORY = PoolId("host", "memory")
WORKING_SET = PoolId("host", "memory.available")  # The host's memory as the kubelet counts it.
ALL_PODS = PoolId("cgroup", "/kubepods")
LEFT_BEHIND = "left_behind"  # A part: files in a pod's memory-backed volumes, from ended containers.


@dataclass(frozen=True, slots=True)
class Pool:
    """Something that runs out."""

    id: PoolId
    capacity: int
    used: int  # For memory, only what cannot be reclaimed.
    available: int  # Measured, not derived: reserves or a tighter parent make it less than the difference.
    read_only: bool = False
    parts: Mapping[str, int] = field(default_factory=dict)  # Bytes by category; a fixed, small set.
    info: Mapping[str, str] = field(default_factory=dict)  # What it is: model, UUID, filesystem type.
    # Whichever of these apply to its kind are taken from the name, if they are not given.
    mount_point: str | None = None  # Of a volume, as the processes that use it see it.
    budget_directory: str | None = None  # Of a volume that is a size limit on a directory, not a filesystem.
    container: PodContainer | None = None  # On a node, the one container that it belongs to.
    device_numbers: tuple[int, ...] = ()  # An accelerator's index, then that of its MIG instance or bank.
    reserve: int | None = None  # Room that does not count, and is already taken off `available`.
    free: int | None = None  # With a reserve, what is available before it is taken off.
    eviction: EvictionSignal | None = None  # What the kubelet evicts for, once nothing is available.
    alerted_by: Literal["daemonset", "sidecar", "another_pool"] | None = None  # If so, it raises no alert.
    explanation: str = ""  # If a server sets where it ends: a sentence on what happens there.
    remedies: tuple[str, ...] = ()  # In that server's terms.

    def __post_init__(self) -> None:
        if not (self.mount_point or self.budget_directory or self.container or self.device_numbers):
            set_missing_fields(self, _pool_fields(self.id))

    @property
    def full_percent(self) -> int:
        """How full it is. A volume's is that of `df`, which leaves the reserve out and rounds up."""
        if self.available <= 0 or self.capacity <= 0:
            return 100
        if self.id.kind == "volume":
            return -(-100 * self.used // (self.used + self.available))
        return max(0, 100 * (self.capacity - self.available) // self.capacity)

    @property
    def is_budget(self) -> bool:
        return self.budget_directory is not None

    @property
    def is_pod_limit(self) -> bool:
        """Whether it is a limit that no write fails at, but over which the kubelet evicts the pod."""
        return self.eviction in ("ephemeral-storage", "sizeLimit")

    @property
    def left_behind(self) -> int:
        """What earlier containers left in its pod's memory-backed volumes, if that costs this one room."""
        return self.parts.get(LEFT_BEHIND, 0) if self.available < self.capacity - self.used else 0

    @property
    def is_shared_memory(self) -> bool:
        """Whether it is a /dev/shm: the host's, a worker's or a container's."""
        return (self.mount_point or self.budget_directory or "").endswith("/dev/shm")

    @property
    def is_in_memory(self) -> bool:
        """Whether it is a volume whose files take RAM."""
        return self.info.get("fstype") in ("tmpfs", "ramfs", "devtmpfs")


def set_missing_fields(instance: object, fields: Mapping[str, object]) -> None:
    """Set those of a frozen instance's fields that are still empty."""
    for name, value in fields.items():
        if getattr(instance, name) in (None, "", ()):
            object.__setattr__(instance, name, value)


def _pool_fields(pool: PoolId) -> dict[str, object]:
    """What a name says of its pool, for code that builds one from a name alone."""
    if pool.kind in ("gpu", "neuron"):
        return {"device_numbers": tuple(map(int, re.findall(r"[0-9]{1,9}", pool.name)))}
    if pool.kind != "volume":
        return {"container": container_named(pool.name)}
    owner, _, path = ("", "", pool.name) if pool.name.startswith("/") else pool.name.partition(":")
    if owner == "budget":
        return {"budget_directory": path}
    return {"mount_point": path or None, "container": container_named(owner)}
