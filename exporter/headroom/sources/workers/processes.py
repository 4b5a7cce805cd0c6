"""The process table, kept current at a cost that barely depends on how many processes there are."""

import heapq
import math
import os
import time
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from headroom.sources import procfs

RELIST_SECONDS = 5.0
MIN_RECHECK_SECONDS = 0.2
WATCHED_RECHECK_SECONDS = 10.0
UNRELATED_RECHECK_SECONDS = 120.0

Identity = tuple[int, int]  # A PID and when it started.


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    parent: int
    start_ticks: int
    name: str
    argv: tuple[str, ...]

    @property
    def identity(self) -> Identity:
        return self.pid, self.start_ticks


class ResidentSize(msgspec.Struct):
    now: int
    least: int  # Zero for a process that started while the table was kept.


class ProcessTable:
    """Tracks every process's parent and command line, without reading them all at each sample.

    A process can exec or retitle itself, mostly while young, so each is read again after half its age.
    """

    def __init__(self, proc: Path) -> None:
        self.processes: dict[int, Process] = {}
        self.sizes: dict[int, ResidentSize] = {}  # As old as the last look at each.
        self._measured: set[int] = set()
        self._kept_since = time.clock_gettime(time.CLOCK_BOOTTIME)
        self._proc = proc
        self._listed: set[str] = set()
        self._listed_at = -math.inf
        self._newest_pid = b""
        self._rechecks: list[tuple[float, int]] = []  # A heap of when and which.
        self._due: dict[int, float] = {}  # Entries of the heap that differ from this are out of date.

    def refresh(self, watched: Container[int]) -> set[int]:
        """Bring `processes` up to date, and return the PIDs that have started, exited or changed."""
        now = time.clock_gettime(time.CLOCK_BOOTTIME)
        pids = self._started_or_exited(now)
        while self._rechecks and self._rechecks[0][0] <= now:
            due, pid = heapq.heappop(self._rechecks)
            if self._due.get(pid) == due:
                pids.add(pid)
        return {pid for pid in pids if self._read(pid, now, pid in watched)}

    def has_exited(self, pid: int) -> bool:
        """Look at one process now, since an exit by itself prompts no new listing."""
        self._read(pid, time.clock_gettime(time.CLOCK_BOOTTIME), watched=True)
        return pid not in self.processes

    def measure_all(self) -> None:
        for pid, size in self.sizes.items():
            with suppress(OSError, ValueError):  # It has exited.
                self._set_size(pid, size, procfs.rss_of_any(self._proc, pid))

    def take_measured(self) -> set[int]:
        """The PIDs whose sizes have been read since the last call."""
        measured, self._measured = self._measured, set()
        return measured

    def _set_size(self, pid: int, size: ResidentSize, rss: int) -> None:
        size.now, size.least = rss, min(rss, size.least)
        self._measured.add(pid)

    def _started_or_exited(self, now: float) -> set[int]:
        # The last field of loadavg is the newest PID: while it stands still, nothing has started.
        newest_pid = procfs.read_bytes(f"{self._proc}/loadavg", 1).split()[-1]
        if newest_pid == self._newest_pid and now - self._listed_at < RELIST_SECONDS:
            return set()
        before, self._listed = self._listed, set(os.listdir(self._proc))
        self._listed_at, self._newest_pid = now, newest_pid
        return {int(entry) for entry in before ^ self._listed if entry.isdigit()}

    def _read(self, pid: int, now: float, watched: bool) -> bool:
        before = self.processes.get(pid)
        try:
            stat = procfs.stat(self._proc, pid)
            if stat.kernel_thread or stat.state in "ZX":
                return self._forget(pid)
            # In state D its command line is behind a lock, which it may hold for as long as a mount hangs.
            known = before.argv if before else ()
            argv = known if stat.state == "D" else procfs.argv(self._proc, pid)
        except (FileNotFoundError, ProcessLookupError, PermissionError, ValueError):
            return self._forget(pid)
        except OSError:
            self._recheck(pid, now + MIN_RECHECK_SECONDS)  # Out of descriptors or memory, for now.
            return False
        self.processes[pid] = Process(pid, stat.parent, stat.start_ticks, stat.name, argv)
        started = stat.start_ticks / procfs.TICKS_PER_SECOND
        if not before or before.start_ticks != stat.start_ticks:
            self.sizes[pid] = ResidentSize(stat.rss, 0 if started > self._kept_since else stat.rss)
        self._set_size(pid, self.sizes[pid], stat.rss)
        half_age = (now - started) / 2
        longest = WATCHED_RECHECK_SECONDS if watched else UNRELATED_RECHECK_SECONDS
        wait = 0.0 if stat.state == "D" and not argv else min(half_age, longest)
        self._recheck(pid, now + max(wait, MIN_RECHECK_SECONDS))
        return self.processes[pid] != before

    def _recheck(self, pid: int, due: float) -> None:
        self._due[pid] = due
        heapq.heappush(self._rechecks, (due, pid))

    def _forget(self, pid: int) -> bool:
        self._due.pop(pid, None)
        self.sizes.pop(pid, None)
        return self.processes.pop(pid, None) is not None
