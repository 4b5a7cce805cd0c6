"""Facts about memory limits: who is under each, and how they fare there."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from headroom.core.pods import PodContainer, container_named
from headroom.core.pools import PoolId


@dataclass(frozen=True, slots=True)
class Membership:
    """A fact: the cgroup pool of each worker's PID. The sampler copies it to `Worker.cgroup`."""

    pools: Mapping[int, PoolId]


@dataclass(frozen=True, slots=True)
class OomKills:
    """A fact: how many processes the kernel has killed for memory under one pool, in that pool's life."""

    pool: PoolId
    count: int
    whole_containers: bool = False  # Under `memory.oom.group`, one shortage kills and counts every process.


@dataclass(frozen=True, slots=True)
class Pressure:
    """A fact: total seconds for which some, or all, tasks under one pool have waited for memory."""

    pool: PoolId
    some_seconds: float
    full_seconds: float


@dataclass(frozen=True, slots=True)
class ContainerMemory:
    """A fact: what each container holds that cannot be reclaimed, whether or not it has a limit."""

    used: Mapping[str, int]  # By `NAMESPACE/POD/CONTAINER`.
    containers: Mapping[str, PodContainer] = field(default_factory=dict)  # Taken from the keys, if not given.

    def __post_init__(self) -> None:
        if not self.containers:
            object.__setattr__(self, "containers", {name: container_named(name) for name in self.used})
