"""One NVIDIA GPU: its memory, or that of its MIG instances, and the processes that hold it."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import pynvml

from headroom.core.facts.accelerators import UnifiedMemory
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.workers import Holding
from headroom.sources.allotted import Allotted
from headroom.sources.base import Reading, Source, SourceError
from headroom.sources.nvidia.driver import Driver, Handle, describe
from headroom.sources.nvidia.numa import GpuNodes, NodeMemory

LAYOUT_SECONDS = 10.0  # MIG instances can be made and destroyed at any time.
PROCESS_SECONDS = 0.9  # Faster sampling adds only memory calls; just under 1 s, to allow for jitter.
LEVEL_PROCESS_SECONDS = 5.0  # While the total stands still, its shares hardly move.

_NOT_OFFERED = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)


@dataclass(frozen=True, slots=True)
class _Partition:
    """A whole GPU, or a MIG GPU instance, whose compute instances each have a handle but share its memory."""

    pool: PoolId
    handles: list[Handle]
    info: dict[str, str]
    numbers: tuple[int, ...]


class GpuSource(Source):
    def __init__(
        self, driver: Driver, number: int, allotted: Allotted | None = None, nodes: GpuNodes | None = None
    ) -> None:
        self.name = f"nvidia:{number}"
        self._driver = driver
        self._number = number
        self._allotted = allotted
        self._nodes = nodes
        self._numa_node: int | None = None
        self._minor: int | None = None  # The N of /dev/nvidiaN, which need not follow NVML's order.
        self._generation = 0
        self._was_measured = False
        self._used_at_listing: list[int] = []
        self._partitions: list[_Partition] = []
        self._layout_at = -math.inf
        self._processes = Reading()
        self._processes_at = -math.inf

    def read(self, latest: Snapshot) -> Reading:
        with self._driver.in_use():
            try:
                reading = self._read(latest.time) if self._is_wanted(latest) else Reading()
            except pynvml.NVMLError as error:
                self._layout_at = -math.inf
                if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
                    self._driver.faults.mark_lost(self._number, latest.time)
                # A GPU that was measured, and now cannot be, is down whatever the reason.
                if error.value != pynvml.NVML_ERROR_NO_PERMISSION or self._was_measured:
                    self._driver.failing.add(self._number)
                    raise SourceError(describe(error)) from None
                reading = Reading(notes=[f"not watched ({describe(error)})"])
        self._driver.failing.discard(self._number)
        self._driver.faults.mark_found(self._number)
        return reading

    def _is_wanted(self, latest: Snapshot) -> bool:
        if self._allotted is None:
            return True
        if self._minor is None:
            self._minor = pynvml.nvmlDeviceGetMinorNumber(self._driver.find(self._number))
        return self._minor in self._allotted.numbers(latest)

    def _read(self, now: float) -> Reading:
        if self._generation == self._driver.generation and now < self._layout_at + LAYOUT_SECONDS:
            try:
                return self._measure(now)
            except pynvml.NVMLError as error:
                if error.value not in (pynvml.NVML_ERROR_INVALID_ARGUMENT, pynvml.NVML_ERROR_NOT_FOUND):
                    raise  # Those two mean that a MIG instance has gone.
        gpu = self._driver.find(self._number)
        self._partitions = self._find_partitions(gpu)
        self._driver.faults.watch(self._number, gpu, [partition.pool for partition in self._partitions])
        self._generation, self._layout_at, self._processes_at = self._driver.generation, now, -math.inf
        return self._measure(now)

    def _find_partitions(self, gpu: Handle) -> list[_Partition]:
        self._numa_node = None
        if not _in_mig_mode(gpu):
            with suppress(pynvml.NVMLError):  # Most GPUs are not NUMA nodes.
                self._numa_node = pynvml.nvmlDeviceGetNumaNodeId(gpu)
            return [self._partition([gpu])]
        instances: dict[int, list[Handle]] = {}
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
            try:
                handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index)
            except (pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
                continue
            instances.setdefault(pynvml.nvmlDeviceGetGpuInstanceId(handle), []).append(handle)
        return [self._partition(handles, id_) for id_, handles in instances.items()]

    def _partition(self, handles: list[Handle], mig_instance: int | None = None) -> _Partition:
        info = {
            "model": printable(pynvml.nvmlDeviceGetName(handles[0])),
            "uuid": printable(pynvml.nvmlDeviceGetUUID(handles[0])),
        }
        if mig_instance is None:
            return _Partition(PoolId("gpu", str(self._number)), handles, info, (self._number,))
        pool = PoolId("gpu", f"{self._number}/mig{mig_instance}")
        return _Partition(pool, handles, info, (self._number, mig_instance))

    def _measure(self, now: float) -> Reading:
        if not self._partitions:
            return Reading(notes=["MIG is on, but headroom can see no instance"])
        try:
            pools = [_read_pool(partition) for partition in self._partitions]
        except pynvml.NVMLError_NotSupported:
            if self._was_measured:
                raise
            return self._measure_integrated(now)
        self._was_measured = True
        if self._nodes and self._numa_node is not None and (node := self._nodes.read(self._numa_node)):
            pools = [_without_page_cache(pools[0], node)]
        used = [pool.used for pool in pools]
        wait = LEVEL_PROCESS_SECONDS if used == self._used_at_listing else PROCESS_SECONDS
        if now >= self._processes_at + wait:
            self._processes, self._processes_at, self._used_at_listing = self._read_processes(), now, used
        return replace(self._processes, pools=pools)

    def _measure_integrated(self, now: float) -> Reading:
        """What a process holds of such a GPU is host memory that its RSS leaves out."""
        if now >= self._processes_at + PROCESS_SECONDS:
            self._processes, self._processes_at = self._read_processes(), now
        return Reading(
            holdings=[replace(holding, pool=HOST_MEMORY) for holding in self._processes.holdings],
            facts=[UnifiedMemory(self._number)],
            notes=[
                "an integrated GPU: its memory is the host's, and is counted there",
                *self._processes.notes,
            ],
        )

    def _read_processes(self) -> Reading:
        unknown = "workers' shares are unknown"
        version = printable(self._driver.version)
        if not self._driver.reports_our_pids:
            return Reading(notes=[f"{unknown}: driver {version} gives the host's PIDs; share that namespace"])
        try:
            listed = [
                (partition.pool, pid, size)
                for partition in self._partitions
                for handle in partition.handles
                for pid, size in _list_processes(handle).items()
            ]
        except pynvml.NVMLError as error:
            # A list that outgrew its buffer, say, is no reason to lose the memory figure.
            if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
                raise
            return Reading(notes=[f"{unknown} (NVML: {error})"])
        if not self._driver.sizes_our_pids:
            fix = "share the host's PID namespace, or upgrade to 565.57.01 or later"
            note = f"{unknown}: driver {version} gives wrong sizes in a container; {fix}"
            return Reading(unsized_pids=[pid for _, pid, _ in listed], notes=[note])
        unsized = [pid for _, pid, size in listed if not size]
        return Reading(
            holdings=[Holding(pool, pid, size) for pool, pid, size in listed if size],
            unsized_pids=unsized,
            notes=[f"some {unknown}: the driver gives no size"] * bool(unsized),
        )


class FaultSource(Source):
    """Reports the GPUs' faults. It stays up while they or the driver are down, which is when they matter."""

    name = "nvidia:faults"

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def read(self, latest: Snapshot) -> Reading:
        with suppress(SourceError), self._driver.in_use():
            self._driver.faults.poll(latest.time)
        faults = self._driver.faults.current(latest.time)
        notes = [f"GPU {fault.device} reported {fault.description}" for fault in faults if not fault.is_lost]
        return Reading(facts=faults, notes=notes)


def _in_mig_mode(gpu: Handle) -> bool:
    try:
        current, _pending = pynvml.nvmlDeviceGetMigMode(gpu)
    except pynvml.NVMLError as error:
        if error.value in _NOT_OFFERED:
            return False
        raise
    return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)


def _read_pool(partition: _Partition) -> Pool:
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(partition.handles[0], pynvml.nvmlMemory_v2)
        parts = {"reserved": memory.reserved}
    except (pynvml.NVMLError_FunctionNotFound, pynvml.NVMLError_NotSupported):
        # Before driver 510, the reserve cannot be told from what is used.
        memory, parts = pynvml.nvmlDeviceGetMemoryInfo(partition.handles[0]), {}
    used = max(memory.total - memory.free - parts.get("reserved", 0), 0)
    return Pool(
        partition.pool,
        memory.total,
        used,
        memory.free,
        parts=parts,
        info=partition.info,
        device_numbers=partition.numbers,
    )


def _without_page_cache(pool: Pool, node: NodeMemory) -> Pool:
    """The kernel caches files in the GPU's memory, which NVML may count as used though it is given back."""
    usable = pool.used + pool.available
    available = min(max(pool.available, node.available), usable)
    parts = {**pool.parts, "page_cache": node.page_cache}
    return replace(pool, used=usable - available, available=available, parts=parts)


def _list_processes(handle: Handle) -> dict[int, int | None]:
    """Each process's bytes, where the driver gives them."""
    try:
        compute = pynvml.nvmlDeviceGetComputeRunningProcesses_v3(handle)
        list_mps_clients = pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3
    except pynvml.NVMLError_FunctionNotFound:
        compute = pynvml.nvmlDeviceGetComputeRunningProcesses_v2(handle)
        list_mps_clients = pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v2
    mps_clients = []
    with suppress(pynvml.NVMLError):  # Not before Volta, nor in every sandbox.
        mps_clients = list_mps_clients(handle)
    # A client may be in both lists, each of which gives all of its memory.
    sizes = {process.pid: process.usedGpuMemory for process in mps_clients}
    return sizes | {p.pid: p.usedGpuMemory for p in compute if not sizes.get(p.pid)}
