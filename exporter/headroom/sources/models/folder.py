"""One model's files, read again when they change."""

import os
import time
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

from headroom.core.weights import Format, Model
from headroom.sources.file_events import FolderWatches

RESCAN_SECONDS = 10.0
BUSY_CPU_SHARE = 0.02  # The most that looking at a folder in vain may cost.
MAX_WATCHED_FOLDERS = 32
MAX_LISTED_ENTRIES = 2_000  # Of one folder, in search of those below it.


def _watch_tree(watches: FolderWatches, top: str) -> bool:
    """Watch the shallowest folders. Return whether those are all that there are."""
    waiting, room, is_whole = deque([top]), MAX_WATCHED_FOLDERS - 1, True
    while waiting:
        folder = waiting.popleft()
        is_whole &= watches.add(folder)
        with suppress(OSError), os.scandir(folder) as entries:
            below = [e.path for e in islice(entries, MAX_LISTED_ENTRIES) if e.is_dir(follow_symlinks=False)]
            is_whole &= len(below) <= room and next(entries, None) is None
            waiting += below[:room]
            room = max(0, room - len(below))
    return is_whole


class WatchedFolder(ABC):
    """The model at a path. `refresh` reads it again after a file event, and every so often without one."""

    def __init__(self, path: Path, prefer: Format | None, revision: str) -> None:
        self._path, self._prefer, self._revision = path, prefer, revision
        self.model: Model | None = None
        self.problem: str | None = None
        self._identity: tuple[int, ...] | None = None
        # Writes are left out: a download would use up each watch at once.
        self._watches = FolderWatches(
            ("create", "moved_to", "moved_from", "close_write", "delete"), self._hint
        )
        self._is_fully_watched = self._hinted = False
        self._read_not_before = self._read_by = 0.0

    def _hint(self, _folder: str) -> None:
        self._hinted = True

    def refresh(self) -> None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            self.close()
            self.model = self.problem = self._identity = None
            return
        except OSError as error:
            self.model, self.problem = None, f"{self._path}: {error.strerror}"
            return
        now, identity = time.monotonic(), (status.st_ino, status.st_ctime_ns)
        model = self.model
        is_complete = model and not model.missing_bytes and not model.unknown
        needs_polling = not is_complete and (model or not self._is_fully_watched)
        is_due = self._hinted or needs_polling or identity != self._identity or now >= self._read_by
        if not is_due or now < self._read_not_before:
            return
        self._identity, started = identity, self._cpu_seconds()
        self.close()
        self._hinted = False
        was_refused = self.problem is not None
        if not was_refused:  # Before the read, so that a change during it is heard of.
            self._is_fully_watched = _watch_tree(self._watches, str(self._path))
        self._read()
        if self.problem:
            self.close()
        elif was_refused:
            self._hinted = True  # The next look watches it again.
        rest = min(self._cpu_seconds() - started, time.monotonic() - now) / BUSY_CPU_SHARE
        # Headers are cached, so the look after a successful one costs less.
        self._read_not_before = now + (rest / 10 if self.model and not self.model.archived else rest)
        self._read_by = now + max(RESCAN_SECONDS, 20 * rest)

    @abstractmethod
    def _read(self) -> None:
        """Set `model` and `problem` from the files."""

    def _cpu_seconds(self) -> float:
        return time.thread_time()

    def close(self) -> None:
        self._watches.clear()
        self._is_fully_watched = False
