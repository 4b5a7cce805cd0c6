"""Memory limits that a server enforces itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from headroom.servers.settings import Settings

# Given the capacity of the server's memory pool: how much of it must stay available.
KeptFree = Callable[[int], int]


@dataclass(frozen=True, slots=True, kw_only=True)
class KillThreshold:
    """The server kills its own workers before the kernel would, once too little memory is available."""

    role: str  # The name of the role that does so.
    read: Callable[[Settings], KeptFree | None]  # Returns None if it is turned off.
    explanation: str  # A sentence for alerts.
    remedy: str


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryStore:
    """Memory of a fixed size that the server manages, and reports on its `MetricsPage`."""

    pool: str  # The name of its pool.
    metrics: tuple[str, ...]
    # Given the values of every series of each name: what is used and what is available, or None.
    read: Callable[[Mapping[str, Sequence[float]]], tuple[int, int] | None]
    while_role: str  # It is watched only while a process has this role.
    remedies: tuple[str, ...]
