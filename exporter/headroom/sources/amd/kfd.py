"""What KFD, amdgpu's compute driver, shows in sysfs: a GPU's partitions, and the processes that use ROCm."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from headroom.sources.procfs import read_bytes

NODES = "class/kfd/kfd/topology/nodes"
PROCESSES = "class/kfd/kfd/proc"


class ComputePartition(NamedTuple):
    number: int
    gpu_id: int
    render_minor: int
    capacity: int  # KFD refuses more, however empty the other partitions are.


def _properties(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}


def find_partitions(sys_root: Path, address: str) -> list[ComputePartition]:
    """Those of the GPU at this PCI address. KFD hides any that the device cgroup denies."""
    found = []
    for node in (sys_root / NODES).glob("*"):
        with suppress(OSError):
            stated = _properties(node / "properties")
            # The partition's number stands in for the PCI function.
            slot, number = divmod(stated["location_id"], 8)
            if (
                stated["simd_count"]
                and address == f"{stated['domain']:04x}:{slot >> 5:02x}:{slot & 31:02x}.0"
            ):
                gpu_id = int((node / "gpu_id").read_text())
                capacity = _properties(node / "mem_banks/0/properties")["size_in_bytes"]
                found.append(ComputePartition(number, gpu_id, stated["drm_render_minor"], capacity))
    return sorted(found)


def host_pids(sys_root: Path) -> list[int]:
    """Every process that uses ROCm, in any container, as the host numbers it."""
    try:
        return [int(name) for name in os.listdir(sys_root / PROCESSES) if name.isdecimal()]
    except FileNotFoundError:
        return []


def used_bytes(sys_root: Path, pids: list[int], partition: ComputePartition) -> int:
    """Nothing totals a partition's use, so add up that of its processes."""
    used = 0
    for pid in pids:
        with suppress(FileNotFoundError):  # It has exited, or was not given this partition.
            used += int(read_bytes(f"{sys_root}/{PROCESSES}/{pid}/vram_{partition.gpu_id}"))
    return used
