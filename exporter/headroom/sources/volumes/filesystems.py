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
# What the kubelet mounts into a container from its own directory, wherever that is.
_KUBELET_FILES = re.compile(r"/pods/[^/]+/(?:etc-hosts$|containers/|volumes/kubernetes\.io~empty-dir/)")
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


def holds_pods(group: Sequence[View]) -> bool:
    """Whether a filesystem is the kubelet's nodefs."""
    return any(_KUBELET_FILES.search(view.mount.root) for view in group)


def holds_images(group: Sequence[View]) -> bool:
    """Whether a filesystem is the kubelet's imagefs, given that headroom is in a container."""
    return any(view.mount.point == "/" and not view.root for view in group)


def group_by_filesystem(views: Iterable[View]) -> list[list[View]]:
    """Group the views of each filesystem, the one to name it by first."""
    by_device: defaultdict[str, list[View]] = defaultdict(list)
    for view in views:
        by_device[view.mount.device].append(view)
    groups = _merge_overlays(list(by_device.values()))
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


def _merge_overlays(groups: list[list[View]]) -> list[list[View]]:
    """An overlay has a device number of its own, but reports the figures of the disk beneath it."""
    if not any(map(_is_overlay, groups)):
        return groups
    merged = []
    by_size: defaultdict[tuple[int, int], list[tuple[os.statvfs_result, list[View]]]] = defaultdict(list)
    for group in sorted(groups, key=_is_overlay):  # The disks first.
        if (figures := _local_figures(group[0])) and figures.f_blocks:
            alike = by_size[figures.f_blocks, figures.f_frsize]
            distances = [_distance(figures, other) for other, _ in alike] if _is_overlay(group) else []
            if distances and min(distances) <= _SAME_FREE_SPACE_RATIO:
                alike[distances.index(min(distances))][1].extend(group)
                continue
            alike.append((figures, group))
        merged.append(group)
    return merged


def _is_overlay(group: list[View]) -> bool:
    return group[0].mount.fstype == "overlay"


def _local_figures(view: View) -> os.statvfs_result | None:
    try:
        return os.statvfs(view.path) if view.mount.fstype in LOCAL_TYPES else None
    except OSError:
        return None


def _distance(a: os.statvfs_result, b: os.statvfs_result) -> float:
    """How far apart the free space and inodes of two filesystems of one size are, as a share."""
    return abs(a.f_bfree - b.f_bfree) / a.f_blocks + abs(a.f_ffree - b.f_ffree) / max(a.f_files, 1)
