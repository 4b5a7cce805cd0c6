"""Facts about volumes: where each is mounted, and what is being written to it."""

from collections.abc import Mapping
from dataclasses import dataclass

from headroom.core.pools import PoolId


@dataclass(frozen=True, slots=True)
class DirectoryWrites:
    """A fact: the directory in which a falling volume's space, or inodes, are going. One per pool at most."""

    pool: PoolId
    directory: str  # As the volume's own users see it. Users' text: show it through `printable`.
    grown: int  # Seen lately, in the pool's unit. A lower bound: the search starts after the writing does.


@dataclass(frozen=True, slots=True)
class MountTable:
    """A fact: the pool behind each mount point of one namespace, or None where that is not watched."""

    pids: frozenset[int]  # The workers in that namespace; empty for headroom's own.
    pools: Mapping[str, PoolId | None]
