"""Selects the mounts that hold storage, and groups those of one filesystem."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from headroom.sources.volumes.mounts import Mount

_NOT_STORAGE = re.compile(
    r"autofs|binfmt_misc|bpf|cgroup2?|configfs|cramfs|debugfs|devpts|devtmpfs|efivarfs|erofs|fusectl"
    r"|hugetlbfs|iso9660|mqueue|nfsd|nsfs|proc|pstore|ramfs|rpc_pipefs|securityfs|selinuxfs|squashfs"
    r"|sysfs|tracefs|fuse\.(gvfsd-fuse|lxcfs|portal|snapfuse)"
)
# These answer from the kernel's memory, so asking them while choosing cannot hang.
LOCAL_TYPES = frozenset(["btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"])
# The kernel's own trees, secrets, and the mounts that container runtimes keep by the thousand.
_SYSTEM_POINTS = (
    "/proc/*",
    "/sys/*",
    "/dev",
    "/run/credentials/*",
    "/run/user/*",
    "/run/secrets*",
    "/run/containerd/*",
    "/run/docker/*",
    "/run/k3s/*",
    "/run/netns*",
    "/run/snapd/*",
    "/run/systemd/*",
    "/var/run/secrets*",
    "/var/lib/containers/storage/*",
    "/var/lib/docker/*",
    "/var/lib/kubelet/pods/*",
    "/var/lib/kubelet/plugins/*",
)
_SAME_FREE_SPACE_RATIO = 0.001  # Of capacity: what a busy disk may move between two calls.


@dataclass(frozen=True, slots=True)
class View:
    """A mount, and how headroom reaches it."""

    mount: Mount
    root: str = ""  # /proc/PID/root, for a mount in a worker's namespace.
    owner: str = ""  # That worker.
    asked_for: bool = False

    @property
    def path(self) -> str:
        return self.root + self.mount.point


def is_storage(mount: Mount, exclude: Sequence[str]) -> bool:
    if _NOT_STORAGE.fullmatch(mount.fstype):
        return False
    return not any(fnmatchcase(mount.point, pattern) for pattern in (*_SYSTEM_POINTS, *exclude))


def group_by_filesystem(views: Iterable[View]) -> list[list[View]]:
    """Group the views of each filesystem, the one to name it by first."""
    by_device: defaultdict[str, list[View]] = defaultdict(list)
    for view in views:
        by_device[view.mount.device].append(view)
    groups = list(by_device.values())
    _merge_overlays(groups)
    for group in groups:
        group.sort(key=_preference)
    # A filesystem seen only through single files, such as /etc/hosts, is somebody else's.
    wanted = [group for group in groups if group[0].asked_for or not _is_file(group[0])]
    return sorted(wanted, key=lambda group: _preference(group[0]))


def _preference(view: View) -> tuple[bool, bool, bool, bool, bool, int, str]:
    mount = view.mount
    return (
        not view.asked_for,
        _is_file(view),
        bool(view.root),
        mount.point != "/",
        mount.root != "/",
        len(mount.point),
        mount.point,
    )


def _is_file(view: View) -> bool:
    return view.mount.root != "/" and view.mount.fstype in LOCAL_TYPES and not os.path.isdir(view.path)


def _merge_overlays(groups: list[list[View]]) -> None:
    """An overlay has a device number of its own, but reports the figures of the disk beneath it."""
    for overlay in [group for group in groups if group[0].mount.fstype == "overlay"]:
        others = [group for group in groups if group is not overlay and group[0].mount.fstype in LOCAL_TYPES]
        distances = [_distance(overlay[0], group[0]) for group in others]
        if distances and min(distances) <= _SAME_FREE_SPACE_RATIO:
            others[distances.index(min(distances))].extend(overlay)
            groups.remove(overlay)


def _distance(one: View, other: View) -> float:
    """How far apart two views' free space and inodes are, as a share; 1 if their sizes differ."""
    try:
        a, b = os.statvfs(one.path), os.statvfs(other.path)
    except OSError:
        return 1.0
    if not a.f_blocks or (a.f_blocks, a.f_frsize) != (b.f_blocks, b.f_frsize):
        return 1.0
    return abs(a.f_bfree - b.f_bfree) / a.f_blocks + abs(a.f_ffree - b.f_ffree) / max(a.f_files, 1)
