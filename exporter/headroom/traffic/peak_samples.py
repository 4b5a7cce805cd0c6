"""Keeps a few samples of each size for each endpoint, in bounded memory. Pure: the caller gives the time."""

import math

from headroom.core.facts.request_peaks import PeakSample, RequestPeaks
from headroom.core.units import HOUR, MINUTE

BINS_PER_DOUBLING = 4
MAX_BINS = 24  # The largest sizes are kept, since they say most about larger ones.
RECENT_PER_BIN = 2
MAX_SERIES = 64
MAX_AGE_SECONDS = 24 * HOUR
EXPIRY_PERIOD_SECONDS = MINUTE

_Timed = tuple[float, PeakSample]


class _SizeBin:
    """Requests of about one size: the latest that raised memory, the highest, and the last that did not."""

    __slots__ = ("highest", "level", "risen")

    def __init__(self) -> None:
        self.risen: list[_Timed] = []
        self.highest: list[_Timed] = []  # A sampled peak may be too low, and must not displace an exact one.
        self.level: list[_Timed] = []

    def add(self, sample: PeakSample, now: float) -> None:
        if not sample.has_risen:
            self.level = [(now, sample)]
            return
        self.risen.append((now, sample))
        if len(self.risen) > RECENT_PER_BIN:
            self.highest = [max([self.risen.pop(0), *self.highest], key=lambda timed: timed[1].peak)]

    def expire(self, oldest: float) -> None:
        for kept in (self.risen, self.highest, self.level):
            kept[:] = [timed for timed in kept if timed[0] >= oldest]

    def samples(self) -> list[PeakSample]:
        return [sample for _, sample in (*self.highest, *self.risen, *self.level)]


class PeakSamples:
    """Samples by endpoint and resource. They outlive a process, since its replacement costs the same."""

    def __init__(self) -> None:
        self._series: dict[tuple[str, str], dict[int, _SizeBin]] = {}
        self._facts: dict[tuple[str, str], RequestPeaks] = {}  # Of the series that have not changed since.
        self._expired_at = 0.0

    def add(self, endpoint: str, resource: str, sample: PeakSample, now: float) -> None:
        key = endpoint, resource
        if key not in self._series and (len(self._series) >= MAX_SERIES or not sample.has_risen):
            return
        bins = self._series.setdefault(key, {})
        bins.setdefault(int(math.log2(sample.size) * BINS_PER_DOUBLING), _SizeBin()).add(sample, now)
        if len(bins) > MAX_BINS:
            del bins[min(bins)]
        self._facts.pop(key, None)

    def facts(self, now: float) -> list[RequestPeaks]:
        if now - self._expired_at >= EXPIRY_PERIOD_SECONDS:
            self._expire(now)
        for key in self._series.keys() - self._facts.keys():
            samples = (sample for each in self._series[key].values() for sample in each.samples())
            self._facts[key] = RequestPeaks(*key, tuple(sorted(samples)))
        return list(self._facts.values())

    def _expire(self, now: float) -> None:
        self._expired_at, self._facts = now, {}
        for key, bins in list(self._series.items()):
            for each in bins.values():
                each.expire(now - MAX_AGE_SECONDS)
            self._series[key] = {number: each for number, each in bins.items() if each.samples()}
            if not self._series[key]:
                del self._series[key]
