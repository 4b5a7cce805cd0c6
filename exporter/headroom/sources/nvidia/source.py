"""Finds NVIDIA GPUs. Each is then read by a source of its own, so that it can fail alone."""

import ctypes
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from headroom.core.snapshot import Snapshot
from headroom.sources.allotted import Allotted
from headroom.sources.base import Reading, Source, SourceError
from headroom.sources.nvidia.numa import GpuNodes

if TYPE_CHECKING:
    from headroom.sources.nvidia.driver import Driver

LIBRARY = "libnvidia-ml.so.1"
ABSENT_RETRY_SECONDS = 60
PCI_VENDOR = "0x10de"
PCI_DISPLAY_CLASS = "0x03"  # VGA and 3D controllers; NVIDIA also makes bridges and audio functions.


def _has_nvidia_card(sys_root: Path) -> bool:
    for device in sys_root.glob("bus/pci/devices/*"):
        with suppress(OSError):
            vendor, kind = (device / "vendor").read_text(), (device / "class").read_text()
            if vendor.strip() == PCI_VENDOR and kind.startswith(PCI_DISPLAY_CLASS):
                return True
    return False


def _library_loads() -> bool:
    try:
        ctypes.CDLL(LIBRARY)
    except OSError:
        return False
    return True


def _why_no_library() -> str:
    problem = f"this machine has an NVIDIA GPU, but {LIBRARY} cannot be loaded"
    if os.environ.get("NVIDIA_VISIBLE_DEVICES", "void") in ("", "void"):
        return f"{problem}; in a container, set NVIDIA_VISIBLE_DEVICES and NVIDIA_DRIVER_CAPABILITIES=utility"
    return (
        f"{problem}, though NVIDIA_VISIBLE_DEVICES is set; it is added only as a container is made, so "
        "recreate a container or pod that started before NVIDIA's toolkit. `headroom doctor` has other causes"
    )


class NvidiaSource(Source):
    name = "nvidia"
    period = 1.0
    deadline = 30.0  # Without persistence mode, the driver takes seconds to wake each GPU.

    def __init__(self, sys_root: Path = Path("/sys"), workers_proc: Path | None = None) -> None:
        """With `workers_proc`, only the workers' GPUs are watched."""
        self._allotted = Allotted(workers_proc, "nvidia") if workers_proc else None
        self._sys_root = sys_root
        self._nodes = GpuNodes(sys_root)
        self._driver: Driver | None = None
        self._gpus: list[Source] = []
        self._absent = Reading()
        self._absent_until = -math.inf

    def read(self, latest: Snapshot) -> Reading:
        if latest.time < self._absent_until:
            return self._absent
        if self._driver is None and not _library_loads():
            return self._report_absent(
                latest, [_why_no_library()] if _has_nvidia_card(self._sys_root) else []
            )

        # These import pynvml, which takes 4 MiB.
        from headroom.sources.nvidia.driver import Driver, DriverNotLoadedError
        from headroom.sources.nvidia.gpu import FaultSource, GpuSource

        driver = self._driver = self._driver or Driver()
        try:
            driver.maintain(latest.time)
        except DriverNotLoadedError as error:
            # Machine images often carry the library onto instances that have no GPU.
            if self._gpus or _has_nvidia_card(self._sys_root):
                raise SourceError(str(error)) from None
            return self._report_absent(latest, [])
        # The list never shrinks: a GPU that drops out of the count is down, not absent.
        for number in range(len(self._gpus), driver.count):
            self._gpus.append(GpuSource(driver, number, self._allotted, self._nodes))
        # Last, so that a sample which loses a GPU also has the fault.
        return Reading(children=(*self._gpus, FaultSource(driver)) if self._gpus else ())

    def _report_absent(self, latest: Snapshot, notes: list[str]) -> Reading:
        self._absent, self._absent_until = Reading(notes=notes), latest.time + ABSENT_RETRY_SECONDS
        return self._absent
