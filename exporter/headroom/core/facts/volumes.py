"""Facts about volumes: where each is mounted, and what is being written to it."""

from collections.abc import Mapping
from dataclasses import dataclass

from headroom.core.pools import PoolId
from headroom.core.text import printable


@dataclass(frozen=True, slots=True)
class WritingProcess:
    """A process seen with a growing file open. Its command line may hold secrets, and is never read."""

    pid: int
    program: str  # The kernel's name for it, of 15 bytes at most.
    worker: str | None = None

    def __str__(self) -> str:
        worker = f", worker {self.worker}" if self.worker else ""
        return printable(f"{self.program} (PID {self.pid}{worker})")


@dataclass(frozen=True, slots=True)
class DirectoryWrites:
    """A fact: the directory in which a falling volume's space, or inodes, are going. One per pool at most."""

    pool: PoolId
    directory: str  # As the volume's own users see it. Users' text: show it through `printable`.
    grown: int  # Since the pool began to fall, in its unit. Of a tree, only the parts that were found.
    writer: WritingProcess | None = None


@dataclass(frozen=True, slots=True)
class MountTable:
    """A fact: the pool behind each mount point of one namespace, or None where that is not watched."""

    pids: frozenset[int]  # The workers in that namespace; empty for headroom's own.
    pools: Mapping[str, PoolId | None]
