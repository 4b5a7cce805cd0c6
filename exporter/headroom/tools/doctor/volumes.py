"""Whether the filesystems that headroom sees are the machine's own."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from headroom.core.check_result import Result, some
from headroom.sources.procfs import read_bytes
from headroom.sources.volumes.filesystems import is_storage
from headroom.sources.volumes.mounts import Mount, ancestors, parse_mountinfo
from headroom.tools.doctor.fixes import Need
from headroom.tools.doctor.place import shares_host_pids
from headroom.tools.doctor.result import Inspection

_USUALLY_HIDDEN: Mapping[str, Need] = {"/tmp": "tmp", "/var/tmp": "tmp", "/home": "home", "/root": "home"}


def check_volumes(view: Inspection) -> Iterator[Result]:
    pools = [p for p in view.snapshot.pools.values() if p.id.kind == "volume" and p.id.unit == "bytes"]
    if writable := [pool.id.name for pool in pools if not pool.read_only]:
        yield Result("ok", f"writable: {some(writable)}")
    if read_only := [pool.id.name for pool in pools if pool.read_only]:
        yield Result("note", f"read-only, so never alerted on: {some(read_only)}")
    if not pools:
        yield Result("absent", "no volume is watched", "set volumes.discover, or name one with --volume")
    for error in view.errors("volume", "budget"):
        if "Permission denied" in error:
            yield view.gap(error, "read_file")
        else:
            yield Result("gap", error, "repair the mount or the path, or list it in volumes.exclude")
    for note in view.notes("volumes", "budget"):
        if "CAP_SYS_PTRACE" not in note:  # Said of the workers.
            yield Result("note", note)
    if view.place in ("shell", "unit") or (view.place == "container" and shares_host_pids(view.config)):
        yield from _compare_with_host(view)


def _compare_with_host(view: Inspection) -> Iterator[Result]:
    proc = view.config.paths.proc
    own_table = read_bytes(proc / "self/mountinfo")
    try:
        host = {mount.point: mount for mount in parse_mountinfo(read_bytes(proc / "1/mountinfo"))}
    except OSError:
        yield Result("note", "PID 1's mounts are hidden, so these cannot be compared with the host's")
        return
    own = {mount.point: mount for mount in parse_mountinfo(own_table)}
    exclude = view.config.volumes.exclude
    disks = [mount for mount in host.values() if is_storage(mount, exclude)]
    if view.place == "container":
        mounted = {mount.device for mount in own.values()}
        if lost := [
            m.point for m in disks if m.device not in mounted and m.fstype not in ("tmpfs", "overlay")
        ]:
            yield view.gap(f"the host's {some(lost)} cannot be seen", "mounts")
        return

    hidden: dict[Need, list[str]] = {}
    for path in dict.fromkeys([*_USUALLY_HIDDEN, *(mount.point for mount in disks)]):
        if _behind(path, own) != _behind(path, host):
            need = next(
                (_USUALLY_HIDDEN[above] for above in ancestors(path) if above in _USUALLY_HIDDEN), None
            )
            hidden.setdefault(need or "mounts", []).append(path)
    for cause, paths in hidden.items():
        yield view.gap(f"what is at {some(paths)} is not what the host has there", cause)
    if not hidden:
        yield Result("ok", "/tmp, /home and every mount are the host's own")
    if {m.id for m in own.values()}.isdisjoint(m.id for m in host.values()) and not _follows(own_table):
        yield view.gap("a disk that is mounted after headroom starts will not be seen", "later_mounts")


def _behind(path: str, mounts: Mapping[str, Mount]) -> tuple[str, Path] | None:
    """The filesystem that a path leads to, and the folder within it. No filesystem is touched."""
    mount = next((mounts[point] for point in ancestors(path) if point in mounts), None)
    return (mount.device, Path(mount.root, os.path.relpath(path, mount.point))) if mount else None


def _follows(mountinfo: bytes) -> bool:
    """Whether the root receives mounts from another namespace's."""
    return re.search(rb"(?m)^(\S+ ){4}/ \S+ (\S+ )*?master:\d+ (\S+ )*?- ", mountinfo) is not None
