"""Which process writes to the directory that is blamed."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from headroom.core.facts.volumes import WritingProcess
from headroom.core.workers import Worker
from headroom.sources.volumes.mounts import ancestors
from headroom.sources.writes.blame import MAJORITY
from headroom.sources.writes.open_files import OpenFile

UNSEEN_SECONDS = 10.0  # Enough to find a writer's next file. Growth that goes on longer is somebody else's.


class WriterWatch:
    """Names the process whose open files account for most of a directory's growth."""

    def __init__(self) -> None:
        self.is_sought = False  # The directory has just grown, and no open file accounts for it.
        self._process: WritingProcess | None = None
        self._directory: str | None = None
        self._seen_at = 0.0

    def update(
        self, now: float, directory: str | None, growth: Mapping[str, int], files: Mapping[OpenFile, int]
    ) -> None:
        """Take one round's growth, in bytes, of directories and of open files."""
        if directory != self._directory:
            self._directory, self._process = directory, None
        if directory is None:
            return
        grown = sum(size for path, size in growth.items() if directory in ancestors(path))
        if grown <= 0:
            return
        written: Counter[WritingProcess] = Counter()
        for file, size in files.items():
            if file.holder and directory in ancestors(file.directory):
                written[file.holder] += size
        most = next((process for process, size in written.items() if size >= MAJORITY * grown), None)
        self.is_sought = most is None
        if most:
            self._process, self._seen_at = most, now
        elif now - self._seen_at > UNSEEN_SECONDS:
            self._process = None

    def writer(self, workers: Iterable[Worker]) -> WritingProcess | None:
        """The process, with the name of the worker that it is, or was when last alive."""
        for worker in workers:
            if self._process and self._process.pid in worker.pids:
                self._process = replace(self._process, worker=worker.name)
        return self._process
