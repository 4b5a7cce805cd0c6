"""The cgroups whose pids.max limits the workers, in version 1 or 2."""

import errno
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from headroom.core.facts.counts import TaskUse
from headroom.core.pools import Pool, PoolId
from headroom.core.text import printable
from headroom.core.workers import Worker
from headroom.sources.containers import container_id
from headroom.sources.memory.cgroup_files import Cgroup, parse_membership, visible_chain
from headroom.sources.procfs import EXITED, counter, read_bytes
from headroom.sources.volumes.mounts import Mount, parse_mountinfo, read_mountinfo

FIND_SECONDS = 30.0
KEEP_EMPTY_SECONDS = 60.0  # A refused fork often ends the worker, and only its cgroup can then say so.
_GONE = (*EXITED, errno.ENODEV)


def _number(cgroup: Cgroup, name: str) -> int | None:
    """None for `max`, and where the cgroup has no such file or has been removed."""
    try:
        text = read_bytes(f"{cgroup.directory}/{name}", 1)
    except OSError as error:
        if error.errno not in _GONE:
            raise
        return None
    if name.startswith("pids.events"):
        return counter(text, b"max", 0)
    return None if text.strip() == b"max" else int(text)


def _refusals(cgroup: Cgroup) -> int | None:
    """Where there is a `local` file, the other includes refusals at the limits of any cgroups below."""
    local = _number(cgroup, "pids.events.local")
    return _number(cgroup, "pids.events") if local is None else local


@dataclass(slots=True)
class _TaskGroup:
    """The nearest limited cgroup above some workers."""

    pool: PoolId
    limited: list[Cgroup]  # It, then those of its ancestors that have a limit too.
    needed_at: float = 0.0
    own: set[Cgroup] = field(default_factory=set)  # The workers' own cgroups.
    workers: set[str] = field(default_factory=set)
    events: dict[Cgroup, int] = field(default_factory=dict)
    refusals: int = 0

    def measure(self) -> tuple[Pool, TaskUse] | None:
        """The figures of whichever limit leaves the least room."""
        readings = [
            (limit - used, limit, used, cgroup.path)
            for cgroup in self.limited
            if (limit := _number(cgroup, "pids.max")) is not None
            and (used := _number(cgroup, "pids.current")) is not None
        ]
        if not readings:
            return None
        left, limit, used, path = min(readings)
        self._count_refusals()
        use = TaskUse(self.pool, "pids.max", refusals=self.refusals, cgroup=path)
        return Pool(self.pool, limit, used, max(0, left)), use

    def _count_refusals(self) -> None:
        """Older kernels count a refusal in the cgroup that forked, newer ones in that of the limit."""
        cgroups = self.own.union(self.limited)
        events = {cgroup: n for cgroup in cgroups if (n := _refusals(cgroup)) is not None}
        self.refusals += max([0, *(n - self.events.get(cgroup, n) for cgroup, n in events.items())])
        self.events = events


class TaskCgroups:
    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._groups: dict[str, _TaskGroup] = {}  # By the nearest limited cgroup's path.
        self._places: dict[
            int, tuple[float, list[Cgroup], list[Cgroup]]
        ] = {}  # When, its chain, the limited.
        self._mounts: tuple[bytes, list[Mount]] = (b"", [])

    def read(self, workers: Sequence[Worker], now: float) -> Iterator[tuple[Pool, TaskUse, set[str]]]:
        """Each pool, with the names of the workers under it."""
        self._find(workers, now)
        for group in self._groups.values():
            if measured := group.measure():
                yield *measured, group.workers

    def _find(self, workers: Sequence[Worker], now: float) -> None:
        known = {pid: place for pid, place in self._places.items() if now - place[0] < FIND_SECONDS}
        chains: dict[tuple[int, str], tuple[list[Cgroup], list[Cgroup]]] = {}
        self._places = {w.pid: known.get(w.pid) or (now, *self._locate(w.pid, chains)) for w in workers}
        in_use = {limited[0].path for _, _, limited in self._places.values() if limited}
        for path, group in list(self._groups.items()):
            group.workers = set()
            if path in in_use:
                group.own = set()
            elif now - group.needed_at >= KEEP_EMPTY_SECONDS:
                del self._groups[path]
        for worker in workers:
            _, chain, limited = self._places[worker.pid]
            if limited:
                path = limited[0].path
                if path not in self._groups:
                    pool = self._name(path, worker, in_use)
                    # A restarted container takes over the pool of the one that has gone.
                    self._groups = {other: old for other, old in self._groups.items() if old.pool != pool}
                    self._groups[path] = _TaskGroup(pool, limited)
                group = self._groups[path]
                group.limited, group.needed_at = limited, now
                group.own.add(chain[0])
                group.workers.add(worker.name)

    def _locate(
        self, pid: int, chains: dict[tuple[int, str], tuple[list[Cgroup], list[Cgroup]]]
    ) -> tuple[list[Cgroup], list[Cgroup]]:
        """A process's cgroup with its ancestors, and those of them that have a limit."""
        process = f"{self._proc}/{pid}"
        # It has exited, or its cgroup is hidden, which the `cgroup` source reports.
        with suppress(OSError):
            if place := parse_membership(read_bytes(f"{process}/cgroup"), "pids"):
                if place not in chains:
                    # A sidecar is shown only its own cgroup, but may look through the worker's mounts.
                    chain = visible_chain(*place, self._own_mounts(), "", "pids") or visible_chain(
                        *place,
                        _cgroup_mounts(read_mountinfo(f"{process}/mountinfo")),
                        f"{process}/root",
                        "pids",
                    )
                    chains[place] = chain, [c for c in chain if _number(c, "pids.max") is not None]
                return chains[place]
        return [], []

    def _own_mounts(self) -> list[Mount]:
        mountinfo = read_mountinfo(f"{self._proc}/self/mountinfo")
        if mountinfo != self._mounts[0]:
            self._mounts = mountinfo, _cgroup_mounts(mountinfo)
        return self._mounts[1]

    def _name(self, path: str, worker: Worker, in_use: set[str]) -> PoolId:
        """A container's path is its ID, which a restart changes, so it is named after its first worker."""
        if not path.startswith("/..") and not container_id(path):
            return PoolId("tasks", printable(path), "tasks")
        first = str(worker.container or worker.name)
        taken = {group.pool.name for other, group in self._groups.items() if other in in_use}
        names = itertools.chain([first], (f"{first}.{number}" for number in itertools.count(2)))
        return PoolId("tasks", next(name for name in names if name not in taken), "tasks")


def _cgroup_mounts(mountinfo: bytes) -> list[Mount]:
    return [mount for mount in parse_mountinfo(mountinfo) if mount.fstype.startswith("cgroup")]
