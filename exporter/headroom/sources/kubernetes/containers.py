"""The mounts of a pod's containers, as seen through their processes."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from headroom.core.workers import Worker
from headroom.sources.procfs import read_bytes
from headroom.sources.volumes.mounts import Mount, parse_mountinfo, read_mountinfo


@dataclass(frozen=True, slots=True)
class ContainerView:
    name: str  # Of its first worker; empty for headroom's own container.
    root: str
    pids: frozenset[int]
    mounts: list[Mount]


def view_containers(proc: Path, workers: Iterable[Worker], *, with_own: bool) -> list[ContainerView]:
    """One view for each container that has a worker. One that has just ended is left out."""
    members: dict[bytes, list[Worker]] = {}
    own = read_bytes(f"{proc}/self/mountinfo").partition(b" ")[0]
    for worker in workers:
        try:
            # A mount's ID tells namespaces apart, and unlike the link in ns/ it needs no permission.
            with open(f"{proc}/{worker.pid}/mountinfo", "rb") as table:
                members.setdefault(table.readline().partition(b" ")[0], []).append(worker)
        except OSError:
            continue
    views = []
    if with_own:
        members.pop(own, None)
        mounts = parse_mountinfo(read_mountinfo(f"{proc}/self/mountinfo"))
        views.append(ContainerView("", f"{proc}/self/root", frozenset(), mounts))
    for group in members.values():
        process = f"{proc}/{group[0].pid}"
        try:
            mounts = parse_mountinfo(read_mountinfo(f"{process}/mountinfo"))
        except OSError:
            continue
        pids = frozenset(pid for worker in group for pid in worker.pids)
        views.append(ContainerView(group[0].name, f"{process}/root", pids, mounts))
    return views
