"""Ties the memory reports that processes send to workers and to GPU pools."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from headroom.core.facts.worker_memory import WorkerMemory
from headroom.core.pools import PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.workers import Worker
from headroom.sources import procfs
from headroom.sources.base import Reading, Source
from headroom.traffic.memory_reports import (
    MAX_PROCESSES,
    SILENT_SECONDS,
    DeviceReport,
    MemoryReports,
    ProcessKey,
    ReportingProcess,
    parse_memory_report,
)

OWN_ROLE = "python"  # Of a process that reports, and that nothing else makes a worker.
UNSEEN_ROLE = "unseen"


class WorkerMemorySource(Source):
    """Reports what processes say of their own memory, and lists as workers those that nothing else does."""

    name = "worker_memory"

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._lock = threading.Lock()
        self._reports = MemoryReports()
        self._pids: dict[ProcessKey, int | None] = {}
        self._names: dict[ProcessKey, tuple[str, int]] = {}  # The roles and slots given out here.
        self._refused_at: float | None = None

    def receive(self, datagram: bytes, endpoint_of: Callable[[str], str]) -> bool:
        """Take a report, on the thread of the input that received it. Return whether it could be read."""
        if report := parse_memory_report(datagram):
            with self._lock:
                if not self._reports.add(report, endpoint_of, time.monotonic()):
                    self._refused_at = time.monotonic()
        return report is not None

    def read(self, latest: Snapshot) -> Reading:
        now = time.monotonic()
        with self._lock:
            self._reports.forget_silent(now)
            keys = list(self._reports.processes)
        self._find(keys)
        own_names = {f"{role}-{slot}" for role, slot in self._names.values()}
        owners = {pid: w.name for w in latest.workers if w.name not in own_names for pid in w.pids}
        exited = [key for key, pid in self._pids.items() if pid and not self._is_running(pid, key)]
        self._pids = {key: pid for key, pid in self._pids.items() if key not in exited}
        self._name_the_rest(owners)
        workers = list(self._own_workers())
        with self._lock:
            for key in exited:
                self._reports.processes.pop(key, None)
            facts = [
                self._fact(process, owners, latest, now)
                for key, process in self._reports.processes.items()
                if key in self._pids and now - process.heard_at <= SILENT_SECONDS
            ]
            peaks = self._reports.peaks.facts(now)
        return Reading(workers=workers, facts=[*facts, *peaks], notes=list(self._notes(facts, now)))

    def _find(self, keys: list[ProcessKey]) -> None:
        """Look up each new process's PID as this machine numbers it, in one pass at most over /proc."""
        self._pids = {key: self._pids[key] for key in keys if key in self._pids}
        new = [key for key in keys if key not in self._pids]
        self._pids |= {key: key[1] for key in new if self._is_process(key[1], key)}
        if elsewhere := [key for key in new if key not in self._pids]:
            start_ticks = {key[2] for key in elsewhere}
            pids = (int(entry) for entry in os.listdir(self._proc) if entry.isdigit())
            candidates = [pid for pid in pids if self._start_ticks(pid) in start_ticks]
            for key in elsewhere:
                found = [pid for pid in candidates if self._is_process(pid, key)]
                self._pids[key] = found[0] if len(found) == 1 else None

    def _start_ticks(self, pid: int) -> int | None:
        try:
            stat = procfs.stat(self._proc, pid)
        except (FileNotFoundError, ProcessLookupError, PermissionError, ValueError):
            return None
        return None if stat.state in "ZX" else stat.start_ticks

    def _is_running(self, pid: int, key: ProcessKey) -> bool:
        return self._start_ticks(pid) == key[2]

    def _is_process(self, pid: int, key: ProcessKey) -> bool:
        namespace, inner_pid, _ = key
        if not self._is_running(pid, key):
            return False
        with suppress(OSError):  # Another user's namespace is hidden. The PID and the start time must do.
            if namespace and os.stat(f"{self._proc}/{pid}/ns/pid").st_ino != namespace:
                return False
        with suppress(OSError):
            _, found, rest = procfs.read_bytes(f"{self._proc}/{pid}/status").partition(b"\nNSpid:")
            return inner_pid == (int(rest.partition(b"\n")[0].split()[-1]) if found else pid)
        return False

    def _name_the_rest(self, owners: dict[int, str]) -> None:
        unowned = [key for key, pid in self._pids.items() if pid not in owners]
        self._names = {key: self._names[key] for key in unowned if key in self._names}
        for key in (key for key in unowned if key not in self._names):
            role = OWN_ROLE if self._pids[key] else UNSEEN_ROLE
            taken = {*owners.values(), *(f"{role}-{slot}" for role, slot in self._names.values())}
            self._names[key] = role, next(n for n in itertools.count() if f"{role}-{n}" not in taken)

    def _own_workers(self) -> Iterator[Worker]:
        for key, (role, slot) in self._names.items():
            with suppress(FileNotFoundError, ProcessLookupError):
                if (pid := self._pids[key]) and (rss := procfs.rss(self._proc, pid)):
                    yield Worker(f"{role}-{slot}", None, pid, rss, pids=(pid,), role=role, slot=str(slot))

    def _fact(
        self, process: ReportingProcess, owners: dict[int, str], latest: Snapshot, now: float
    ) -> WorkerMemory:
        report = process.latest
        pid = self._pids[report.key]
        worker = owners.get(pid or 0) or "{}-{}".format(*self._names[report.key])
        devices = {device.index: device for device in report.devices}.values()
        return WorkerMemory(
            worker=worker,
            pid=pid,
            process=report.key,
            anonymous=report.anonymous,
            recent_peak_resident=process.recent_peak_resident(now),
            address_space=report.address_space,
            peak_resident=report.peak_resident,
            address_space_limit=report.address_space_limit,
            threads=report.threads,
            in_flight=report.in_flight,
            heap=process.heap(now),
            devices=tuple(
                process.device(device, _pool_of(device, len(devices), worker, latest), now)
                for device in devices
            ),
            endpoints=process.endpoints(now),
            rest=report.rest,
            request_limit=report.request_limit,
            mapped=report.mapped,
        )

    def _notes(self, facts: Iterable[WorkerMemory], now: float) -> Iterator[str]:
        if any(fact.pid is None for fact in facts):
            yield (
                "a process that reports its memory is not visible from here, so its memory limit is unknown; "
                "share its PID namespace"
            )
        if self._refused_at is not None and now - self._refused_at <= SILENT_SECONDS:
            yield f"more than {MAX_PROCESSES} processes report their memory, and the rest are left out"


def _pool_of(device: DeviceReport, devices_in_use: int, worker: str, latest: Snapshot) -> PoolId | None:
    """By UUID, since CUDA_VISIBLE_DEVICES renumbers devices. NVML puts `GPU-` or `MIG-` before it."""
    gpus = [pool for pool in latest.pools.values() if pool.id.kind == "gpu"]
    found = [pool.id for pool in gpus if device.uuid and pool.info.get("uuid", "").endswith(device.uuid)]
    if len(found) != 1 and devices_in_use == 1:  # An old PyTorch gives no UUID, and MIG instances share one.
        found = [pool.id for pool in gpus if worker in latest.shares.get(pool.id, ())]
    return found[0] if len(found) == 1 else None
