"""The first release's watched model folder, which reads headers in the caller's own process."""

import resource
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

from headroom.core.errors import InputError
from headroom.core.units import MIB, format_size
from headroom.sources.models.folder import WatchedFolder
from headroom.weights.assembly import NoWeightsError
from headroom.weights.local import read_model

MAX_STREAMED_BYTES = 64 * MIB  # A tar.gz has no directory, and inflating a large one would load the host.


class ModelFolder(WatchedFolder):
    def _read(self) -> None:
        try:
            self.model = read_model(
                self._path,
                prefer=self._prefer,
                revision=self._revision,
                arriving=True,
                open_archive=self._open_archive,
            )
            self.problem = self.model.unknown
        except NoWeightsError:
            self.model = self.problem = None
        except InputError as error:
            self.model, self.problem = None, str(error)

    def _open_archive(self, path: Path) -> AbstractContextManager[IO[bytes]]:
        if path.name.endswith("gz") and (size := path.stat().st_size) > MAX_STREAMED_BYTES:
            raise InputError(
                f"{path}: {format_size(size)} is too much to inflate here; run `headroom check` on it"
            )
        return path.open("rb")

    def _cpu_seconds(self) -> float:
        """This thread's, and that of finished child processes, which may have read headers for it."""
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.thread_time() + children.ru_utime + children.ru_stime
