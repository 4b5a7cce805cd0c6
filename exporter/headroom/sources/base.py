"""What a source is, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from headroom.core.facts import Fact
from headroom.core.pools import Pool, PoolId
from headroom.core.reserve import ServerReserve
from headroom.core.snapshot import Snapshot
from headroom.core.workers import Holding, Worker


class SourceError(Exception):
    """A read failed. The message, shown to the user as it is, says why and what would fix it."""


@dataclass(frozen=True, slots=True)
class Reading:
    """What one read of a source found. Several snapshots may reuse it, so it holds totals, never deltas."""

    pools: Sequence[Pool] = ()
    unknown_pools: Sequence[PoolId] = ()  # Known to exist, but not readable now.
    workers: Sequence[Worker] = ()
    holdings: Sequence[Holding] = ()
    facts: Sequence[Fact] = ()  # Immutable; analysis finds them by type, with `Snapshot.facts_of`.
    notes: Sequence[str] = ()
    # Sources found by this one, such as one per GPU or mount, so that each can fail alone. They are
    # matched by name: the first object given under a name is read until the name is no longer listed.
    children: Sequence["Source"] = ()
    unsized_pids: Sequence[int] = ()  # Processes on an accelerator, of which the driver gives no holding.
    reserves: Sequence[ServerReserve] = ()  # On other sources' pools.


class Source:
    """Something that the sampler reads, on a thread of its own if it blocks, one call at a time.

    `read` may hang or raise: the source is then reported as down, and tried again. Absent hardware is an
    empty reading, not an error. A constructor does no I/O.
    """

    name: str  # The `source` label.
    period: float = 0.0  # The least time between reads; zero means every sample.
    deadline: float = 5.0  # A read that takes longer marks the source as down.
    follows_workers: bool = False  # Read again at once when a worker appears or goes.

    def read(self, latest: Snapshot) -> Reading:
        """Measure. `latest` is the previous snapshot, for sources that follow workers or pools."""
        raise NotImplementedError

    def inherit(self, previous: "Source") -> None:
        """Take over what the source of the same name knew, before a reload replaces it."""

    def close(self) -> None:
        """Release threads and child processes, promptly. A read may still be hanging."""


class Recipe(Protocol):
    """A `partial` that builds a source. Two that are alike would build the same one."""

    @property
    def func(self) -> object: ...
    @property
    def args(self) -> tuple[object, ...]: ...
    def __call__(self) -> Source: ...
