"""The Neuron driver's memory counters. Each `total` file holds the bytes now in use.

Writing to one clears it, so nothing here opens a file for writing.
"""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from headroom.core.units import GIB, MAX_BYTES
from headroom.sources.base import Reading, SourceError
from headroom.sources.neuron.usage import (
    DEVICE_PARTS,
    HOST_PARTS,
    CoreUsage,
    DeviceUsage,
    add_up,
    identify_chip,
    to_reading,
)

DEVICES = "devices/virtual/neuron_device"
HBM_CAPACITY = "class/neuron_device/neuron_soc/hbm_capacity"  # GiB in one bank, from driver 2.31.
DEVICE_MEMORY = "stats/memory_usage/device_mem"
HOST_MEMORY = "stats/memory_usage/host_mem"
PARTS_SECONDS = 5.0  # Reading every category of a trn2 takes 1,500 files.


def _read_counter(directory: str) -> int:
    descriptor = os.open(f"{directory}/total", os.O_RDONLY)
    try:
        text = os.read(descriptor, 32).strip()
    finally:
        os.close(descriptor)
    if not text.isdigit() or int(text) >= MAX_BYTES:
        raise SourceError(f"{directory}/total does not hold a byte count")
    return int(text)


def _read_parts(directory: str, names: Sequence[str]) -> dict[str, int]:
    parts = {}
    for name in names:
        with suppress(FileNotFoundError):  # Older drivers have fewer categories.
            parts[name] = _read_counter(f"{directory}/{name}")
    return parts


def _read_optional(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


def _numbered(directory: Path, prefix: str) -> dict[int, Path]:
    matches = ((re.fullmatch(rf"{prefix}([0-9]+)", path.name), path) for path in directory.glob(f"{prefix}*"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def find_devices(sys_root: Path) -> dict[int, Path]:
    return _numbered(sys_root / DEVICES, "neuron")


def has_memory_counters(device: Path) -> bool:
    return os.path.exists(device / "neuron_core0" / DEVICE_MEMORY / "total")


class _Core:
    def __init__(self, directory: Path) -> None:
        self.directory = str(directory)
        self._parts: dict[str, int] = {}
        self._used_at_parts: int | None = None

    def read(self, with_parts: bool) -> CoreUsage:
        memory = f"{self.directory}/{DEVICE_MEMORY}"
        used = _read_counter(memory)
        if with_parts and used != self._used_at_parts:
            self._parts, self._used_at_parts = _read_parts(memory, DEVICE_PARTS), used
        return CoreUsage(used, self._parts)


class _Device:
    def __init__(self, directory: Path, bank_size: int | None) -> None:
        self._directory = directory
        # sysfs does not say how many banks there are, so a bank's size is no use for an unknown chip.
        chip = identify_chip(_read_optional(directory / "info/architecture/device_name"), None)
        self.chip = chip._replace(bank_size=bank_size) if bank_size and chip.banks > 1 else chip
        self.cores = [_Core(path) for path in _numbered(directory, "neuron_core").values()]

    def read_host(self) -> dict[str, int]:
        return _read_parts(f"{self._directory}/{HOST_MEMORY}", HOST_PARTS) or {
            "uncategorized": sum(_read_counter(f"{core.directory}/{HOST_MEMORY}") for core in self.cores)
        }


class Sysfs:
    def __init__(self, sys_root: Path, devices: dict[int, Path]) -> None:
        gibibytes = _read_optional(sys_root / HBM_CAPACITY)
        size = int(gibibytes) * GIB if gibibytes.isdecimal() else None
        self._devices = {number: _Device(directory, size) for number, directory in devices.items()}
        self._host: dict[str, int] = {}
        self._parts_at = -math.inf

    def read(self, now: float) -> Reading:
        with_parts = now >= self._parts_at + PARTS_SECONDS
        usage = [
            DeviceUsage(number, device.chip, [core.read(with_parts) for core in device.cores])
            for number, device in self._devices.items()
        ]
        if with_parts:
            self._host = add_up(device.read_host() for device in self._devices.values())
            self._parts_at = now
        return to_reading(usage, self._host)
