"""One AMD GPU's memory, or that of its partitions.

Only counters that the driver keeps in RAM are read, so a sleeping GPU is not woken.
"""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import GIB, MAX_BYTES
from headroom.sources.allotted import Allotted
from headroom.sources.amd import kfd
from headroom.sources.base import Reading, Source, SourceError
from headroom.sources.procfs import read_bytes

LAYOUT_SECONDS = 10.0  # Partitions can be changed at any time.
MIN_INTEGRATED_USED_BYTES = GIB  # With less in use, an integrated GPU is taken to be driving a display.

Region = Literal["vram", "gtt"]  # GTT is host memory that the GPU has mapped.


class MemoryLayout(NamedTuple):
    """What a GPU's memory is, and how it is divided."""

    region: Region = "vram"
    capacity: int = 0
    is_integrated: bool = False
    is_partitioned: bool = False
    render_minors: frozenset[int] = frozenset()
    partitions: tuple[kfd.ComputePartition, ...] = ()


def _read_counter(path: str | Path) -> int:
    text = read_bytes(path, 32).strip()
    if not text.isdigit() or int(text) >= MAX_BYTES:
        raise SourceError(f"{path} does not hold a byte count")
    return int(text)


def _read_optional(path: Path) -> str:
    with suppress(OSError):
        return printable(path.read_text(errors="replace").strip()[:80])
    return ""


def _read_layout(sys_root: Path, device: Path) -> MemoryLayout:
    gtt, vram = _read_counter(device / "mem_info_gtt_total"), 0
    with suppress(FileNotFoundError):  # An MI300A has none, or shows it as empty.
        vram = _read_counter(device / "mem_info_vram_total")
    # The other APUs alone have a northbridge voltage.
    is_integrated = not vram or any(device.glob("hwmon/*/in1_label"))
    in_gtt = is_integrated and vram < gtt  # As amdgpu_ttm_init chooses for ROCm.
    is_partitioned = _read_optional(device / "current_compute_partition") in ("DPX", "TPX", "QPX", "CPX")
    minors = frozenset(int(path.name.removeprefix("renderD")) for path in device.glob("drm/renderD*"))
    partitions = tuple(kfd.find_partitions(sys_root, device.name)) if is_partitioned else ()
    return MemoryLayout(
        "gtt" if in_gtt else "vram",
        gtt if in_gtt else vram,
        is_integrated,
        is_partitioned,
        minors,
        partitions,
    )


class AmdGpuSource(Source):
    def __init__(self, sys_root: Path, device: Path, number: int, allotted: Allotted | None = None) -> None:
        self.name = f"amd:{number}"
        self.layout = MemoryLayout()
        self._sys_root = sys_root
        self._device = device
        self._number = number
        self._allotted = allotted
        self._info: dict[str, str] = {}
        self._layout_at = -math.inf
        self._has_been_used = False

    def pool_behind(self, render_minor: int) -> PoolId:
        """The pool from which /dev/dri/renderD<minor> allocates."""
        numbers = [part.number for part in self.layout.partitions if part.render_minor == render_minor]
        return PoolId("gpu", f"amd{self._number}" + (f"/xcp{numbers[0]}" if numbers else ""))

    def read(self, latest: Snapshot) -> Reading:
        try:
            if latest.time >= self._layout_at + LAYOUT_SECONDS:
                self.layout, self._layout_at = _read_layout(self._sys_root, self._device), latest.time
                self._info = self._info or self._read_info()
            return self._measure(latest)
        except OSError as error:
            self._layout_at = -math.inf
            if not os.path.exists(self._device):
                raise SourceError("the GPU has disappeared; look for amdgpu in the kernel log") from None
            raise SourceError(f"cannot read {error.filename or self._device}: {error.strerror}") from None

    def _read_info(self) -> dict[str, str]:
        model = (
            _read_optional(self._device / "product_name") or f"AMD {_read_optional(self._device / 'device')}"
        )
        info = {"vendor": "amd", "model": model, "pci": self._device.name}
        return info | ({"integrated": "true"} if self.layout.is_integrated else {})

    def _measure(self, latest: Snapshot) -> Reading:
        layout = self.layout
        given = self._allotted.numbers(latest) if self._allotted else None
        if layout.partitions:
            pids = kfd.host_pids(self._sys_root)
            return Reading(
                pools=[
                    self._pool(
                        part.render_minor,
                        part.capacity,
                        kfd.used_bytes(self._sys_root, pids, part),
                        part.number,
                    )
                    for part in layout.partitions
                    if given is None or part.render_minor in given
                ]
            )
        notes = ["its partitions are hidden, and one may fill before the GPU does; give headroom /dev/dri"]
        notes *= layout.is_partitioned
        if given is not None and given.isdisjoint(layout.render_minors):
            return Reading(notes=notes)
        used = _read_counter(f"{self._device}/mem_info_{layout.region}_used")
        self._has_been_used |= not layout.is_integrated or used >= MIN_INTEGRATED_USED_BYTES
        if not self._has_been_used:
            return Reading(notes=["an integrated GPU, which becomes a pool once 1 GiB of it is in use"])
        return Reading(pools=[self._pool(-1, layout.capacity, used)], notes=notes)

    def _pool(self, render_minor: int, capacity: int, used: int, *partition: int) -> Pool:
        return Pool(
            self.pool_behind(render_minor),
            capacity,
            used,
            max(capacity - used, 0),
            info=self._info,
            device_numbers=(self._number, *partition),
        )
