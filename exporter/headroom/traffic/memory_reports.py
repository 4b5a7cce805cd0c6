"""Reads the middleware's memory reports, and keeps each process's totals. Pure: the caller gives the time."""

from collections.abc import Callable
from typing import Annotated

import msgspec

from headroom.core.facts.request_peaks import PeakSample
from headroom.core.facts.worker_memory import (
    PEAK_SECONDS,
    RETRY_SECONDS,
    EndpointMemory,
    GlibcHeap,
    TorchDevice,
)
from headroom.core.pools import PoolId
from headroom.core.units import MINUTE
from headroom.middleware import (
    ADDRESS_SPACE,
    ANONYMOUS,
    LIVE,
    MAX_OVERLAPPING_SIZES,
    MAX_REPORT_PATHS,
    MAX_REPORT_PEAKS,
)
from headroom.traffic.endpoints import OTHER
from headroom.traffic.peak_samples import PeakSamples

MAX_PROCESSES = 128
MAX_DEVICES = 16
MAX_RESOURCES = MAX_DEVICES + 8
MAX_ENDPOINTS = 64  # For each process; the rest count as `other`.
SILENT_SECONDS = 15.0  # A process reports each second, unless a call holds the interpreter.
FORGET_SECONDS = 10 * MINUTE
MAX_HEAP_AGE_SECONDS = 5 * MINUTE
PERIODS_PER_WINDOW = 6

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
Change = Annotated[int, msgspec.Meta(gt=-(2**62), lt=2**62)]
ShortText = Annotated[str, msgspec.Meta(max_length=64)]
ProcessKey = tuple[int, int, int]


class HeapReport(msgspec.Struct, frozen=True):
    used: Count
    free: Count


class DeviceReport(msgspec.Struct, frozen=True):
    index: Annotated[int, msgspec.Meta(ge=0, lt=128)]
    uuid: ShortText
    allocated: Count
    reserved: Count
    inactive_split: Count
    recent_peak: Count
    retries: Count
    ooms: Count


class PathReport(msgspec.Struct, frozen=True, array_like=True):
    path: str
    requests: Count
    concurrency: Count
    kept: Change
    taken: Count


class PeakReport(msgspec.Struct, frozen=True, array_like=True):
    """A request that was the largest in flight, with each resource's level at rest and at its peak."""

    path: str
    size: Annotated[int, msgspec.Meta(gt=0, lt=2**62)]
    others: Annotated[tuple[Count, ...], msgspec.Meta(max_length=MAX_OVERLAPPING_SIZES)]
    levels: Annotated[dict[ShortText, tuple[Count, Count]], msgspec.Meta(max_length=MAX_RESOURCES)]


class MemoryReport(msgspec.Struct, frozen=True):
    """One datagram. `paths`, `peaks` and recent peaks cover the time since the last. New keys are ignored."""

    pid: Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
    pid_namespace: Count
    start_ticks: Count
    anonymous: Count
    recent_peak_resident: Count
    address_space: Count
    peak_resident: Count | None = None
    address_space_limit: Count | None = None
    threads: Count | None = None
    in_flight: Count = 0
    mapped: Count = 0
    request_limit: Annotated[int, msgspec.Meta(gt=0, lt=2**62)] | None = None
    rest: Annotated[dict[ShortText, Count], msgspec.Meta(max_length=MAX_RESOURCES)] = {}
    heap: HeapReport | None = None
    devices: Annotated[tuple[DeviceReport, ...], msgspec.Meta(max_length=MAX_DEVICES)] = ()
    paths: Annotated[tuple[PathReport, ...], msgspec.Meta(max_length=MAX_REPORT_PATHS + 1)] = ()
    peaks: Annotated[tuple[PeakReport, ...], msgspec.Meta(max_length=MAX_REPORT_PEAKS)] = ()

    @property
    def key(self) -> ProcessKey:
        return self.pid_namespace, self.pid, self.start_ticks


_decode = msgspec.json.Decoder(MemoryReport).decode


def parse_memory_report(datagram: bytes) -> MemoryReport | None:
    try:
        return _decode(datagram)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


class _RecentValues:
    """One value for each of the periods that make up a window."""

    __slots__ = ("_combine", "_periods", "_window")

    def __init__(self, window: float, combine: Callable[[list[int]], int]) -> None:
        self._window, self._combine = window, combine
        self._periods: list[tuple[float, int]] = []

    def add(self, value: int, now: float) -> None:
        if self._periods and now - self._periods[-1][0] < self._window / PERIODS_PER_WINDOW:
            start, before = self._periods[-1]
            self._periods[-1] = start, self._combine([before, value])
        elif value:
            self._periods = [*self._periods[-PERIODS_PER_WINDOW:], (now, value)]

    def get(self, now: float) -> int:
        oldest = now - self._window - self._window / PERIODS_PER_WINDOW
        return self._combine([0, *(value for start, value in self._periods if start > oldest)])


class _EndpointTotals:
    __slots__ = ("concurrency", "kept", "requests", "taken")

    def __init__(self) -> None:
        self.requests = self.kept = 0
        self.concurrency, self.taken = _RecentValues(PEAK_SECONDS, max), _RecentValues(PEAK_SECONDS, max)


class ReportingProcess:
    """One process's latest report, and what its reports add up to."""

    def __init__(self, report: MemoryReport, now: float) -> None:
        self.latest, self.heard_at = report, now
        self._heap: tuple[HeapReport, float] | None = None
        self._peak_resident = _RecentValues(PEAK_SECONDS, max)
        self._device_peaks: dict[int, _RecentValues] = {}
        self._device_retries: dict[int, _RecentValues] = {}
        # Retries from before the first report are of unknown age, and so never recent.
        self._retries_counted = {device.index: device.retries for device in report.devices}
        self._endpoints: dict[str, _EndpointTotals] = {}

    def add(self, report: MemoryReport, endpoint_of: Callable[[str], str], now: float) -> None:
        self.latest, self.heard_at = msgspec.structs.replace(report, paths=(), peaks=()), now
        if report.heap:
            self._heap = report.heap, now
        self._peak_resident.add(report.recent_peak_resident, now)
        for device in report.devices:
            index, counted = device.index, self._retries_counted.get(device.index, 0)
            self._retries_counted[index] = device.retries
            new = device.retries - counted if device.retries >= counted else device.retries  # After a reset.
            self._device_retries.setdefault(index, _RecentValues(RETRY_SECONDS, sum)).add(new, now)
            self._device_peaks.setdefault(index, _RecentValues(PEAK_SECONDS, max)).add(
                device.recent_peak, now
            )
        for path in report.paths:
            name = endpoint_of(path.path)
            if name not in self._endpoints and len(self._endpoints) >= MAX_ENDPOINTS:
                name = OTHER
            totals = self._endpoints.get(name) or self._endpoints.setdefault(name, _EndpointTotals())
            totals.requests += path.requests
            totals.kept += path.kept
            totals.concurrency.add(path.concurrency, now)
            totals.taken.add(path.taken, now)

    def recent_peak_resident(self, now: float) -> int:
        return self._peak_resident.get(now)

    def heap(self, now: float) -> GlibcHeap | None:
        if self._heap is None or now - self._heap[1] > MAX_HEAP_AGE_SECONDS:
            return None
        heap, read_at = self._heap
        return GlibcHeap(heap.used, heap.free, now - read_at)

    def device(self, report: DeviceReport, pool: PoolId | None, now: float) -> TorchDevice:
        return TorchDevice(
            index=report.index,
            pool=pool,
            allocated=report.allocated,
            reserved=report.reserved,
            inactive_split=report.inactive_split,
            recent_peak_allocated=self._device_peaks[report.index].get(now),
            retries=report.retries,
            recent_retries=self._device_retries[report.index].get(now),
            ooms=report.ooms,
        )

    def endpoints(self, now: float) -> tuple[EndpointMemory, ...]:
        return tuple(
            EndpointMemory(name, each.requests, each.kept, each.concurrency.get(now), each.taken.get(now))
            for name, each in self._endpoints.items()
        )


class MemoryReports:
    """The processes that report, up to MAX_PROCESSES, and the peaks of their requests."""

    def __init__(self) -> None:
        self.processes: dict[ProcessKey, ReportingProcess] = {}
        self.peaks = PeakSamples()

    def add(self, report: MemoryReport, endpoint_of: Callable[[str], str], now: float) -> bool:
        """Return False if there is no room for another process."""
        if report.key not in self.processes:
            if len(self.processes) >= MAX_PROCESSES:
                self.forget_silent(now, SILENT_SECONDS)
            if len(self.processes) >= MAX_PROCESSES:
                return False
            self.processes[report.key] = ReportingProcess(report, now)
        self.processes[report.key].add(report, endpoint_of, now)
        for request in report.peaks:
            if (endpoint := endpoint_of(request.path)) == OTHER:
                continue
            for resource, (rest, peak) in request.levels.items():
                if resource == ADDRESS_SPACE and report.address_space_limit is None:
                    continue
                with_holes = request.levels.get(ANONYMOUS, (0, 0))[1] if resource == LIVE else 0
                sample = PeakSample(request.size, rest, peak, request.others, max(0, with_holes - peak))
                self.peaks.add(endpoint, resource, sample, now)
        return True

    def forget_silent(self, now: float, seconds: float = FORGET_SECONDS) -> None:
        self.processes = {key: p for key, p in self.processes.items() if now - p.heard_at <= seconds}
