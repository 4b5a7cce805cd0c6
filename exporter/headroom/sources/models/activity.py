"""Tells a worker that has finished loading from one that is still at it, though its memory is level."""

from collections.abc import Collection
from pathlib import Path

import msgspec

from headroom.core.units import MIB
from headroom.sources import procfs

# Work that goes on for this long with no change in memory is serving, not loading.
LONGEST_PAUSE_SECONDS = 15.0
_IDLE_TICKS = 2  # Timers and pings take this much between two samples.
_STATE, _MAJOR_FAULTS, _USER_TICKS, _SYSTEM_TICKS = 0, 9, 11, 12  # In /proc/PID/stat, after the name.


class _LastSeen(msgspec.Struct):
    rss: int
    changed_at: float
    ticks: int = 0
    major_faults: int = 0


class LoadActivity:
    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._seen: dict[int, _LastSeen] = {}

    def is_busy(self, pid: int, rss: int, now: float) -> bool:
        """Whether it is computing or waiting for the disk, soon after its memory changed."""
        seen = self._seen.get(pid) or self._seen.setdefault(pid, _LastSeen(rss, now))
        if abs(rss - seen.rss) > MIB:
            seen.rss, seen.changed_at = rss, now
        if now - seen.changed_at > LONGEST_PAUSE_SECONDS:
            return False
        fields = procfs.read_bytes(f"{self._proc}/{pid}/stat", 1).rpartition(b") ")[2].split()
        ticks, faults = int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS]), int(fields[_MAJOR_FAULTS])
        has_worked = ticks - seen.ticks > _IDLE_TICKS or faults > seen.major_faults
        seen.ticks, seen.major_faults = ticks, faults
        return has_worked or fields[_STATE] in (b"R", b"D")

    def keep_only(self, pids: Collection[int]) -> None:
        self._seen = {pid: seen for pid, seen in self._seen.items() if pid in pids}
