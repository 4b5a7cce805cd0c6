"""The mounts of a pod's containers, as seen through their processes."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from headroom.core.workers import Worker
from headroom.sources.volumes.mounts import Mount, parse_mountinfo, read_mountinfo

_POD_DIRECTORY = re.compile(r"/pods/([^/]+)/(?:etc-hosts$|containers/|volumes/)")


@dataclass(frozen=True, slots=True)
class ContainerView:
    root: str
    mounts: list[Mount]
    pids: frozenset[int] = frozenset()  # Of its workers.
    is_own: bool = False


def view_containers(proc: Path, workers: Iterable[Worker], *, own_pod: bool) -> list[ContainerView]:
    """Each container that has a worker. With `own_pod`, then the pod's others, and headroom's own last.

    Raise PermissionError if a worker is hidden. A container that has just ended is left out.
    """
    own = os.readlink(f"{proc}/self/ns/mnt")
    members: dict[str, list[int]] = {}
    for worker in workers:
        with suppress(FileNotFoundError, ProcessLookupError):
            members.setdefault(os.readlink(f"{proc}/{worker.pid}/ns/mnt"), []).extend(
                worker.pids or [worker.pid]
            )
    views = [
        view
        for namespace, pids in members.items()
        if namespace != own and (view := _view(proc, pids[0], frozenset(pids)))
    ]
    if own_pod:
        mounts = parse_mountinfo(read_mountinfo(f"{proc}/self/mountinfo"))
        views += _others_in_pod(proc, _pod_of(mounts), {own, *members})
        views.append(ContainerView(f"{proc}/self/root", mounts, is_own=True))
    return views


def _others_in_pod(proc: Path, pod: str | None, seen: set[str]) -> Iterator[ContainerView]:
    """Such as one whose entry point is still downloading the model. Those of other users are hidden."""
    for pid in filter(str.isdigit, os.listdir(proc) if pod else ()):
        with suppress(OSError):
            if (namespace := os.readlink(f"{proc}/{pid}/ns/mnt")) not in seen:
                seen.add(namespace)
                if (view := _view(proc, int(pid), frozenset())) and _pod_of(view.mounts) == pod:
                    yield view


def _pod_of(mounts: list[Mount]) -> str | None:
    """The UID of a container's pod, from the files that the kubelet mounts into it."""
    return next((match[1] for mount in mounts if (match := _POD_DIRECTORY.search(mount.root))), None)


def _view(proc: Path, pid: int, workers: frozenset[int]) -> ContainerView | None:
    try:
        mounts = parse_mountinfo(read_mountinfo(f"{proc}/{pid}/mountinfo"))
    except OSError:
        return None
    return ContainerView(f"{proc}/{pid}/root", mounts, workers)
