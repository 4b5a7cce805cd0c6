"""AWS Inferentia and Trainium: from sysfs where the driver offers it, and neuron-monitor otherwise."""

import math
import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from headroom.core.pools import PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.sources.allotted import Allotted
from headroom.sources.base import Reading, Source, SourceError
from headroom.sources.neuron.sysfs import Sysfs, find_devices, has_memory_counters

if TYPE_CHECKING:
    from headroom.sources.neuron.monitor import Monitor

TOOLS_DIRECTORY = "/opt/aws/neuron/bin"
DISCOVERY_SECONDS = 60.0
MONITOR_PERIOD_SECONDS = 1.0


class _LostDevice(Source):
    def __init__(self, number: int) -> None:
        self.name = f"neuron:{number}"

    def read(self, latest: Snapshot) -> Reading:
        raise SourceError("the device has disappeared; look in dmesg")


class NeuronSource(Source):
    name = "neuron"

    def __init__(
        self, sys_root: Path = Path("/sys"), monitor: str | None = None, workers_proc: Path | None = None
    ) -> None:
        """With `workers_proc`, only the workers' devices are read from sysfs."""
        self._allotted = Allotted(workers_proc, "neuron") if workers_proc else None
        self._wanted: frozenset[int] | None = None
        self._sys_root = sys_root
        self._executable = monitor
        self._sysfs: Sysfs | None = None
        self._monitor: Monitor | None = None
        self._seen: set[int] = set()
        self._device_of: dict[PoolId, int] = {}
        self._missing: list[int] = []
        self._discovered_at = -math.inf

    def read(self, latest: Snapshot) -> Reading:
        try:
            if self._allotted_has_changed(latest) or latest.time >= self._discovered_at + DISCOVERY_SECONDS:
                self._discover()
                self._discovered_at = latest.time
            if self._sysfs is None:
                return self._monitor.read() if self._monitor else Reading()
            reading = self._sysfs.read(latest.time)
        except OSError as error:
            self._discovered_at = -math.inf
            raise SourceError(f"cannot read {printable(str(error.filename))}: {error.strerror}") from None
        self._device_of |= {pool.id: pool.device_numbers[0] for pool in reading.pools}
        gone = [number for number in self._missing if self._wanted is None or number in self._wanted]
        unknown = [pool for pool, device in self._device_of.items() if device in gone]
        return replace(reading, unknown_pools=unknown, children=[_LostDevice(number) for number in gone])

    def close(self) -> None:
        if self._monitor:
            self._monitor.close()

    def _allotted_has_changed(self, latest: Snapshot) -> bool:
        if self._allotted is None:
            return False
        before = self._wanted
        self._wanted = self._allotted.numbers(latest) if self._seen else frozenset()
        return self._wanted != before

    def _discover(self) -> None:
        devices = find_devices(self._sys_root)
        self._seen.update(devices)
        self._missing = sorted(self._seen.difference(devices))
        self._sysfs = None
        if any(map(has_memory_counters, devices.values())):
            self.close()
            wanted = {n: path for n, path in devices.items() if self._wanted is None or n in self._wanted}
            self._sysfs, self._monitor, self.period = Sysfs(self._sys_root, wanted), None, 0.0
        elif self._missing and not devices:
            raise SourceError("the Neuron devices have disappeared; check that the driver is loaded")
        elif self._monitor is None and (devices or self._executable):
            from headroom.sources.neuron.monitor import Monitor

            self._monitor, self.period = Monitor(self._executable or _find_monitor()), MONITOR_PERIOD_SECONDS


def _find_monitor() -> str:
    found = shutil.which("neuron-monitor", path=os.pathsep.join([*os.get_exec_path(), TOOLS_DIRECTORY]))
    if found is None:
        raise SourceError(
            "this Neuron driver has no memory counters in sysfs, and neuron-monitor is not installed; "
            "upgrade aws-neuronx-dkms, install aws-neuronx-tools or set paths.neuron_monitor"
        )
    return found
