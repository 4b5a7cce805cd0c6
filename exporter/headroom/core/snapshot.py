"""One sample: everything that the sources know at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from headroom.core.facts import Fact
from headroom.core.facts.volumes import DirectoryWrites
from headroom.core.pools import Pool, PoolId
from headroom.core.workers import Worker

FactType = TypeVar("FactType", bound=Fact)


@dataclass(frozen=True, slots=True)
class SourceHealth:
    error: str | None  # None while the source is up.
    seconds: float  # How long its last read took, or has taken so far.
    notes: tuple[str, ...] = ()  # What it works without, such as a denied permission.


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Everything known at one moment. What a source that is down used to report is left out."""

    time: float  # Epoch seconds at start-up plus the time elapsed since, so it never steps.
    pools: Mapping[PoolId, Pool] = field(default_factory=dict)
    read_at: Mapping[PoolId, float] = field(default_factory=dict)  # A slow source's reading repeats.
    unknown_pools: frozenset[PoolId] = frozenset()  # Last reported by a source that is now down.
    workers: tuple[Worker, ...] = ()
    shares: Mapping[PoolId, Mapping[str, int]] = field(default_factory=dict)  # Bytes by worker name.
    sources: Mapping[str, SourceHealth] = field(default_factory=dict)
    facts: tuple[Fact, ...] = ()
    device_pids: frozenset[int] = frozenset()  # The processes on accelerators, workers or not.

    def facts_of(self, kind: type[FactType]) -> list[FactType]:
        return [fact for fact in self.facts if isinstance(fact, kind)]

    def writes_to(self, pool: PoolId) -> DirectoryWrites | None:
        return next((writes for writes in self.facts_of(DirectoryWrites) if writes.pool == pool), None)

    def is_down(self, source: str) -> bool:
        health = self.sources.get(source)
        return health is not None and health.error is not None
