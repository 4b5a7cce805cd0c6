"""The memory limit of a process that is no worker yet, and whose cgroup may therefore be no pool."""

from contextlib import suppress
from pathlib import Path

from headroom.sources.memory.cgroup_files import Cgroup, parse_membership, visible_chain
from headroom.sources.procfs import read_bytes
from headroom.sources.volumes.mounts import Mount, parse_mountinfo, read_mountinfo


class ProcessLimits:
    """Reads each cgroup once, so it is good for a few seconds."""

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._own_mounts: list[Mount] | None = None
        self._by_place: dict[tuple[int, str], tuple[int, int] | None] = {}

    def of(self, pid: int) -> tuple[int, int] | None:
        """The nearest limit above it, and the room left there. None if there is none, or it is hidden."""
        with suppress(OSError, ValueError):
            if place := parse_membership(read_bytes(f"{self._proc}/{pid}/cgroup")):
                if place not in self._by_place:
                    self._by_place[place] = _nearest_limit(self._chain(pid, *place))
                return self._by_place[place]
        return None

    def _chain(self, pid: int, version: int, path: str) -> list[Cgroup]:
        if self._own_mounts is None:
            self._own_mounts = self._mounts("self")
        # A sidecar is shown only its own cgroup, but may look through the process's mounts.
        return visible_chain(version, path, self._own_mounts) or visible_chain(
            version, path, self._mounts(str(pid)), f"{self._proc}/{pid}/root"
        )

    def _mounts(self, process: str) -> list[Mount]:
        mounts = parse_mountinfo(read_mountinfo(f"{self._proc}/{process}/mountinfo"))
        return [mount for mount in mounts if mount.fstype.startswith("cgroup")]


def _nearest_limit(chain: list[Cgroup]) -> tuple[int, int] | None:
    for cgroup in chain:
        if (limit := cgroup.limit()) is not None:
            return limit, max(0, limit - cgroup.usage().used)
    return None
