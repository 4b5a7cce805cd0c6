"""The history of one process's memory on the host or on one device, beside the requests that it served."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from headroom.core.units import MINUTE

TIER_SECONDS = (4, MINUTE, 12 * MINUTE, 144 * MINUTE)  # The least time between two points of each tier.
POINTS_PER_TIER = 48


class Point(NamedTuple):
    time: float
    held: int  # Taken from the pool: anonymous memory, or what PyTorch has reserved.
    free: int | None  # The part that the allocator holds unused. None if it does not say.
    in_flight: int = 0
    requests: Sequence[int] = ()  # So far, to each of the series' endpoints that had been seen by then.
    body_bytes: int = 0  # This and the next are totals for every server.
    bodies: int = 0
    split: int = 0  # On a device, the part of `free` that is in fragments.
    peak: int = 0  # On a device, the most that was lately in tensors.
    in_malloc: int = 0  # On the host, what glibc has handed out.
    address_space: int = 0

    @property
    def live(self) -> int:
        return self.held - (self.free or 0)

    def requests_to(self, endpoint: int) -> int:
        return self.requests[endpoint] if endpoint < len(self.requests) else 0


class MemorySeries:
    """Keeps minutes in detail and days in outline, in a fixed number of points."""

    def __init__(self) -> None:
        self._tiers = [deque[Point](maxlen=POINTS_PER_TIER) for _ in TIER_SECONDS]
        self.lowest = 0  # The least held at any point kept.

    @property
    def latest(self) -> Point:
        return self._tiers[0][-1]

    def is_due(self, now: float) -> bool:
        return not self._tiers[0] or now - self.latest.time >= TIER_SECONDS[0]

    def add(self, point: Point) -> None:
        if point.free is not None and self._tiers[0] and self.latest.free is None:
            # The heap is in few reports, and one point without it would leave a whole episode unknown.
            self._tiers = [
                deque((each for each in tier if each.free is not None), POINTS_PER_TIER)
                for tier in self._tiers
            ]
        self.lowest = min(self.lowest, point.held)
        for tier, seconds in zip(self._tiers, TIER_SECONDS, strict=True):
            if tier and point.time - tier[-1].time < seconds:
                return
            tier.append(point)
            if tier is self._tiers[1]:
                self.lowest = min(each.held for kept in self._tiers for each in kept)

    def points(self) -> list[Point]:
        """Oldest first, at the best resolution held."""
        points: list[Point] = []
        for tier in self._tiers:
            points[:0] = [point for point in tier if not points or point.time < points[0].time]
        return points
