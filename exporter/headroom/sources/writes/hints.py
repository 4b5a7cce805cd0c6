"""File events on a few directories, for a writer that neither a walk nor its open files gave away."""

from collections.abc import Iterable
from itertools import islice

from headroom.sources.file_events import FolderWatches

MAX_WATCHES = 4


class Hints:
    """Lists in `changed` each of the first few directories, once, when something is written in it."""

    def __init__(self, directories: Iterable[str]) -> None:
        self.changed: list[str] = []
        self._watches = FolderWatches(("create", "moved_to", "modify"), self.changed.append)
        for directory in islice(directories, MAX_WATCHES):
            self._watches.add(directory)

    def close(self) -> None:
        self._watches.clear()
