"""What Neuron devices use, however it was read, and the pools that it comes out of."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from headroom.core.facts import Fact
from headroom.core.facts.accelerators import NeuronCore, NeuronHostMemory
from headroom.core.pools import Pool, PoolId
from headroom.core.text import printable
from headroom.core.units import GIB
from headroom.core.workers import Holding
from headroom.sources.base import Reading

DEVICE_PARTS = (
    "collectives",
    "constants",
    "dma_rings",
    "driver_memory",
    "model_code",
    "model_shared_scratchpad",
    "nonshared_scratchpad",
    "notifications",
    "runtime_memory",
    "tensors",
    "uncategorized",
)
HOST_PARTS = (
    "application_memory",
    "constants",
    "dma_buffers",
    "dma_rings",
    "driver_memory",
    "notifications",
    "tensors",
    "uncategorized",
)

Key = TypeVar("Key")


class Chip(NamedTuple):
    model: str
    banks: int  # A core allocates from its own bank only, however empty the others are.
    bank_size: int | None


_CHIP_BY_FAMILY = {
    "inf1": Chip("Inferentia", 1, 8 * GIB),
    "inf2": Chip("Inferentia2", 2, 16 * GIB),
    "trn1": Chip("Trainium1", 2, 16 * GIB),
    "trn2": Chip("Trainium2", 4, 24 * GIB),
    "trn3": Chip("Trainium3", 4, 36 * GIB),
}
_CHIP_BY_NAME = {
    **_CHIP_BY_FAMILY,
    **{chip.model.lower(): chip for chip in _CHIP_BY_FAMILY.values()},
    "trainium": _CHIP_BY_FAMILY["trn1"],
}


def identify_chip(name: str, stated_size: int | None) -> Chip:
    """By model or instance family. Any other device is one pool of `stated_size`, the whole device's."""
    known = _CHIP_BY_NAME.get(name.lower())
    return known or Chip(printable(name[:40]) or "unnamed", 1, stated_size or None)


@dataclass(frozen=True, slots=True)
class CoreUsage:
    used: int
    parts: Mapping[str, int]
    by_pid: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class DeviceUsage:
    number: int
    chip: Chip
    cores: Sequence[CoreUsage]  # All of them, in order; physical or logical, they divide the banks evenly.


def to_reading(devices: Sequence[DeviceUsage], host: Mapping[str, int]) -> Reading:
    pools: list[Pool] = []
    holdings: list[Holding] = []
    facts: list[Fact] = [NeuronHostMemory(host)]
    for device in devices:
        chip = device.chip
        banks: dict[PoolId, list[CoreUsage]] = {}
        numbers: dict[PoolId, tuple[int, ...]] = {}
        for number, core in enumerate(device.cores):
            bank = number * chip.banks // len(device.cores)
            pool = PoolId("neuron", f"{device.number}/hbm{bank}" if chip.banks > 1 else str(device.number))
            numbers[pool] = (device.number, bank) if chip.banks > 1 else (device.number,)
            banks.setdefault(pool, []).append(core)
            known_pool = pool if chip.bank_size else None
            facts.append(NeuronCore(device.number, number, known_pool, core.used, core.parts))
        if chip.bank_size is None:
            continue
        for pool, cores in banks.items():
            used, parts = sum(core.used for core in cores), add_up(core.parts for core in cores)
            available = max(chip.bank_size - used, 0)
            pools.append(
                Pool(
                    pool,
                    chip.bank_size,
                    used,
                    available,
                    parts=parts,
                    info={"model": chip.model},
                    device_numbers=numbers[pool],
                )
            )
            by_pid = add_up(core.by_pid for core in cores)
            holdings += [Holding(pool, pid, size) for pid, size in by_pid.items()]
    unknown = {device.chip for device in devices if device.chip.model.lower() not in _CHIP_BY_NAME}
    return Reading(pools=pools, holdings=holdings, facts=facts, notes=sorted(map(_unknown_note, unknown)))


def add_up(breakdowns: Iterable[Mapping[Key, int]]) -> dict[Key, int]:
    total: dict[Key, int] = {}
    for breakdown in breakdowns:
        for key, size in breakdown.items():
            total[key] = total.get(key, 0) + size
    return total


def _unknown_note(chip: Chip) -> str:
    if chip.bank_size is None:
        return f"the capacity of device type {chip.model} is unknown: its use is exported, but cannot alert"
    return f"the banks of device type {chip.model} are unknown: one may fill before the whole device does"
