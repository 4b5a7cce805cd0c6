"""The search of one volume. It is a source of its own, since that volume may hang."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from headroom.core.facts.volumes import DirectoryWrites
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.sources.base import Reading, Source
from headroom.sources.writes.blame import Blame
from headroom.sources.writes.fall import Fall
from headroom.sources.writes.growth import Suspects
from headroom.sources.writes.hints import Hints
from headroom.sources.writes.open_files import find_open_files
from headroom.sources.writes.tree import Tree, path_of
from headroom.sources.writes.writer import WriterWatch

SLICE_SECONDS = 0.08  # For looking, and again for measuring, in one read.
CPU_SHARE = 0.2  # Of one core, while a search is on.
SECOND_LOOK_SECONDS = 0.1  # A new suspect is measured twice in one read: a fast fill leaves few reads.
RECENT_SECONDS = 120.0
PASS_SECONDS = 3.0  # The least time between the starts of two passes over processes, or over the tree.
MAX_LIKELY = 8
FRESH_SLACK_SECONDS = 1.0  # A pool's reading is a little older than its snapshot.


class VolumeSearch(Source):
    period = 0.25
    deadline = 30.0  # A disk that is being filled is slow to list.

    def __init__(self, volume: str, proc: Path) -> None:
        self.name = f"writes:{volume}"
        self.wanted_until = 0.0  # These three are set by the parent source, from its own thread.
        self.falling: Mapping[PoolId, float] = {}  # Units a second.
        self.falls: Mapping[PoolId, Fall] = {}
        self._volume = volume
        self._proc = proc
        self._suspects = Suspects()
        self._blames: dict[PoolId, Blame] = {}
        self._writer = WriterWatch()
        self._passes: dict[str, tuple[float, Iterator[bool] | None]] = {}  # None once finished.
        self._likely: dict[str, float] = {}  # Directories, by their times of change.
        self._hints: Hints | None = None
        self._measured_at = self._rested_at = 0.0
        self._reading = Reading()

    def read(self, latest: Snapshot) -> Reading:
        if latest.time > self.wanted_until:
            self.close()
            self._passes.clear()
        elif time.monotonic() >= self._rested_at and self.falling.keys() <= latest.pools.keys():
            began, spent = time.monotonic(), time.thread_time()
            self._search(latest)
            self._rested_at = began + (time.thread_time() - spent) / CPU_SHARE
        return self._reading

    def close(self) -> None:
        hints, self._hints = self._hints, None
        if hints:
            hints.close()

    def _search(self, latest: Snapshot) -> None:
        began = min(
            (fall.began for pool, fall in self.falls.items() if pool in self.falling), default=math.inf
        )
        fresh_since = time.time() - (latest.time - began) - FRESH_SLACK_SECONDS
        tree = Tree(self._volume, latest, self._proc, fresh_since)
        self._measure(tree, latest)
        if not self._is_explained() and self._look(tree):
            time.sleep(SECOND_LOOK_SECONDS)
            self._measure(tree, latest)
        if self._is_explained():
            self.close()
            self._passes.pop("tree", None)
            if self._writer.is_sought:
                self._go_on(tree, files=self._pass_over_files)
        writer = self._writer.writer(latest.workers)
        facts = [
            DirectoryWrites(
                pool, tree.shown(blame.directory), blame.grown, writer if pool.unit == "bytes" else None
            )
            for pool, blame in self._blames.items()
            if blame.directory
        ]
        self._reading = Reading(facts=facts)

    def _is_explained(self) -> bool:
        return all(blame.explained for blame in self._blames.values())

    def _measure(self, tree: Tree, latest: Snapshot) -> None:
        growth = self._suspects.measure(tree, SLICE_SECONDS)
        before, self._measured_at = self._measured_at, time.monotonic()
        head_starts = self._suspects.take_head_starts()
        for pool, rate in self.falling.items():
            if pool not in latest.pools:
                continue
            available = _available_now(latest.pools[pool])
            if (blame := self._blames.get(pool)) is None:
                self._blames[pool] = Blame(available)
                continue
            if fall := self.falls.get(pool):
                blame.count_from(fall.top, available, head_starts[pool.unit])
            blame.update(available, growth[pool.unit], rate * (self._measured_at - before))
            if pool.unit == "bytes":
                self._writer.update(
                    self._measured_at, blame.directory, growth["bytes"], self._suspects.grown_files
                )

    def _look(self, tree: Tree) -> bool:
        """Go on with each way of finding suspects. Return whether there is a new one."""
        found = "tree" in self._passes and self._follow_hints(tree)
        if "tree" not in self._passes:
            self._passes.clear()  # The fall has a new cause, which the last pass may have missed.
        return self._go_on(tree, files=self._pass_over_files, tree=self._pass_over_tree) or found

    def _go_on(self, volume: Tree, /, **ways: Callable[[Tree], Iterator[bool]]) -> bool:
        """Take a slice of each pass, beginning those that are due. Return if one found a suspect."""
        found, deadline = False, time.monotonic() + SLICE_SECONDS
        for name, begin in ways.items():
            began, steps = self._passes.get(name, (-math.inf, None))
            if steps is None and time.monotonic() >= began + PASS_SECONDS:
                began, steps = self._passes[name] = time.monotonic(), begin(volume)
            for is_new in steps or ():
                found |= is_new
                if time.monotonic() > deadline:
                    deadline = time.monotonic() + SLICE_SECONDS / 2
                    break
            else:
                self._passes[name] = began, None
        return found

    def _pass_over_files(self, tree: Tree) -> Iterator[bool]:
        for files in find_open_files(tree, self._proc):
            changed = [file for file in files if self._suspects.add_file(file, time.time() - RECENT_SECONDS)]
            for file in changed:
                if not tree.has_links(file.directory):
                    self._suspects.add_directory(tree, file.directory)
            yield bool(changed)

    def _pass_over_tree(self, tree: Tree) -> Iterator[bool]:
        for directory, listing in tree.walk():
            is_recent = listing.changed > time.time() - RECENT_SECONDS
            if not is_recent:
                self._likely[directory] = listing.changed
                if len(self._likely) > MAX_LIKELY:
                    del self._likely[min(self._likely, key=self._likely.__getitem__)]
            yield is_recent and self._suspects.add_directory(tree, directory)

    def _follow_hints(self, tree: Tree) -> bool:
        """Watch the quiet directories that changed last: a writer that pauses comes back to one."""
        if self._hints is None:
            self._hints = Hints(sorted(self._likely, key=self._likely.__getitem__, reverse=True))
        if not (changed := self._hints.changed):
            return False
        self.close()
        for directory in list(changed):
            self._likely.pop(directory, None)
            self._suspects.add_directory(tree, directory)
        return True


def _available_now(pool: Pool) -> int:
    """The snapshot is too old to set against growth that is measured now."""
    if pool.is_budget:
        return pool.available
    stats = os.statvfs(path_of(pool))
    return stats.f_bavail * stats.f_frsize if pool.id.unit == "bytes" else stats.f_favail
