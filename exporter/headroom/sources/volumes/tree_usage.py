"""Counts a directory tree's allocated bytes, in bounded memory and with a bounded number of descriptors."""

import os
import stat
import time
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

from headroom.sources.base import SourceError

MAX_ENTRIES = 2_000_000  # Names, so that a million files may each have a second link.
MAX_LINKED_FILES = 1_000_000
MAX_OPEN_DIRECTORIES = 16
MAX_DEFERRED_BYTES = 2 * 1024 * 1024  # Of paths, of the directories that lie deeper than that.
_BLOCK_BYTES = 512
_BUCKETS = 4093  # A prime, since some filesystems number their inodes in strides.

Listing = Callable[[str], Iterator[tuple[str, os.stat_result]]]


class InodeSet:
    """Takes 2 bytes an inode where their numbers are small, and 8 at most. A `set` takes about 60."""

    def __init__(self) -> None:
        self.size = 0
        self._buckets: defaultdict[int, array[int]] = defaultdict(lambda: array("H"))

    def add(self, inode: int) -> bool:
        """Return whether it is new."""
        rest, key = divmod(inode, _BUCKETS)
        bucket = self._buckets[key]
        index = bisect_left(bucket, rest)
        if index < len(bucket) and bucket[index] == rest:
            return False
        if rest >> 8 * bucket.itemsize:
            bucket = self._buckets[key] = array("Q" if rest >> 32 else "I", bucket)
        bucket.insert(index, rest)
        self.size += 1
        return True


class UsageCount:
    """One count, which can be paused. A hard-linked file counts once, and other filesystems not at all."""

    def __init__(self, top: str, listing: Listing | None = None) -> None:
        """`listing` gives those of a directory's entries that count."""
        root = os.stat(top)
        self._entries = _walk(top, root.st_dev, listing or _entries)
        self._blocks = root.st_blocks
        self._linked = InodeSet()

    def advance(self, seconds: float) -> int | None:
        """The total in bytes, or None if it takes longer than `seconds`."""
        deadline = time.monotonic() + seconds
        for status in self._entries:
            self._add(status)
            if time.monotonic() >= deadline:
                return None
        return self.finish()

    def finish(self) -> int:
        for status in self._entries:
            self._add(status)
        return self._blocks * _BLOCK_BYTES

    def _add(self, status: os.stat_result) -> None:
        if status.st_nlink > 1 and status.st_blocks and not stat.S_ISDIR(status.st_mode):
            if not self._linked.add(status.st_ino):
                return
            if self._linked.size > MAX_LINKED_FILES:
                raise _too_many(f"{MAX_LINKED_FILES:,} hard-linked files")
        self._blocks += status.st_blocks


def _too_many(what: str) -> SourceError:
    return SourceError(f"more than {what}, which is the most that a budget may hold")


def _walk(top: str, device: int, listing: Listing) -> Iterator[os.stat_result]:
    """Depth first, so that a million directories are never waiting in memory."""
    listings, count = [listing(top)], 0
    deferred: list[str] = []
    deferred_bytes = 0
    while listings or deferred:
        if not listings:
            deferred_bytes -= len(deferred[-1])
            listings.append(listing(deferred.pop()))
        for path, status in listings[-1]:
            if (count := count + 1) > MAX_ENTRIES:
                raise _too_many(f"{MAX_ENTRIES:,} files")
            if not stat.S_ISDIR(status.st_mode):
                yield status
            elif status.st_dev == device:
                yield status
                if len(listings) < MAX_OPEN_DIRECTORIES:
                    listings.append(listing(path))
                    break
                deferred.append(path)
                if (deferred_bytes := deferred_bytes + len(path)) > MAX_DEFERRED_BYTES:
                    raise _too_many(f"{len(deferred) - 1:,} directories {MAX_OPEN_DIRECTORIES} levels down")
        else:
            listings.pop()


def _entries(directory: str) -> Iterator[tuple[str, os.stat_result]]:
    """What is deleted meanwhile is skipped. Any other error stands: part of a sum would look healthy."""
    with suppress(FileNotFoundError), os.scandir(directory) as listing:
        for entry in listing:
            try:
                yield entry.path, entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
