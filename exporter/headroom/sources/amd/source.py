"""Finds AMD GPUs. Each is then read by a source of its own, so that it can fail alone."""

from pathlib import Path
from typing import TYPE_CHECKING

from headroom.core.snapshot import Snapshot
from headroom.sources.allotted import Allotted
from headroom.sources.base import Reading, Source

if TYPE_CHECKING:
    from headroom.sources.amd.gpu import AmdGpuSource

BOUND_DEVICES = "bus/pci/drivers/amdgpu"


class AmdSource(Source):
    name = "amd"
    period = 60.0

    def __init__(self, sys_root: Path, proc: Path, only_workers: bool = False) -> None:
        self._sys_root = sys_root
        self._proc = proc
        self._allotted = Allotted(proc, "renderD", "dev/dri") if only_workers else None
        self._gpus: dict[Path, AmdGpuSource] = {}  # Never shrinks: a GPU that goes is down, not absent.

    def read(self, latest: Snapshot) -> Reading:
        devices = sorted((self._sys_root / BOUND_DEVICES).glob("*:*:*.*"))
        if not (devices or self._gpus):
            return Reading()

        from headroom.sources.amd.gpu import AmdGpuSource
        from headroom.sources.amd.processes import AmdProcessesSource

        for device in devices:
            if device not in self._gpus:
                self._gpus[device] = AmdGpuSource(self._sys_root, device, len(self._gpus), self._allotted)
        processes = AmdProcessesSource(self._sys_root, self._proc, self._gpus)
        return Reading(children=(*self._gpus.values(), processes))
