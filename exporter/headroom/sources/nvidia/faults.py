"""The driver's Xid errors and lost GPUs, which can make a program report that memory ran out."""

import ctypes
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pynvml

from headroom.core.facts.accelerators import GpuFault
from headroom.core.pools import PoolId
from headroom.core.units import MINUTE

KEEP_SECONDS = 10 * MINUTE
MAX_EVENTS_PER_READ = 32  # A failing GPU can raise thousands.

# Numbered as in nverror.h of NVIDIA's open kernel modules.
_FATAL_XIDS = {
    48: "a double-bit ECC error",
    62: "a halted microcontroller",
    64: "a failure to retire bad memory",
    74: "an NVLink error",
    79: "fallen off the bus",
    94: "a contained ECC error",
    95: "an uncontained ECC error",
    119: "a firmware timeout",
    120: "a firmware error",
    140: "an unrecovered ECC error",
    143: "a failure to initialise",
}
_OTHER_XIDS = {13: "an exception in a kernel", 31: "an illegal memory access", 43: "a stopped channel"}
_REMEDY = (
    "Read the driver's record with `dmesg -T | grep -i xid`. Drain the machine, then reset the GPU with "
    "`nvidia-smi --gpu-reset` or reboot; replace it if this recurs."
)


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


class FaultWatch:
    """Collects every GPU's faults in one place, since the source of a GPU that is down reports nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._event_set: Any = None
        self._number_at: dict[int | None, int] = {}  # By a handle's address.
        self._pools: dict[int, tuple[PoolId, ...]] = {}
        self._xids: dict[tuple[int, bool], GpuFault] = {}  # A GPU's latest fatal one, and its latest other.
        self._lost: dict[int, GpuFault] = {}

    def open(self) -> None:
        with suppress(pynvml.NVMLError):  # Sandboxes and virtual GPUs may have no events.
            self._event_set = pynvml.nvmlEventSetCreate()

    def close(self) -> None:
        event_set, self._event_set, self._number_at = self._event_set, None, {}
        if event_set is not None:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(event_set)

    def watch(self, number: int, handle: Any, pools: Sequence[PoolId]) -> None:
        self._pools[number] = tuple(pools)
        if self._event_set is not None and _address(handle) not in self._number_at:
            self._number_at[_address(handle)] = number
            with suppress(pynvml.NVMLError):
                pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, self._event_set)

    def mark_lost(self, number: int, now: float) -> None:
        fault = GpuFault(number, self._pools.get(number, ()), now, "NVML has lost it", True, _REMEDY, True)
        with self._lock:
            self._lost.setdefault(number, fault)

    def mark_found(self, number: int) -> None:
        with self._lock:
            self._lost.pop(number, None)

    def poll(self, now: float) -> None:
        """Take the events that have come, without waiting for any."""
        for _ in range(MAX_EVENTS_PER_READ if self._number_at else 0):
            try:
                event = pynvml.nvmlEventSetWait_v2(self._event_set, 0)
            except pynvml.NVMLError:  # Usually a timeout. A GPU's own source reports any other.
                break
            if (number := self._number_at.get(_address(event.device))) is not None:
                self._record(number, event.eventData, now)

    def current(self, now: float) -> list[GpuFault]:
        """The Xids of the last `KEEP_SECONDS`, and the GPUs that are lost."""
        recent = [fault for fault in self._xids.values() if now - fault.time < KEEP_SECONDS]
        with self._lock:
            return [*recent, *self._lost.values()]

    def _record(self, number: int, xid: int, now: float) -> None:
        meaning, is_fatal = _FATAL_XIDS.get(xid) or _OTHER_XIDS.get(xid), xid in _FATAL_XIDS
        description = f"Xid {xid} ({meaning})" if meaning else f"Xid {xid}"
        fault = GpuFault(number, self._pools[number], now, description, is_fatal, _REMEDY)
        self._xids[number, is_fatal] = fault
