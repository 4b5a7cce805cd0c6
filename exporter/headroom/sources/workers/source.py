"""The memory of each worker."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from headroom.config.workers import Workers
from headroom.core.facts.command import WrappedCommand
from headroom.core.pods import PodContainer
from headroom.core.snapshot import Snapshot
from headroom.core.workers import CHILDREN_SUFFIX, Worker
from headroom.sources import procfs
from headroom.sources.base import Reading, Source
from headroom.sources.containers import container_id, find_containers
from headroom.sources.memory.cgroup_files import parse_membership
from headroom.sources.workers.large import LargeProcesses
from headroom.sources.workers.names import Member, WorkerRegistry
from headroom.sources.workers.processes import Identity, ProcessTable

PSS_PERIOD_SECONDS = 30.0
PSS_CPU_SHARE = 0.001
PSS_STALE_PERIOD_SECONDS = 2.0
PSS_STALE_SHARE = 0.1  # A PSS is dropped once its process's RSS has moved by this share of it.


class PssSource(Source):
    """Apart from RSS, because the kernel walks every page for it while holding the worker's memory map."""

    name = "workers:pss"
    deadline = 60.0

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._readings: dict[int, tuple[int, int]] = {}  # PSS, and the RSS at that time.
        self._least_period = 0.0

    @property
    def by_pid(self) -> dict[int, int]:
        return {pid: pss for pid, (pss, _) in self._readings.items()}

    def total(self, rss_by_pid: Mapping[int, int]) -> int | None:
        """The PSS of these processes, or None if one has no reading or has changed size since."""
        readings = self._readings
        if not rss_by_pid.keys() <= readings.keys():
            return None
        total = sum(min(readings[pid][0], rss) for pid, rss in rss_by_pid.items())
        if sum(abs(rss - readings[pid][1]) for pid, rss in rss_by_pid.items()) > PSS_STALE_SHARE * total:
            self.period = max(PSS_STALE_PERIOD_SECONDS, self._least_period)
            return None
        return total

    def read(self, latest: Snapshot) -> Reading:
        started = time.thread_time()
        readings, notes = {}, []
        for pid in (pid for worker in latest.workers for pid in worker.pids):
            try:
                rss = procfs.rss(self._proc, pid)  # First, so that a change during the walk shows.
                readings[pid] = procfs.pss(self._proc, pid), rss
            except PermissionError:
                notes = ["PSS is unknown for other users' workers; it needs CAP_SYS_PTRACE"]
            except (OSError, ValueError):
                continue  # It has exited.
        self._readings = readings
        if latest.workers:
            self._least_period = (time.thread_time() - started) / PSS_CPU_SHARE
            self.period = max(PSS_PERIOD_SECONDS, self._least_period)
        return Reading(notes=notes)


class WorkersSource(Source):
    name = "workers"

    def __init__(self, proc: Path, settings: Workers, containers_dir: Path | None = None) -> None:
        self._proc = proc
        self._containers_dir = containers_dir
        self._containers: dict[str, PodContainer] = {}  # By ID.
        self._containers_by_name: dict[str, PodContainer] = {}
        self._table = ProcessTable(proc)
        self._roster = WorkerRegistry(settings, self._read_variable)
        self._large = LargeProcesses(proc, self._table) if settings.discover else None
        self._large_now: set[Identity] = set()
        self._named: set[int] = set()
        self._members: list[Member] = []
        self._watched: set[int] = set()
        self._roster_is_stale = True
        self._pss = PssSource(proc)

    def read(self, latest: Snapshot) -> Reading:
        changed = self._table.refresh(self._watched)
        self._roster_is_stale = self._roster_is_stale or any(map(self._matters, changed))
        if self._large and (large := self._large.update(latest, self._named)) != self._large_now:
            self._large_now, self._roster_is_stale = large, True
        if self._containers_dir:
            with suppress(OSError):  # The node's own source reports it.
                before, self._containers = self._containers, find_containers(self._containers_dir)
                self._roster_is_stale |= before != self._containers
        if self._roster_is_stale:
            self._containers_by_name = {str(container): container for container in self._containers.values()}
            own_pid = int(os.readlink(self._proc / "self"))
            self._members = self._roster.update(
                self._table.processes, own_pid, self._container_of, self._large_now
            )
            self._named = {member.process.pid for member in self._members if not member.unrecognised}
            self._watched = {pid for m in self._members for pid in (m.process.pid, *m.helpers)}
            self._roster_is_stale = False

        workers = []
        for member in self._members:
            if own := self._measure([member.process.pid]):
                workers.append(self._worker(member, own, of_helpers=False))
            if helpers := self._measure(member.helpers):
                workers.append(self._worker(member, helpers, of_helpers=True))
        return Reading(workers=workers, notes=self._notes(latest), children=[self._pss])

    def inherit(self, previous: Source) -> None:
        if isinstance(previous, WorkersSource):
            self._roster.inherit(previous._roster)
            if self._large and previous._large:
                self._large.inherit(previous._large)

    def _matters(self, pid: int) -> bool:
        process = self._table.processes.get(pid)
        if pid in self._watched or process is None:
            return pid in self._watched
        return process.parent in self._watched or self._roster.may_want(process)

    def _measure(self, pids: list[int]) -> dict[int, int]:
        sizes = {}
        for pid in pids:
            try:
                size = procfs.rss(self._proc, pid)
            except (FileNotFoundError, ProcessLookupError):
                size = 0
            if size:
                sizes[pid] = size
            elif self._table.has_exited(pid):
                self._roster_is_stale = True
        return sizes

    def _worker(self, member: Member, sizes: dict[int, int], *, of_helpers: bool) -> Worker:
        pids = tuple(sizes)
        return Worker(
            name=member.name + CHILDREN_SUFFIX if of_helpers else member.name,
            server=None if of_helpers else member.role.server or None,
            pid=pids[0],
            rss=sum(sizes.values()),
            pss=self._pss.total(sizes),
            pids=pids,
            launcher=member.role.launcher and not of_helpers,
            argv=() if of_helpers else member.process.argv,
            role=member.role.name,
            slot=member.slot,
            container=self._containers_by_name.get(member.container),
            helpers_of=member.name if of_helpers else None,
            unrecognised=member.unrecognised,
        )

    def _notes(self, latest: Snapshot) -> list[str]:
        # The end of the command that `headroom run` wraps is no news. The first sample says which that is.
        wrapped = {command.pid for command in latest.facts_of(WrappedCommand)}
        gone = [pid for pid in self._roster.missing_roots() if latest.sources and pid not in wrapped]
        notes = [f"process {pid}, given as a root to watch, has exited" for pid in gone]
        if self._roster.unlisted:
            notes.append(f"{self._roster.unlisted} more workers are not listed; raise workers.limit")
        return notes

    def _container_of(self, pid: int) -> str:
        with suppress(OSError):
            if self._containers and (
                place := parse_membership(procfs.read_bytes(f"{self._proc}/{pid}/cgroup"))
            ):
                return str(self._containers.get(container_id(place[1]) or "", ""))
        return ""

    def _read_variable(self, pid: int, name: str) -> str | None:
        with suppress(OSError):
            return procfs.environment(self._proc, pid).get(name)
        return None
