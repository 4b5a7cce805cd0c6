"""Facts about pools of descriptors and tasks."""

from dataclasses import dataclass
from typing import Literal

from headroom.core.pools import PoolId

DescriptorType = Literal["sockets", "pipes", "files", "deleted files", "shared memory", "event descriptors"]


@dataclass(frozen=True, slots=True)
class DescriptorUse:
    """A fact: the process whose descriptors a pool counts."""

    pool: PoolId
    pid: int
    hard_limit: int | None
    mostly: DescriptorType | None = None  # Of a sample, taken only once the pool is filling.


@dataclass(frozen=True, slots=True)
class TaskUse:
    """A fact: which limit a pool of tasks has, and who runs most of them."""

    pool: PoolId
    limit: Literal["pids.max", "RLIMIT_NPROC"]
    worker: str | None = None  # The one with the most tasks; sought only once the pool is filling.
    worker_tasks: int = 0
    refusals: int | None = None  # Forks that the kernel has refused, in the pool's life. Cgroups only.
    cgroup: str = ""  # The path of the cgroup whose limit leaves the least room.
