"""Finds a process's memory cgroup and reads its files, in version 1 or 2."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path

from headroom.sources.procfs import counter, parse_pressure, read_bytes
from headroom.sources.volumes.mounts import Mount, ancestors

_V1_NO_LIMIT = 2**62  # Version 1 writes "no limit" as a number near 2^63.
# Summed, not subtracted from the total: the files are read at different moments, and page cache moves
# fast. The kernel keeps tmpfs and shared memory on the anonymous lists.
_PINNED = (b"active_anon", b"inactive_anon", b"unevictable")
# Before Linux 5.18 there is no `kernel`, which also holds what drivers allocate, such as CUDA managed memory.
_V2_KERNEL = (b"kernel_stack", b"pagetables", b"percpu", b"slab_unreclaimable", b"vmalloc")


@dataclass(frozen=True, slots=True)
class CgroupUsage:
    used: int
    shared: int  # tmpfs and shared memory, which are part of `used`.
    cache: int  # Page cache, which is not.
    inherited_limit: int | None  # Version 1 tells of ancestors that a container cannot see.
    active_cache: int = 0  # The part of the cache that the kubelet counts as taken.
    dirty: int = 0  # The part that cannot be reclaimed until it has been written out.
    mapped: int = 0  # The part that processes have mapped, such as weights and libraries.


@dataclass(frozen=True, slots=True)
class Cgroup:
    path: str  # As /proc/PID/cgroup gives it.
    directory: str
    version: int

    def limit(self) -> int | None:
        try:
            text = self._read("memory.max" if self.version == 2 else "memory.limit_in_bytes").strip()
        except FileNotFoundError:
            # The root has no such file, nor has a cgroup whose parent keeps the controller to itself.
            os.stat(self.directory)
            return None
        return None if text == b"max" or int(text) >= _V1_NO_LIMIT else int(text)

    def usage(self) -> CgroupUsage:
        text = self._read("memory.stat")
        prefix = b"" if self.version == 2 else b"total_"
        used = sum(counter(text, prefix + key) for key in _PINNED)
        if self.version == 2:
            used += _kernel_memory(text)
        dirty = (
            (b"file_dirty", b"file_writeback") if self.version == 2 else (b"total_dirty", b"total_writeback")
        )
        active = counter(text, prefix + b"active_file")
        cache = active + counter(text, prefix + b"inactive_file")
        shared = counter(text, prefix + b"shmem", 0)
        # The kernel's figure includes shared memory and locked files, which are already in `used`.
        mapped = counter(text, b"file_mapped" if self.version == 2 else b"total_mapped_file", 0)
        mapped -= shared + counter(text, prefix + b"unevictable")
        inherited = counter(text, b"hierarchical_memory_limit", _V1_NO_LIMIT)
        return CgroupUsage(
            used,
            shared=shared,
            cache=cache,
            inherited_limit=inherited if inherited < _V1_NO_LIMIT else None,
            active_cache=active,
            dirty=sum(counter(text, key, 0) for key in dirty),
            mapped=min(max(mapped, 0), cache),
        )

    def oom_kills(self) -> int:
        """Version 2 includes the cgroups below; version 1 does not."""
        return counter(
            self._read("memory.events" if self.version == 2 else "memory.oom_control"), b"oom_kill"
        )

    def is_killed_as_one(self) -> bool:
        """The kubelet sets this on each container under version 2."""
        try:
            return self._read("memory.oom.group").strip() == b"1"
        except OSError:
            return False

    def first_pid(self) -> int | None:
        try:
            return next(map(int, self._read("cgroup.procs").split()), None)
        except OSError:
            return None

    def is_empty(self) -> bool:
        """A dead container's cgroup lingers for a while."""
        try:
            return not self._read("cgroup.procs")
        except OSError:
            return True

    def pressure(self) -> tuple[float, float]:
        return parse_pressure(self._read("memory.pressure"))

    def _read(self, name: str) -> bytes:
        try:
            return read_bytes(f"{self.directory}/{name}")
        except OSError as error:
            if error.errno == errno.ENODEV:  # The cgroup was removed between the open and the read.
                raise FileNotFoundError(errno.ENOENT, "the cgroup has been removed", self.directory) from None
            raise


def _kernel_memory(stat: bytes) -> int:
    """What the kernel holds for a version 2 cgroup and cannot reclaim."""
    if (total := counter(stat, b"kernel", -1)) >= 0:
        held = max(0, total - counter(stat, b"slab_reclaimable", 0))
    else:
        held = sum(counter(stat, key, 0) for key in _V2_KERNEL)
    return held + counter(stat, b"sock", 0)


def parse_membership(text: bytes, controller: str = "memory") -> tuple[int, str] | None:
    """A controller's cgroup version and path, from `4:memory:/a` or `0::/a`. Hybrid hosts list both."""
    unified = None
    for line in filter(None, os.fsdecode(text).split("\n")):
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return 1, path
        if not controllers:
            unified = 2, path
    return unified


def visible_chain(
    version: int, path: str, mounts: list[Mount], root: str = "", controller: str = "memory"
) -> list[Cgroup]:
    """The cgroup at `path`, then as many of its ancestors as these mounts show; empty if none shows it."""
    chains = [
        _chain(version, path, mount, root) for mount in mounts if _is_hierarchy(mount, version, controller)
    ]
    return max(chains, key=len, default=[])


def _is_hierarchy(mount: Mount, version: int, controller: str) -> bool:
    return (
        mount.fstype == "cgroup2"
        if version == 2
        else mount.fstype == "cgroup" and controller in mount.options
    )


def _chain(version: int, path: str, mount: Mount, root: str) -> list[Cgroup]:
    # Paths outside the reader's cgroup namespace begin with /.., and are compared as they stand.
    if not Path(path).is_relative_to(mount.root):
        return []
    below = Path(path).relative_to(mount.root)
    if ".." in below.parts:
        return []
    return [
        Cgroup(str(Path(mount.root, part)), str(Path(root + mount.point, part)), version)
        for part in ancestors("/".join(below.parts))
    ]
