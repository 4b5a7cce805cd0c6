"""Summarises usage as the peaks of a few equal periods, which shows how well a peak repeats."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import msgspec

from headroom.core.units import DAY

PERIODS = 12
SIZED_SECONDS = 14 * DAY  # Two of every weekly job.
LEAST_GROWTH_RATIO = 0.02  # Of the peak, over the later half.
RISING_SHARE = 0.75  # Of the periods in that half. One step up is a load, not growth.


class Peaks(msgspec.Struct, frozen=True):
    """The most used in each period that has a sample, oldest first."""

    amounts: tuple[int, ...]
    seconds: float  # What those periods cover.

    @classmethod
    def of(cls, samples: Iterable[tuple[float, int]], start: float, end: float) -> "Peaks":
        """From at least one (time, used) between `start` and `end`, in any order."""
        peaks: dict[int, int] = {}
        periods_a_second = PERIODS / (end - start) if end > start else 0.0
        for time, used in samples:
            period = min(int((time - start) * periods_a_second), PERIODS - 1)
            if used > peaks.get(period, -1):
                peaks[period] = used
        return cls(tuple(peaks[period] for period in sorted(peaks)), (end - start) * len(peaks) / PERIODS)

    @property
    def highest(self) -> int:
        return max(self.amounts)

    @property
    def scatter(self) -> float:
        """How far the highest peak stands above a typical one, as a share of itself."""
        return 1 - _median(self.amounts) / self.highest if self.highest else 0.0

    @property
    def growth_rate(self) -> float:
        """Bytes a second over the later half, if that rose steadily to a new high; otherwise 0."""
        later = self.amounts[len(self.amounts) // 2 :]
        steps = [after - before for before, after in pairwise(later)]
        if len(steps) < 3 or later[-1] < self.highest or sum(steps) <= LEAST_GROWTH_RATIO * self.highest:
            return 0.0
        if sum(step > 0 for step in steps) < RISING_SHARE * len(steps):
            return 0.0
        return _median(steps) * len(self.amounts) / self.seconds


def _median(values: Sequence[int]) -> float:
    """Not that of `statistics`, whose imports would take a quarter of a megabyte of the daemon's."""
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
