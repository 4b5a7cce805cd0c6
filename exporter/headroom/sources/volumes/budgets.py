"""Directories with a stated size limit that `statvfs` cannot see, such as an emptyDir's."""

import math
import os
import time
from collections.abc import Callable
from pathlib import Path

from headroom.config.volumes import Budget
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.sources.base import Reading, Source
from headroom.sources.volumes.mounts import BUDGET_PREFIX, EMPTY_DIR, parse_mountinfo, read_mountinfo
from headroom.sources.volumes.tree_usage import UsageCount

CPU_SHARE = 0.02
HURRIED_CPU_SHARE = 0.2  # While the filesystem's use is changing, and the budget's with it.
SLOW_PERIOD_SECONDS = 2.0  # Between counts further apart than this, the filesystem is watched.
PATIENCE_SECONDS = 0.2  # A count that takes longer shows as unknown meanwhile, if the last is in doubt.
CHANGE_SHARE = 0.1  # Of the room left: a change in the filesystem's use that casts doubt on the last count.
MIN_CHANGE_SHARE = 0.01  # Of the budget's size.


class BudgetSource(Source):
    """Counts a directory tree. With `patience_seconds`, a slow count is unknown until it is done."""

    deadline = 120.0

    def __init__(
        self, budget: Budget, patience_seconds: float = math.inf, pod_proc: Path | None = None
    ) -> None:
        """`pod_proc` is /proc, if headroom is in a pod."""
        self._path = os.path.abspath(budget.path)
        self._is_size_limit = pod_proc is not None and _is_empty_dir(self._path, pod_proc)
        self._size = int(budget.size)
        self.name = BUDGET_PREFIX + printable(self._path)
        self._id = PoolId("volume", self.name)
        self._patience_seconds = patience_seconds
        self._trigger = _RecountTrigger(f"{self.name}:filesystem", self._check_filesystem)
        self._count: UsageCount | None = None  # In progress.
        self._used: int | None = None
        self._filesystem_used = 0  # When the latest count began.
        self._filesystem_change = 0  # Since then, once that is enough to call for a recount.
        self._was_hurried = False
        self._hurried_share = HURRIED_CPU_SHARE
        self._cpu_seconds = 0.0

    def read(self, latest: Snapshot) -> Reading:
        started, patience = time.thread_time(), math.inf
        try:
            if self._count is None:
                self._cpu_seconds = 0.0
                # During a long fill every count is out of date, and showing none would hide the fill.
                if self._used is None or (self._filesystem_change and not self._was_hurried):
                    patience = self._patience_seconds
                self._count = UsageCount(self._path)
                self._filesystem_used = _filesystem_used(self._path)
            used = self._count.advance(patience)
        except Exception:
            self._count = self._used = None
            raise
        finally:
            self._cpu_seconds += time.thread_time() - started
            self.period = 0 if self._count else self._cpu_seconds / CPU_SHARE
        if used is None:
            return Reading(unknown_pools=[self._id], notes=["its files are being counted"])
        self._finish_count(used)
        pool = Pool(
            self._id,
            self._size,
            used,
            max(0, self._size - used),
            info={"path": self._path} | ({"eviction": "sizeLimit"} if self._is_size_limit else {}),
            budget_directory=printable(self._path),
            eviction="sizeLimit" if self._is_size_limit else None,
        )
        if self.period <= SLOW_PERIOD_SECONDS:
            return Reading(pools=[pool])
        note = "it holds so many files that they are counted less often than other pools are read"
        return Reading(pools=[pool], notes=[note], children=[self._trigger])

    def _finish_count(self, used: int) -> None:
        change = self._filesystem_change
        if change and abs(used - (self._used or 0)) < change / 4:
            # Someone else is writing to the same filesystem, and may never stop.
            self._hurried_share = max(CPU_SHARE, self._hurried_share / 2)
        else:
            self._hurried_share = HURRIED_CPU_SHARE
        self._used, self._was_hurried, self._filesystem_change = used, bool(change), 0
        self.period = self._cpu_seconds / CPU_SHARE
        self._count = None

    def _check_filesystem(self) -> None:
        """Bring the next count forward if the filesystem's use has changed by enough to matter."""
        try:
            change = abs(_filesystem_used(self._path) - self._filesystem_used)
        except OSError:
            self.period = 0  # The count reports it.
            return
        if self._count or self._used is None:
            return
        if change >= max((self._size - self._used) * CHANGE_SHARE, self._size * MIN_CHANGE_SHARE):
            self._filesystem_change = change
            self.period = self._cpu_seconds / self._hurried_share if self._was_hurried else 0


class _RecountTrigger(Source):
    """A source of its own, so that it runs at every sample while the budget's own source rests."""

    def __init__(self, name: str, check: Callable[[], None]) -> None:
        self.name = name
        self._check = check

    def read(self, latest: Snapshot) -> Reading:
        self._check()
        return Reading()


def _filesystem_used(path: str) -> int:
    volume = os.statvfs(path)
    return (volume.f_blocks - volume.f_bfree) * volume.f_frsize


def disk_usage(top: str) -> int:
    """Allocated bytes, as the kubelet counts them: a hard-linked file once, and no other filesystem."""
    return UsageCount(top).finish()


def _is_empty_dir(path: str, proc: Path) -> bool:
    """The kubelet evicts for no other directory, so a budget on a claim is only the user's own."""
    mounts = parse_mountinfo(read_mountinfo(proc / "self/mountinfo"))
    return any(mount.point == path and EMPTY_DIR.search(mount.root) for mount in mounts)
