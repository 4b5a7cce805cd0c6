"""Keeps each model read in the background, so that a slow one holds up no other's report."""

import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import msgspec

from headroom.core.launch import Variant
from headroom.core.snapshot import Snapshot
from headroom.core.units import MINUTE
from headroom.core.weights import Format, Model
from headroom.sources.models.folder import BUSY_CPU_SHARE, WatchedFolder
from headroom.sources.runners import ReadThreadPool
from headroom.weights.reader import ModelReader

ARRIVING_CPU_SHARE = 0.2  # While a model downloads, how much is left must stay fresh.
MAX_REST_SECONDS = 1.0 * MINUTE
OVERDUE_SECONDS = 30.0  # A model on a network filesystem has many headers.


class ModelKey(NamedTuple):
    path: Path
    prefer: Format | None
    revision: str
    variant: Variant | None = None


class FolderState(msgspec.Struct, frozen=True):
    model: Model | None
    problem: str | None
    # From just before the files were looked at. Against a later one, bytes that arrived since count twice.
    snapshot: Snapshot


class _BackgroundFolder(WatchedFolder):
    """A watched folder whose headers are read by a `ModelReader`, and whose refresh is a job for a thread."""

    def __init__(self, key: ModelKey, reader: ModelReader) -> None:
        super().__init__(key.path, key.prefer, key.revision)
        self._key, self._reader = key, reader
        self._rest_until = 0.0
        self._was_read = False
        self.state: FolderState | None = None
        self.busy_since: float | None = None
        self.snapshot = Snapshot(0.0)
        self.dropped = False

    def run_refresh(self) -> None:
        try:
            self._was_read = False
            if time.monotonic() >= self._rest_until:
                self.refresh()
            snapshot = self.state.snapshot if self.state and not self._was_read else self.snapshot
            self.state = FolderState(self.model, self.problem, snapshot)
        except Exception as error:  # On this thread, the sampler cannot catch it.
            self.state = FolderState(None, f"{self._key.path}: {error!r}", self.snapshot)
        finally:
            self.busy_since = None
            if self.dropped:
                self.close()

    def _read(self) -> None:
        result = self._reader.read(*self._key)
        self.model, self.problem, self._was_read = result.model, result.problem, True
        model = result.model
        is_arriving = model and not model.archived and (model.missing_bytes or model.unknown)
        rest = result.cpu_seconds / (ARRIVING_CPU_SHARE if is_arriving else BUSY_CPU_SHARE)
        self._rest_until = time.monotonic() + min(rest, MAX_REST_SECONDS)


class ModelReads:
    def __init__(self) -> None:
        self._reader = ModelReader()
        self._runners = ReadThreadPool()
        self._folders: dict[ModelKey, _BackgroundFolder] = {}
        self._closed = False

    def refresh(self, keys: Collection[ModelKey], latest: Snapshot, patience_seconds: float) -> None:
        """Follow these models and no others. Those not read within the patience go on being read."""
        if self._closed:
            return
        for key in self._folders.keys() - keys:
            self._drop(key)
        jobs = []
        for key in keys:
            if key not in self._folders:
                self._folders[key] = _BackgroundFolder(key, self._reader)
            if (folder := self._folders[key]).busy_since is None:
                folder.busy_since, folder.snapshot = time.monotonic(), latest
                jobs.append(folder.run_refresh)
        if self._reader.has_child:
            jobs.append(self._reader.stop_if_idle)
        self._runners.run(jobs, patience_seconds)

    def state(self, key: ModelKey) -> FolderState | None:
        """What was last read. None during the first read, unless that is overdue."""
        if (folder := self._folders.get(key)) is None:
            return None
        since = folder.busy_since
        if since is not None and time.monotonic() - since > OVERDUE_SECONDS:
            problem = f"{key.path}: still being read after {OVERDUE_SECONDS:g} s"
            return FolderState(None, problem, folder.snapshot)
        return folder.state

    def close(self) -> None:
        self._closed = True
        self._reader.close()
        self._runners.close()
        for key in list(self._folders):
            self._drop(key)

    def _drop(self, key: ModelKey) -> None:
        if folder := self._folders.pop(key, None):
            folder.dropped = True
            if folder.busy_since is None:
                folder.close()
