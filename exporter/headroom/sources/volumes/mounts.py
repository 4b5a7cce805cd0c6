"""Mount tables, and which pool a path is on."""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from headroom.core.facts.kubernetes import MountLimits
from headroom.core.facts.volumes import MountTable
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.sources.base import SourceError

BUDGET_PREFIX = "budget:"
MAX_MOUNTS = 20_000
EMPTY_DIR = re.compile(r"/volumes/kubernetes\.io~empty-dir/([^/]+)(/.*)?$")  # In a mount's root.
_LAYER_OPTIONS = re.compile(rb",(?:lower|upper|work|data)dir\+?=[^,\n ]*")
_OCTAL_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")


@dataclass(frozen=True, slots=True)
class Mount:
    """One line of mountinfo. psutil lists neither devices, bind roots nor other namespaces' mounts."""

    id: int
    parent: int
    device: str  # major:minor, which all mounts of one filesystem share.
    root: str  # The part of the filesystem that is mounted; not / for a bind mount.
    point: str
    fstype: str
    options: frozenset[str]  # The filesystem's own. A read-only mount of a writable one can still fill.


def read_mountinfo(path: str | Path) -> bytes:
    """A mount table without its overlays' lists of layers, which are most of it on a host of containers."""
    table = bytearray()
    with open(path, "rb") as lines:
        for count, line in enumerate(lines):
            if count == MAX_MOUNTS:
                raise SourceError(f"more than {MAX_MOUNTS:,} mounts, which is the most that headroom reads")
            head, separator, tail = line.partition(b" - overlay ")
            table += head + separator + _LAYER_OPTIONS.sub(b"", tail) if tail else line
    return bytes(table)


def parse_mountinfo(text: bytes) -> list[Mount]:
    """The mounts that a path can reach, from lines such as these:

    32 2 254:0 / / rw,relatime shared:1 - ext4 /dev/vda rw,discard
    """
    mounts = []
    for line in filter(None, text.split(b"\n")):
        head, _, tail = line.partition(b" - ")
        number, parent, device, root, point, *_ = map(_unescape, head.split(b" "))
        fstype, _, options, *_ = map(_unescape, tail.split(b" "))
        mounts.append(Mount(int(number), int(parent), device, root, point, fstype, _option_set(options)))
    return _visible(mounts)


@functools.lru_cache(maxsize=64)
def _option_set(options: str) -> frozenset[str]:
    """Cached, so that thousands of mounts share a few sets."""
    return frozenset(options.split(","))


def _unescape(field: bytes) -> str:
    return os.fsdecode(_OCTAL_ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), field))


def _visible(mounts: list[Mount]) -> list[Mount]:
    """Drop the mounts that a later one covers, at the same point or above it."""
    by_id = {mount.id: mount for mount in mounts}
    attached = {(mount.parent, mount.point) for mount in mounts if mount.parent != mount.id}

    def is_visible(mount: Mount) -> bool:
        if (mount.id, mount.point) in attached:
            return False
        for _ in mounts:  # Bounded: a table read while it changes may hold a cycle.
            parent = by_id.get(mount.parent)
            if parent is None or parent is mount:
                break
            if any((parent.id, above) in attached for above in list(ancestors(mount.point))[1:]):
                return False
            mount = parent
        return True

    return [mount for mount in mounts if is_visible(mount)]


def ancestors(path: str) -> Iterator[str]:
    """The path, then each directory above it."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        path = parent
        yield path


def volume_of(path: str | Path, snapshot: Snapshot, pid: int | None = None) -> Pool | None:
    """The tightest pool that a write to `path` draws on, as the worker `pid` sees the path.

    The path need not exist. It must be absolute, with its links resolved: nothing is read here.
    """
    tables = snapshot.facts_of(MountTable)
    table = next((t for t in tables if pid in t.pids), None) or next((t for t in tables if not t.pids), None)
    above = list(ancestors(os.path.normpath(path)))
    candidates: list[PoolId | None] = [PoolId("volume", BUDGET_PREFIX + directory) for directory in above]
    if table and (point := next((point for point in above if point in table.pools), None)):
        candidates.append(table.pools[point])
        for limits in snapshot.facts_of(MountLimits):
            if pid in limits.pids or not (table.pids or limits.pids):
                candidates += limits.pools.get(point, ())
    pools = [snapshot.pools[pool] for pool in candidates if pool and pool in snapshot.pools]
    return min(pools, key=lambda pool: pool.available, default=None)
