"""The process's one NVML session, which every GPU's source shares."""

import math
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pynvml

from headroom.sources.base import SourceError
from headroom.sources.nvidia.faults import FaultWatch

FIRST_RETRY_SECONDS = 2.0
LAST_RETRY_SECONDS = 60.0
IDLE_WAIT_SECONDS = 0.2
FIRST_DRIVER_TO_TRANSLATE_PIDS = (535, 113, 1)
# Those between list a container's PIDs, but look each one's memory up among the host's (gpu_rmapi.c).
FIRST_DRIVER_TO_SIZE_TRANSLATED_PIDS = (565, 57, 1)
HOST_PID_NAMESPACE = 0xEFFFFFFC  # The kernel's PROC_PID_INIT_INO.

_ADVICE = {
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "check `modprobe nvidia` and the kernel log",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "the driver was upgraded, so reload it or reboot",
    pynvml.NVML_ERROR_NO_PERMISSION: "headroom needs access to /dev/nvidia*",
    pynvml.NVML_ERROR_GPU_IS_LOST: "look for Xid errors in the kernel log",
    pynvml.NVML_ERROR_UNKNOWN: "in a container, `systemctl daemon-reload` on the host can take the GPUs away "
    "under NVIDIA's legacy hook: recreate the container or pod, and use CDI to prevent it. "
    "On a host, look for Xid errors in the kernel log",
}

Handle = Any


class DriverNotLoadedError(SourceError):
    """The library is there, but not the kernel module."""


def describe(error: pynvml.NVMLError) -> str:
    advice = _ADVICE.get(error.value)
    return f"NVML: {str(error).rstrip('.')}" + (f"; {advice}" if advice else "")


def _knows_our_pids(version: str, first_in_containers: tuple[int, ...]) -> bool:
    if tuple(map(int, re.findall(r"\d+", version))) >= first_in_containers:
        return True
    with suppress(OSError):
        return os.stat("/proc/self/ns/pid").st_ino == HOST_PID_NAMESPACE
    return False


class Driver:
    def __init__(self) -> None:
        self.count = 0
        self.version = ""
        self.reports_our_pids = False
        self.sizes_our_pids = False
        self.faults = FaultWatch()
        self.generation = 0  # Handles from an earlier one are invalid.
        self.failing: set[int] = set()  # The GPUs that a restart might bring back.
        self._uuids: dict[int, str] = {}
        self._error: pynvml.NVMLError | None = pynvml.NVMLError(pynvml.NVML_ERROR_UNINITIALIZED)
        self._callers = 0
        self._idle = threading.Condition()
        self._started_at = -math.inf
        self._retry_seconds = FIRST_RETRY_SECONDS

    def maintain(self, now: float) -> None:
        """Start NVML, or restart it if a GPU is failing: a lost GPU is only found again that way."""
        if self._error is None and not self.failing:
            self._retry_seconds = FIRST_RETRY_SECONDS
        elif now >= self._started_at + self._retry_seconds:
            with self._idle:
                # Shutting down under another thread's call could crash the process.
                if self._idle.wait_for(lambda: self._callers == 0, IDLE_WAIT_SECONDS):
                    self._restart()
                    self._started_at = now
                    self._retry_seconds = min(self._retry_seconds * 1.5, LAST_RETRY_SECONDS)
        if self._error is not None:
            not_loaded = self._error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED
            raise (DriverNotLoadedError if not_loaded else SourceError)(describe(self._error))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Hold off restarts. Callers do not wait for each other."""
        with self._idle:
            if self._error is not None:
                raise SourceError(describe(self._error))
            self._callers += 1
        try:
            yield
        finally:
            with self._idle:
                self._callers -= 1
                self._idle.notify_all()

    def find(self, number: int) -> Handle:
        """The GPU first seen under this number. Indexes shift when one drops out, so go by UUID."""
        known = self._uuids.get(number)
        failure = pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        for index in sorted(range(self.count), key=lambda index: abs(index - number)):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                uuid = pynvml.nvmlDeviceGetUUID(handle)
            except pynvml.NVMLError as error:
                if index == number and known is None:
                    raise
                failure = error if index == number else failure
                continue
            with self._idle:
                if uuid == known or (known is None and uuid not in self._uuids.values()):
                    self._uuids[number] = uuid
                    return handle
        raise failure

    def _restart(self) -> None:
        self.generation += 1
        self.faults.close()
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
        try:
            pynvml.nvmlInit()
            self.version = pynvml.nvmlSystemGetDriverVersion()
            self.count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self._error = error
        else:
            self._error = None
            self.reports_our_pids = _knows_our_pids(self.version, FIRST_DRIVER_TO_TRANSLATE_PIDS)
            self.sizes_our_pids = _knows_our_pids(self.version, FIRST_DRIVER_TO_SIZE_TRANSLATED_PIDS)
            self.faults.open()
