"""Facts about accelerators, in more detail than their pools give."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from headroom.core.pools import PoolId


@dataclass(frozen=True, slots=True)
class NeuronCore:
    """A fact: the device memory that one NeuronCore uses."""

    device: int
    core: int  # Within the device.
    pool: PoolId | None  # None if the device's capacity is unknown.
    used: int
    parts: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class NeuronHostMemory:
    """A fact: the host memory that Neuron runtimes use, by category."""

    parts: Mapping[str, int]


class UnifiedMemory(msgspec.Struct, frozen=True):
    """A fact: a GPU has no pool, since it allocates from the host's. No cgroup is charged for that."""

    device: int


class GpuFault(msgspec.Struct, frozen=True):
    """A fact: the driver has reported an error on a GPU, or has lost it."""

    device: int
    pools: tuple[PoolId, ...]
    time: float  # When it was last reported, or when the GPU was found to be lost.
    description: str
    is_fatal: bool  # It stops healthy programs. Any other is usually one program's own doing.
    remedy: str
    is_lost: bool = False  # The GPU still cannot be reached.
