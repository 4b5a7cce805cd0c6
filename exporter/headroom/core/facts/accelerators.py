"""Facts about accelerators, in more detail than their pools give."""

from collections.abc import Mapping
from dataclasses import dataclass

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
