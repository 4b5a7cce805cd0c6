"""The directories of one volume, reached without touching any other filesystem."""

import contextlib
import heapq
import math
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from headroom.core.facts.volumes import MountTable
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.sources.volumes.mounts import ancestors

MAX_STATS = 5_000  # In one directory. The rest of its entries are only counted.
MAX_ENTRIES = 500_000
MAX_WALKED = 200_000
MAX_WAITING = 5_000
BLOCK_BYTES = 512


@dataclass(slots=True)
class Listing:
    entries: int = 0
    size: int = 0  # Of the first MAX_STATS entries.
    changed: float = 0.0  # The latest change to it or to a file in it.
    children: dict[str, float] = field(default_factory=dict)  # Directories, with their times of change.
    fresh_entries: int = 0  # Those changed since the tree's `fresh_since`,
    fresh_size: int = 0  # and their size.


class Tree:
    """Lists and walks one volume. Paths in another container's mounts start with /proc/PID/root."""

    def __init__(self, name: str, latest: Snapshot, proc: Path, fresh_since: float = math.inf) -> None:
        self.fresh_since = fresh_since
        self._proc = proc
        self._mounts: dict[str, bool] = {}  # Whether each mount point is of this volume.
        self.prefixes: list[str] = []
        for table in latest.facts_of(MountTable):
            prefix = f"{proc}/{min(table.pids)}/root" if table.pids else ""
            self.prefixes.append(prefix)
            for point, pool in table.pools.items():
                self._mounts[join(prefix, point)] = pool is not None and pool.name == name
        pool_id = PoolId("volume", name)
        volume = latest.pools.get(pool_id) or Pool(pool_id, 0, 0, 0)
        if volume.is_budget or (pool_id in latest.pools and not any(self._mounts.values())):
            self._mounts[path_of(volume)] = True
        self.prefixes = sorted(self.prefixes or [""], key=len)
        self.roots = [point for point, ours in self._mounts.items() if ours]

    def holds(self, path: str) -> bool:
        return next((self._mounts[above] for above in ancestors(path) if above in self._mounts), False)

    def has_links(self, path: str) -> bool:
        """Whether a path goes through a symlink. Another namespace's may, in this one, lead anywhere."""
        below = []
        for above in ancestors(path):
            if above in self._mounts:
                break
            below.append(above)
        return any(os.path.islink(part) for part in reversed(below))

    def shown(self, path: str) -> str:
        """The path as the volume's own users see it, or saw it before their container ended."""
        return re.sub(rf"^{re.escape(str(self._proc))}/\d+/root(?=/|$)", "", path) or "/"

    def list(self, directory: str) -> Listing | None:
        try:
            listing = Listing(changed=os.stat(directory).st_ctime)
            with os.scandir(directory) as entries:
                for entry in islice(entries, MAX_STATS):
                    listing.entries += 1
                    if entry.path not in self._mounts:  # Even a stat of a mount point may hang.
                        _add(entry, listing, self.fresh_since)
                listing.entries += sum(1 for _ in islice(entries, MAX_ENTRIES))
        except OSError:
            return None
        return listing

    def walk(self) -> Iterator[tuple[str, Listing]]:
        """The likeliest directories first: those changed lately, and then the shallow ones."""
        waiting = [(0.0, 0, root) for root in self.roots]
        walked = 0
        while waiting and walked < MAX_WALKED:
            _, depth, directory = heapq.heappop(waiting)
            if (listing := self.list(directory)) is None:
                continue
            walked += listing.entries + 1
            now = time.time()
            for child, changed in listing.children.items():
                age = max(now - changed, 0)
                below = 0 if age < 60 else depth + 1
                heapq.heappush(waiting, (below + math.log10(1 + age), below, child))
            if len(waiting) > 2 * MAX_WAITING:
                waiting = heapq.nsmallest(MAX_WAITING, waiting)
            yield directory, listing


def path_of(volume: Pool) -> str:
    """How headroom reaches a volume: through /proc, if it is mounted only in a worker's namespace."""
    return volume.info.get("path") or volume.budget_directory or volume.mount_point or ""


def join(prefix: str, path: str) -> str:
    return prefix if prefix and path == "/" else prefix + path


def _add(entry: os.DirEntry[str], listing: Listing, fresh_since: float) -> None:
    with contextlib.suppress(OSError):  # It has just been removed.
        stats = entry.stat(follow_symlinks=False)
        is_fresh = stats.st_ctime >= fresh_since
        listing.fresh_entries += is_fresh
        if entry.is_dir(follow_symlinks=False):
            listing.children[entry.path] = stats.st_ctime
        else:
            size = stats.st_blocks * BLOCK_BYTES // max(stats.st_nlink, 1)
            listing.size += size
            listing.fresh_size += size * is_fresh
            listing.changed = max(listing.changed, stats.st_ctime)
