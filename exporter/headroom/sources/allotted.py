"""Which of a node's accelerators the workers were given.

A sidecar is shown every one, but a container runtime makes device files only for a container's own.
"""

import os
import re
from pathlib import Path

from headroom.core.snapshot import Snapshot
from headroom.sources.base import SourceError


class Allotted:
    """Finds the workers' accelerators from the device files in their containers."""

    def __init__(self, proc: Path, prefix: str, folder: str = "dev") -> None:
        self._folder = folder
        self._proc = proc
        self._device_file = re.compile(rf"{prefix}([0-9]+)")
        self._known: tuple[list[int], frozenset[int]] = ([], frozenset())

    def numbers(self, latest: Snapshot) -> frozenset[int]:
        """The N of each /dev/PREFIXN. They outlast the workers, since a pod keeps its devices."""
        pids, numbers = self._known
        if pids == (current := [worker.pid for worker in latest.workers]):
            return numbers
        for worker in latest.workers:
            try:
                names = os.listdir(f"{self._proc}/{worker.pid}/root/{self._folder}")
            except PermissionError:
                # An exiting process is hidden too, which matters only while nothing is known.
                if not numbers and not worker.unrecognised:
                    raise SourceError(
                        f"the devices of {worker.name} are hidden; run as the same user, or set devices: all"
                    ) from None
            except (FileNotFoundError, ProcessLookupError):
                continue
            else:
                numbers |= {int(match[1]) for match in map(self._device_file.fullmatch, names) if match}
        self._known = current, numbers
        return numbers
