"""The tasks of each user that runs a worker, against `ulimit -u`."""

import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from headroom.core.facts.counts import TaskUse
from headroom.core.pools import Pool, PoolId
from headroom.core.workers import Worker
from headroom.sources.counts import pace
from headroom.sources.counts.limits import PROCESSES, read_rlimit
from headroom.sources.procfs import read_bytes

REFRESH_SECONDS = 30.0
# Of one core, for looking at every process. Workers' own tasks are counted at every reading.
CALM_CPU_SHARE = 0.0001
FILLING_CPU_SHARE = 0.005
_EXEMPTING_CAPABILITIES = 1 << 21 | 1 << 24  # CAP_SYS_ADMIN and CAP_SYS_RESOURCE.


def count_threads(proc: Path, pid: int) -> int:
    """A process's tasks, or zero if it has gone. A directory has two links, and one for each below it."""
    try:
        return max(0, os.stat(f"{proc}/{pid}/task").st_nlink - 2)
    except OSError:
        return 0


class _Allowance(NamedTuple):
    read_at: float
    uid: int
    limit: int | None  # None: it has none, or the kernel does not hold it to it.


class TaskUsers:
    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._allowances: dict[int, _Allowance] = {}
        self._others: dict[int, dict[int, int]] = {}  # By user: the tasks of each process at the last scan.
        self._scanned_at = self._scan_seconds = 0.0
        self._is_filling = False

    def read(self, workers: Sequence[Worker], now: float) -> Iterator[tuple[Pool, TaskUse, set[str]]]:
        """Each pool, with the names of the workers under it. Its limit is the lowest that one of them has."""
        self._allowances = {w.pid: found for w in workers if (found := self._allowance(w.pid, now))}
        limits: dict[int, int] = {}
        for _, uid, limit in self._allowances.values():
            if limit:
                limits[uid] = min(limit, limits.get(uid, limit))
        if limits and (not limits.keys() <= self._others.keys() or self._is_scan_due(now)):
            self._scan(limits.keys(), now)
        self._is_filling = False
        for uid, limit in limits.items():
            own = [w for w in workers if (found := self._allowances.get(w.pid)) and found.uid == uid]
            pids = {pid for worker in own for pid in worker.pids or (worker.pid,)}
            others = self._others[uid]
            for pid in pids:  # Or it would still be counted after its exit.
                others.pop(pid, None)
            used = sum(others.values()) + sum(count_threads(self._proc, pid) for pid in pids)
            pool = Pool(PoolId("tasks", f"user:{uid}", "tasks"), limit, used, max(0, limit - used))
            self._is_filling |= pace.is_filling(pool)
            yield pool, TaskUse(pool.id, "RLIMIT_NPROC"), {worker.name for worker in own}

    def _allowance(self, pid: int, now: float) -> _Allowance | None:
        known = self._allowances.get(pid)
        if known and now - known.read_at < REFRESH_SECONDS and not (known.limit and self._is_filling):
            return known
        with suppress(OSError):
            status = read_bytes(f"{self._proc}/{pid}/status", 1)
            uid, capabilities = int(_field(status, b"Uid")), int(_field(status, b"CapEff"), 16)
            is_exempt = uid == 0 or capabilities & _EXEMPTING_CAPABILITIES
            return _Allowance(now, uid, None if is_exempt else read_rlimit(self._proc, pid, PROCESSES).soft)
        return None

    def _is_scan_due(self, now: float) -> bool:
        share = FILLING_CPU_SHARE if self._is_filling else CALM_CPU_SHARE
        return (now - self._scanned_at) * share >= self._scan_seconds

    def _scan(self, uids: Collection[int], now: float) -> None:
        """One stat gives both a process's owner and its tasks. Zombies count, as they do for the limit."""
        started = time.thread_time()
        self._others = {uid: {} for uid in uids}
        for name in filter(str.isdigit, os.listdir(self._proc)):
            with suppress(OSError):
                stat = os.stat(f"{self._proc}/{name}/task")
                if stat.st_uid in uids:
                    self._others[stat.st_uid][int(name)] = max(0, stat.st_nlink - 2)
        self._scanned_at, self._scan_seconds = now, time.thread_time() - started


def _field(status: bytes, name: bytes) -> bytes:
    """The first value in a row of /proc/PID/status; `0` without the row."""
    return b"".join(status.partition(b"\n" + name + b":")[2].split(None, 1)[:1]) or b"0"
