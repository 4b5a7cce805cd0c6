"""The report of one failure. These fields are stored, and shown by the API."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from headroom.core.evidence import Certainty
from headroom.core.pools import Cause, Kind, PoolId, Unit

Basis = Literal["kernel", "volume", "log", "count", "kubelet"]

CAUSE_NAMES: dict[Cause, str] = {
    "gpu_oom": "GPU memory ran out",
    "neuron_oom": "Neuron memory ran out",
    "host_oom": "Host memory ran out",
    "kv_cache": "The KV cache was too small",
    "enospc": "A volume ran out of space",
    "shm": "Shared memory ran out",
    "payload_too_large": "A message was over a size limit",
    "evicted": "The pod was evicted",
    "descriptors": "File descriptors ran out",
    "tasks": "A thread or process could not be started",
}
LOG_EVIDENCE_PREFIX = "In "


def logged_evidence(log: str, quote: str) -> str:
    """The line of a report that cites a log. `quote` is an `Evidence.quote`, never the log's own line."""
    return f"{LOG_EVIDENCE_PREFIX}{log}: {quote or 'an error'}"


@dataclass(frozen=True, slots=True)
class Sample:
    """One reading of a pool."""

    time: float
    used: int
    available: int


@dataclass(frozen=True, slots=True)
class Usage:
    """One pool over the last minute."""

    kind: Kind
    pool: str
    unit: Unit
    limit: int
    samples: tuple[Sample, ...]  # Every one taken, oldest first. Never empty.
    workers: Mapping[str, int] = field(default_factory=dict)  # Each one's recent peak, largest first.
    shared: int = 0  # How much of a memory pool was tmpfs and shared memory.
    dirty: int = 0  # The most page cache that was lately waiting to be written out.
    left_behind: int = 0  # What earlier containers had left in its pod's memory, if that cost it room.

    @property
    def id(self) -> PoolId:
        return PoolId(self.kind, self.pool, self.unit)

    def since(self, time: float) -> tuple[Sample, ...]:
        """The samples from `time` on, led by the one before, however long the interval is."""
        later = sum(sample.time >= time for sample in self.samples)
        return self.samples[-later - 1 :]


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    """One failure: its cause, the evidence, the remedies, and the pool's usage before it."""

    time: float
    last_time: float  # Of its latest repeat.
    count: int = 1
    cause: Cause
    certainty: Certainty  # One that is only possible is reported, but neither counted nor alerted.
    basis: Basis
    summary: str
    worker: str | None = None
    evidence: tuple[str, ...]
    remedies: tuple[str, ...]
    usage: Usage | None = None  # None if no pool that headroom sees fits the evidence.
    previous_run: bool = False
    pod: str | None = None  # On a node, the `NAMESPACE/POD` that was evicted.

    @property
    def pool(self) -> PoolId | None:
        return self.usage.id if self.usage else None

    def on_wall_clock(self, offset: float) -> "Failure":
        """A copy with `offset` added to every time, which makes them wall-clock times."""
        usage = self.usage and replace(
            self.usage, samples=tuple(replace(s, time=s.time + offset) for s in self.usage.samples)
        )
        return replace(self, time=self.time + offset, last_time=self.last_time + offset, usage=usage)
