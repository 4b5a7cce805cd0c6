"""Measures the directories and open files that are suspected, one round against the last."""

import os
import time
from array import array
from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from headroom.core.pools import Unit
from headroom.sources.writes.open_files import OpenFile
from headroom.sources.writes.tree import BLOCK_BYTES, MAX_STATS, Listing, Tree

MAX_DIRECTORIES = 128
MAX_FILES = 128
MAX_CHILDREN = 50_000  # Subdirectories remembered, of all suspects together.

Growth = dict[Unit, Counter[str]]


@dataclass(frozen=True, slots=True)
class _Seen:
    entries: int
    size: int
    children: Sequence[int]  # Hashes of their paths, which take less room.

    @classmethod
    def of(cls, listing: Listing) -> "_Seen":
        return cls(listing.entries, listing.size, array("q", map(hash, listing.children)))


_NEW = _Seen(0, 0, ())


class Suspects:
    """The directories and files that may be growing. Those idle for longest make way for new ones."""

    def __init__(self) -> None:
        self._directories: OrderedDict[str, _Seen] = OrderedDict()
        self._files: OrderedDict[OpenFile, tuple[int, int]] = OrderedDict()  # Inode and size.
        self._head_starts: Growth = _no_growth()
        self.grown_files: dict[OpenFile, int] = {}  # In the latest round.

    def take_head_starts(self) -> Growth:
        """What the suspects added since the last call already held in fresh files."""
        taken, self._head_starts = self._head_starts, _no_growth()
        return taken

    def _note_head_start(self, unit: Unit, directory: str, amount: int) -> None:
        if amount > self._head_starts[unit][directory]:
            self._head_starts[unit][directory] = amount

    def add_directory(self, tree: Tree, directory: str) -> bool:
        """Add it, and its parent, since the next directory is often made beside it. Return if it is new."""
        is_new = directory not in self._directories
        for path in (os.path.dirname(directory), directory):
            if path not in self._directories and tree.holds(path) and (listing := tree.list(path)):
                self._directories[path] = _Seen.of(listing)
                self._note_head_start("bytes", path, listing.fresh_size)
                self._note_head_start("inodes", path, listing.fresh_entries)
        self._trim()
        return is_new

    def add_file(self, file: OpenFile, since: float) -> bool:
        """Add a file if it has changed since then, and return whether it was added."""
        stats = _stat(file)
        if file in self._files or stats is None or stats.st_ctime < since:
            return False
        self._files[file] = stats.st_ino, stats.st_blocks * BLOCK_BYTES
        self._note_head_start("bytes", file.directory, stats.st_blocks * BLOCK_BYTES)
        self._trim()
        return True

    def measure(self, tree: Tree, seconds: float) -> Growth:
        """Directories that there is no time for are measured in a later round."""
        growth = _no_growth()
        deadline = time.monotonic() + seconds
        waiting = list(self._directories)
        while waiting and time.monotonic() < deadline:
            waiting += self._measure_directory(tree, waiting.pop(), growth)
        for directory, grown in self._measure_files().items():
            growth["bytes"][directory] = max(growth["bytes"][directory], grown)
        self._trim()
        return growth

    def _measure_directory(self, tree: Tree, directory: str, growth: Growth) -> list[str]:
        """Return the directories that have been made in it."""
        before = self._directories[directory]
        listing = tree.list(directory) if tree.holds(directory) else None
        if listing is None:
            del self._directories[directory]
            return []
        self._directories[directory] = _Seen.of(listing)
        added, grown = listing.entries - before.entries, listing.size - before.size
        known = set(before.children)
        made = [path for path in listing.children if hash(path) not in known]
        if listing.entries > MAX_STATS:
            grown, made = added * listing.size // MAX_STATS, []
        made = [path for path in made if path not in self._directories]
        del made[max(0, MAX_STATS + MAX_DIRECTORIES - len(self._directories)) :]
        self._directories.update(dict.fromkeys(made, _NEW))
        if added or grown:
            growth["inodes"][directory], growth["bytes"][directory] = added, grown
            self._keep(directory)
        return made

    def _keep(self, directory: str) -> None:
        while directory in self._directories:
            self._directories.move_to_end(directory)
            directory = os.path.dirname(directory) if directory != "/" else ""

    def _measure_files(self) -> Counter[str]:
        growth: dict[int, tuple[OpenFile, int]] = {}  # Several descriptors may share one file.
        for file, (inode, before) in list(self._files.items()):
            stats = _stat(file)
            if stats is None or stats.st_ino != inode:
                del self._files[file]
            elif (size := stats.st_blocks * BLOCK_BYTES) != before:
                self._files[file] = inode, size
                self._files.move_to_end(file)
                growth.setdefault(inode, (file, size - before))
                if file.holder and not file.is_still_held():
                    del self._files[file]  # Whoever writes it next is another process.
        self.grown_files = dict(growth.values())
        totals: Counter[str] = Counter()
        for file, grown in growth.values():
            totals[file.directory] += grown
        return totals

    def _trim(self) -> None:
        children = sum(len(seen.children) for seen in self._directories.values())
        while len(self._directories) > MAX_DIRECTORIES or children > MAX_CHILDREN:
            children -= len(self._directories.popitem(last=False)[1].children)
        while len(self._files) > MAX_FILES:
            self._files.popitem(last=False)


def _no_growth() -> Growth:
    return {"bytes": Counter(), "inodes": Counter()}


def _stat(file: OpenFile) -> os.stat_result | None:
    try:
        if file.path.startswith(f"{file.directory.rstrip('/')}/"):
            return os.lstat(file.path)
        # A descriptor's number is reused, perhaps for a file on a mount that hangs.
        return os.stat(file.path) if os.readlink(file.path).endswith(" (deleted)") else None
    except OSError:
        return None
