"""GPUs whose memory is a NUMA node, as on GH200 and GB200. The kernel counts it as the host's too."""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from headroom.core.units import KIB
from headroom.sources.procfs import read_bytes
from headroom.sources.vendor import count_pci_devices

NODES = "devices/system/node"
# From detect-self-hosted.h of NVIDIA's open kernel modules.
_COHERENT_GPU = re.compile(r"0x10de 0x(2[39][4-7].|31[c-f].|31a1) ")


class NodeMemory(NamedTuple):
    total: int
    free: int
    page_cache: int

    @property
    def available(self) -> int:
        return self.free + self.page_cache


def _node_list(path: Path) -> set[int]:
    """Read a list such as `0-1,4`."""
    spans = re.findall(rb"([0-9]+)(?:-([0-9]+))?", read_bytes(path))
    return {node for first, last in spans for node in range(int(first), int(last or first) + 1)}


class GpuNodes:
    """Reads the nodes that are GPUs' memory. It asks only sysfs, so a hung driver cannot hold it up."""

    def __init__(self, sys_root: Path) -> None:
        self._sys_root = sys_root

    @cached_property
    def _without_cpus(self) -> set[int]:
        """Firmware declares them at boot, several for each GPU. The driver gives them memory later."""
        with suppress(OSError):
            folder = self._sys_root / NODES
            nodes = _node_list(folder / "possible") - _node_list(folder / "has_cpu")
            if nodes and count_pci_devices(self._sys_root, _COHERENT_GPU):
                return nodes
        return set()

    def read(self, node: int) -> NodeMemory | None:
        """None unless that node is a GPU's."""
        if node not in self._without_cpus:
            return None
        text = read_bytes(f"{self._sys_root}/{NODES}/node{node}/meminfo")
        sizes = {name: int(size) * KIB for name, size in re.findall(rb"(\S+): +([0-9]+) kB", text)}
        page_cache = sizes[b"Active(file)"] + sizes[b"Inactive(file)"]
        return NodeMemory(sizes[b"MemTotal"], sizes[b"MemFree"], page_cache)

    def read_all(self) -> list[NodeMemory]:
        if not self._without_cpus:
            return []
        return list(filter(None, map(self.read, _node_list(self._sys_root / NODES / "has_memory"))))
