"""Facts about how high a worker's memory went while it served requests of known sizes."""

from typing import NamedTuple

import msgspec

from headroom.core.units import MIB

LEAST_RISE_BYTES = MIB  # A smaller rise is the interpreter's own noise.


class PeakSample(NamedTuple):
    """One request that succeeded, and was the largest in flight in its process."""

    size: int
    rest: int  # The level with no request in flight.
    peak: int
    others: tuple[int, ...] = ()  # The sizes of the requests served beside it.
    wasted: int = 0  # Of live memory: how much higher anonymous memory went, for the holes in the heap.

    @property
    def has_risen(self) -> bool:
        """If not, it fitted in what the allocator already held, and `peak` only bounds what it needed."""
        return self.peak - self.rest >= LEAST_RISE_BYTES


class RequestPeaks(msgspec.Struct, frozen=True):
    """A fact: samples of one endpoint's use of one resource, from every process that serves it."""

    endpoint: str
    resource: str  # A key of `WorkerMemory.rest`.
    samples: tuple[PeakSample, ...]  # Smallest first.
