"""The nouns that sources, analysis and outputs share."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

from headroom.pods import PodContainer, container_named

Kind = Literal["gpu", "neuron", "host", "cgroup", "volume"]
Unit = Literal["bytes", "inodes"]
Cause = Literal[
    "gpu_oom", "neuron_oom", "host_oom", "kv_cache", "enospc", "shm", "payload_too_large", "evicted"
]

Fact = TypeVar("Fact")

CHILDREN_SUFFIX = "-children"


class PoolId(NamedTuple):
    kind: Kind
    name: str  # Stable across restarts. For people: what the pool is stands in the fields of `Pool`.
    unit: Unit = "bytes"

    def __str__(self) -> str:
        return f"{self.kind} {self.name}" + ("" if self.unit == "bytes" else f" ({self.unit})")


HOST_MEMORY = PoolId("host", "memory")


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

    def __post_init__(self) -> None:
        if not (self.mount_point or self.budget_directory or self.container or self.device_numbers):
            _fill_in(self, _pool_fields(self.id))

    @property
    def is_budget(self) -> bool:
        return self.budget_directory is not None

    @property
    def is_shared_memory(self) -> bool:
        """Whether it is a /dev/shm: the host's, a worker's or a container's."""
        return (self.mount_point or self.budget_directory or "").endswith("/dev/shm")

    @property
    def is_in_memory(self) -> bool:
        """Whether it is a volume whose files take RAM."""
        return self.info.get("fstype") in ("tmpfs", "ramfs", "devtmpfs")


@dataclass(frozen=True, slots=True)
class Worker:
    """A consumer of pools: one process or, as `NAME-children`, the helpers that a worker has started."""

    name: str  # Role and slot, so that it survives a restart.
    server: str | None  # A key of `servers.registry.SERVERS`; None if the user named the process.
    pid: int
    rss: int
    pss: int | None = None
    pids: tuple[int, ...] = ()  # Every process counted, `pid` first.
    launcher: bool = False  # Starts or fronts the workers, and holds no model itself.
    cgroup: PoolId | None = None  # The nearest cgroup that limits its memory.
    argv: tuple[str, ...] = field(default=(), repr=False)  # May hold secrets: never shown.
    # These are taken from the name, if no role is given.
    role: str = ""  # What it does for its server, or what the user calls it. Many workers may share one.
    slot: str | None = None  # Its port, rank, instance or number within the role.
    container: PodContainer | None = None  # Known only on a node.
    helpers_of: str | None = None  # If it is a worker's helpers, the name of that worker.

    def __post_init__(self) -> None:
        if not self.role:
            _fill_in(self, _worker_fields(self.name))


def _fill_in(instance: object, fields: Mapping[str, object]) -> None:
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


def _worker_fields(name: str) -> dict[str, object]:
    """What a name says of its worker, for code that builds one from a name alone. A slot must be a number."""
    owner = name.removesuffix(CHILDREN_SUFFIX)
    own_name = re.sub(r"\.[0-9]+$", "", owner.rpartition("/")[2])
    role, _, slot = own_name.rpartition("-")
    numbered = bool(role) and slot.isdigit()
    return {
        "role": role if numbered else own_name,
        "slot": slot if numbered else None,
        "container": container_named(name),
        "helpers_of": owner if owner != name else None,
    }


@dataclass(frozen=True, slots=True)
class Holding:
    """What one process holds of a device's pool. The sampler credits it to that process's worker."""

    pool: PoolId
    pid: int
    size: int


@dataclass(frozen=True, slots=True)
class Membership:
    """A fact: the cgroup pool of each worker's PID. The sampler copies it to `Worker.cgroup`."""

    pools: Mapping[int, PoolId]


@dataclass(frozen=True, slots=True)
class OomKills:
    """A fact: how many processes the kernel has killed for memory under one pool, in that pool's life."""

    pool: PoolId
    count: int


@dataclass(frozen=True, slots=True)
class Pressure:
    """A fact: total seconds for which some, or all, tasks under one pool have waited for memory."""

    pool: PoolId
    some_seconds: float
    full_seconds: float


@dataclass(frozen=True, slots=True)
class SourceHealth:
    error: str | None  # None while the source is up.
    seconds: float  # How long its last read took, or has taken so far.
    notes: tuple[str, ...] = ()  # What it works without, such as a denied permission.


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Everything known at one moment. What a source that is down used to report is left out."""

    time: float  # Epoch seconds at start-up plus the time elapsed since, so it never steps.
    pools: Mapping[PoolId, Pool] = field(default_factory=dict)
    read_at: Mapping[PoolId, float] = field(default_factory=dict)  # A slow source's reading repeats.
    unknown_pools: frozenset[PoolId] = frozenset()  # Last reported by a source that is now down.
    workers: tuple[Worker, ...] = ()
    shares: Mapping[PoolId, Mapping[str, int]] = field(default_factory=dict)  # Bytes by worker name.
    sources: Mapping[str, SourceHealth] = field(default_factory=dict)
    facts: tuple[object, ...] = ()

    def facts_of(self, kind: type[Fact]) -> list[Fact]:
        return [fact for fact in self.facts if isinstance(fact, kind)]

    def is_down(self, source: str) -> bool:
        health = self.sources.get(source)
        return health is not None and health.error is not None
