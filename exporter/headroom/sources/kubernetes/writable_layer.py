"""Counts what a container has written over its image, where the layer itself is hidden."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from headroom.sources.volumes.tree_usage import UsageCount

# The runtime makes the mount points, and so copies up the directories above them, just before /dev/fd.
SETUP_SECONDS = 5.0


class WritableLayer:
    """A write copies a file up from the image, so the layer is every file changed since the container began.

    A directory that holds such a file was made since then, or is merged from several layers, which overlayfs
    shows as a link count of 1. No other is entered, so most of the image is never listed.
    """

    def __init__(self, root: str, mount_points: frozenset[str]) -> None:
        self._root = root
        self._mount_points = mount_points
        self._began = os.lstat(f"{root}/dev/fd").st_ctime  # A link that every runtime makes afresh.
        self._largest = 0
        self.directory = "/"  # Of the largest file.

    def count(self) -> int:
        return UsageCount(self._root + "/", self._written).finish()

    def _written(self, directory: str) -> Iterator[tuple[str, os.stat_result]]:
        # What the server's user cannot list, it has not written to.
        with suppress(PermissionError, FileNotFoundError), os.scandir(directory) as listing:
            # Making a file or copying one up changes its directory, so any other has only the image's.
            has_own_files = os.stat(directory).st_ctime >= self._began - SETUP_SECONDS
            for entry in listing:
                inside = entry.path.removeprefix(self._root)
                if inside in self._mount_points or not (has_own_files or entry.is_dir(follow_symlinks=False)):
                    continue
                with suppress(FileNotFoundError):
                    if self._counts(inside, status := entry.stat(follow_symlinks=False)):
                        yield entry.path, status

    def _counts(self, path: str, status: os.stat_result) -> bool:
        if stat.S_ISDIR(status.st_mode):
            return status.st_nlink == 1 or status.st_ctime >= self._began - SETUP_SECONDS
        if status.st_ctime >= self._began and status.st_blocks > self._largest:
            self._largest, self.directory = status.st_blocks, os.path.dirname(path)
        return status.st_ctime >= self._began
