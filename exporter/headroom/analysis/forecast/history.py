"""A pool's past in constant space: recent samples as they were, older ones ever coarser."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    Column = array[float]
else:
    Column = array  # Not subscriptable before Python 3.12.

MAX_TIERS = 20  # The last holds 32 × 2^19 samples: 48 days at four a second.
KEPT_BUCKETS = 32  # In each tier, at the least.
SPARE_BUCKETS = 8  # Old buckets are dropped this many at a time.


def _column() -> Column:
    return array("d")


class Tier(msgspec.Struct):
    """Buckets of equally many samples, oldest first."""

    ends: Column = msgspec.field(default_factory=_column)  # The time of each one's last sample.
    lows: Column = msgspec.field(default_factory=_column)  # The least available.
    highs: Column = msgspec.field(default_factory=_column)  # The most available.
    peaks: Column = msgspec.field(default_factory=_column)  # The most used.

    def __post_init__(self) -> None:
        if (
            not len(self.ends)
            == len(self.lows)
            == len(self.highs)
            == len(self.peaks)
            <= KEPT_BUCKETS + SPARE_BUCKETS
        ):
            raise ValueError("a tier's columns have the wrong length")

    def origin(self) -> "Tier":
        """Every tier begins with the very first sample, so that growth since then is seen whole."""
        return Tier(self.ends[:1], self.lows[:1], self.highs[:1], self.peaks[:1])


class UsageHistory(msgspec.Struct):
    """Tier k has buckets of 2^k samples. Counting samples, not seconds, suits any interval and any gap."""

    tiers: list[Tier] = []

    def __post_init__(self) -> None:
        """Refuse a saved history that would make every later sample fail."""
        for tier in self.tiers:
            finite = all(map(math.isfinite, chain(tier.ends, tier.lows, tier.highs, tier.peaks)))
            if not (tier.ends and finite and all(a < b for a, b in pairwise(tier.ends))):
                raise ValueError("a tier is empty, out of order or not finite")

    def add(self, time: float, low: float, peak: float) -> int:
        """Record a sample, and return how many tiers gained a bucket: two on average."""
        tiers, high = self.tiers, low
        for level in range(MAX_TIERS):
            if level == len(tiers):
                tiers.append(tiers[-1].origin() if tiers else Tier())
            tier = tiers[level]
            ends, lows, highs, peaks = tier.ends, tier.lows, tier.highs, tier.peaks
            ends.append(time)
            lows.append(low)
            highs.append(high)
            peaks.append(peak)
            if len(ends) % 2 == 0 or len(ends) == 1:  # The first sample is paired with nothing.
                break
            low = lows[-2] if lows[-2] < low else low  # Several times as fast as min() and max().
            high = highs[-2] if highs[-2] > high else high
            peak = peaks[-2] if peaks[-2] > peak else peak
            if len(ends) > KEPT_BUCKETS + SPARE_BUCKETS:
                del ends[:SPARE_BUCKETS], lows[:SPARE_BUCKETS], highs[:SPARE_BUCKETS], peaks[:SPARE_BUCKETS]
        return level + 1

    def enlarge(self, added: float) -> None:
        """Restate the past as if the pool had always been this much larger."""
        for tier in self.tiers:
            tier.lows = array("d", [low + added for low in tier.lows])
            tier.highs = array("d", [high + added for high in tier.highs])

    def was_under(self, available: float, before: float) -> bool:
        """Did any bucket that ended by this time have less available?"""
        for tier in self.tiers:
            count = bisect_right(tier.ends, before)
            if count and min(tier.lows[:count]) < available:
                return True
        return False

    def newest_first(self, since: float, before: float) -> Iterator[tuple[float, float]]:
        """The least and the most available in each bucket between two times, at the best resolution held."""
        for tier in self.tiers:
            ends = tier.ends
            # A bucket starts where the one before it ends, so the oldest is left to a coarser tier.
            first = bisect_right(ends, since) + 1
            is_whole = ends[0] == self.tiers[-1].ends[0]
            last = bisect_right(ends, before)
            if is_whole and first == 1:
                first = 0
            if first < last:
                yield from zip(reversed(tier.lows[first:last]), reversed(tier.highs[first:last]), strict=True)
            if is_whole or ends[0] <= since:
                return
            before = min(before, ends[0])

    def used(self, since: float) -> list[tuple[float, int]]:
        """(time, used), oldest first. A coarse bucket gives its peak."""
        points: list[tuple[float, int]] = []
        before = float("inf")
        for tier in self.tiers:
            buckets = zip(tier.ends, tier.peaks, strict=True)
            points[:0] = [(end, int(peak)) for end, peak in buckets if since <= end < before]
            before = min([before, *tier.ends[:1]])
        return points
