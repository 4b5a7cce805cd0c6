"""Fits how the peak of a resource follows the size of a request, and of those served beside it.

    peak = base + carried * rest + slope * (shape(size) + overlap * sum of shape(each other size))

`carried` is 1 where a request's memory comes on top of whatever the process holds, as with a leak, and 0
where the allocator keeps what earlier requests freed and hands it out again.

A curve of live memory leaves out the holes in glibc's heap, so `waste` is added to it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import mul
from typing import NamedTuple

from headroom.core.facts.request_peaks import PeakSample
from headroom.core.units import MIB

MIN_SAMPLES = 5
MIN_SIZE_RATIO = 2.0  # Of the largest request to the smallest.
MIN_GROWTH_BYTES = 16 * MIB  # Between those two.
MIN_EXPLAINED = 0.6  # The share of the peaks' variance.
MAX_EXTRAPOLATION = 100  # Times the largest request seen.
NOISE_BYTES = MIB / 4  # No fit counts as closer than this.
TERM_EVIDENCE = 8.0  # The F statistic at which a curve, a plateau or a carried level is believed.
BELOW_WEIGHT = 0.5  # Of a sample below the curve, which may have missed its peak.
USUAL_OVERLAP_QUANTILE = 0.9
THREAD_HEAP_BYTES = 64 * MIB  # glibc extends a thread's arena by this much at a time.
MAX_GROWN_WASTE_BYTES = 512 * MIB  # Holes stop growing, since glibc maps each block of over 32 MiB by itself.

# The shares of the largest request's cost that go with the square and the cube of its size.
_CURVED = ((0.1, 0.0), (0.2, 0.0), (0.35, 0.0), (0.5, 0.0), (0.75, 0.0), (1.0, 0.0), (0.5, 0.5), (0.0, 1.0))


class CostShape(NamedTuple):
    """Cost against size, scaled so that `unit` bytes cost 1 unless it levels off first."""

    unit: int
    square: float = 0.0
    cube: float = 0.0
    plateau: float = math.inf  # The size from which it is flat.

    def at(self, size: float) -> float:
        x = min(size, self.plateau) / self.unit
        return x * (1 - self.square - self.cube + x * (self.square + x * self.cube))


@dataclass(frozen=True, slots=True)
class CostCurve:
    """A fitted curve. `shape.unit` is the largest request that it was fitted to."""

    shape: CostShape
    carried: float
    overlap: float  # 1 if requests served together add up, and 0 if they take turns.
    base: float = 0.0
    slope: float = 0.0
    squared_error: float = 0.0
    slope_error: float = 0.0
    mean_load: float = 0.0
    explained: float = 0.0
    usual_others: tuple[int, ...] = ()  # The requests beside it that a prediction allows for.
    highest_peak: int = 0
    waste: float = 0.0  # The most that holes would have added to the largest request.

    def load(self, size: float, others: Sequence[int]) -> float:
        beside = self.overlap * sum(map(self.shape.at, others)) if self.overlap and others else 0.0
        return self.shape.at(size) + beside

    def expected(self, sample: PeakSample) -> float:
        return self.base + self.carried * sample.rest + self.slope * self.load(sample.size, sample.others)

    def peak(self, size: float, rest: int) -> float:
        """A cautious estimate of the level that a request would reach, from a level of `rest`."""
        load = self.load(size, self.usual_others)
        # What is held above every peak seen cannot be left over from those requests.
        held = self.carried * rest + (1 - self.carried) * max(0, rest - self.highest_peak)
        doubt = self.slope_error * max(0.0, load - self.mean_load)
        return self.base + held + self.slope * load + doubt + self._waste_at(size)

    def _waste_at(self, size: float) -> float:
        """Holes grow no faster than the request's own cost. Where there are any, it may strand a heap too."""
        beyond = self.shape.at(size) - 1
        grown = self.waste + min(self.waste, self.slope) * beyond
        stranded = min(THREAD_HEAP_BYTES, 2 * self.waste) * min(1.0, max(0.0, beyond))
        return min(grown + stranded, max(self.waste, MAX_GROWN_WASTE_BYTES))

    def largest_within(self, ceiling: float, rest: int) -> int | None:
        """The largest request whose peak stays under `ceiling`; None if that is far beyond any seen."""
        low, high = 0, MAX_EXTRAPOLATION * self.shape.unit
        if self.peak(high, rest) <= ceiling:
            return None
        while high - low > 1 + low // 1000:
            middle = (low + high) // 2
            low, high = (middle, high) if self.peak(middle, rest) <= ceiling else (low, middle)
        return low


def fit_cost(samples: Sequence[PeakSample]) -> CostCurve | None:
    """None unless size explains the peaks, and they still grow at the largest size seen."""
    risen = [sample for sample in samples if sample.has_risen]
    if len(risen) < MIN_SAMPLES or not _is_varied(risen):
        return None
    curve = _best_curve(risen)
    # Larger requests that raised nothing, though the curve says that they should have, show a plateau.
    if cheap := [s for s in samples if s.size > curve.shape.unit and s.peak < curve.expected(s)]:
        risen += cheap
        curve = _best_curve(risen)
    if not _is_explained(curve, risen) or _may_be_a_leak(curve, risen, samples):
        return None
    curve = _straightened(curve, risen)
    weights = [1.0 if sample.peak >= curve.expected(sample) else BELOW_WEIGHT for sample in risen]
    by_overlap = sorted(samples, key=lambda sample: curve.load(0, sample.others))
    return replace(
        _fit(curve, risen, weights),
        usual_others=by_overlap[int(USUAL_OVERLAP_QUANTILE * len(samples))].others if curve.overlap else (),
        highest_peak=max(sample.peak for sample in risen),
        # A smaller request leaves holes that the largest would have filled.
        waste=max(0.0, *(s.wasted - curve.slope * max(0.0, 1 - curve.shape.at(s.size)) for s in risen)),
    )


def _is_varied(samples: Sequence[PeakSample]) -> bool:
    sizes, peaks = sorted(sample.size for sample in samples), [sample.peak for sample in samples]
    has_middle = any(1.1 * sizes[0] < size < sizes[-1] / 1.1 for size in sizes)
    is_wide = sizes[-1] >= MIN_SIZE_RATIO * sizes[0]
    return has_middle and is_wide and max(peaks) - min(peaks) >= MIN_GROWTH_BYTES


def _penalty(samples: Sequence[PeakSample]) -> float:
    """By how many times one more term must shrink the squared error."""
    return 1 + TERM_EVIDENCE / (len(samples) - 3)


def _best_curve(samples: Sequence[PeakSample]) -> CostCurve:
    """The closest fit, where each departure from a straight line must earn its place."""
    overlaps = (1.0, 0.5, 0.0) if any(sample.others for sample in samples) else (1.0,)
    peaks = {carried: _centred([s.peak - carried * s.rest for s in samples]) for carried in (0.0, 0.5, 1.0)}
    spreads = {carried: _dot(values, values) for carried, values in peaks.items()}
    least_error, penalty = len(samples) * NOISE_BYTES**2, _penalty(samples)
    scored = []
    for shape in _shapes(samples):
        own = [shape.at(sample.size) for sample in samples]
        beside = [sum(map(shape.at, sample.others)) for sample in samples]
        # A plateau counts twice: believed wrongly, it silences a warning.
        terms = 2 if shape.plateau < math.inf else bool(shape.square or shape.cube)
        for overlap in overlaps:
            loads = _centred([a + overlap * b for a, b in zip(own, beside, strict=True)])
            load_spread = _dot(loads, loads) + 1e-12
            for carried, values in peaks.items():
                error = max(least_error, spreads[carried] - _dot(loads, values) ** 2 / load_spread)
                scored.append((error * penalty ** (terms + (carried > 0)), shape, carried, overlap))
    _, shape, carried, overlap = min(scored, key=lambda each: each[0])
    return _fit(CostCurve(shape, carried, overlap), samples, [1.0] * len(samples))


def _straightened(curve: CostCurve, samples: Sequence[PeakSample]) -> CostCurve:
    """Samples that missed their peak can bend a line, so a bend must also show in the upper ones alone."""
    if not (curve.shape.square or curve.shape.cube):
        return curve
    scatter = math.sqrt(curve.squared_error / len(samples))
    upper = [sample for sample in samples if sample.peak >= curve.expected(sample) - scatter / 2]
    if len(upper) < 2 * MIN_SAMPLES or _best_curve(upper).shape[1:] != CostShape(1)[1:]:
        return curve
    return _fit(replace(curve, shape=CostShape(curve.shape.unit)), samples, [1.0] * len(samples))


def _centred(values: Sequence[float]) -> list[float]:
    mean = sum(values) / len(values)
    return [value - mean for value in values]


def _dot(left: Sequence[float], right: Sequence[float]) -> float:
    return float(sum(map(mul, left, right)))


def _shapes(samples: Sequence[PeakSample]) -> Iterator[CostShape]:
    largest = max(sample.size for sample in samples)
    yield CostShape(largest)
    yield from (CostShape(largest, square, cube) for square, cube in _CURVED)
    yield from (CostShape(largest, plateau=largest * share) for share in (0.75, 0.6, 0.45, 0.3, 0.15, 0.05))


def _fit(curve: CostCurve, samples: Sequence[PeakSample], weights: Sequence[float]) -> CostCurve:
    """Weighted least squares for the base and the slope."""
    loads = [curve.load(sample.size, sample.others) for sample in samples]
    peaks = [sample.peak - curve.carried * sample.rest for sample in samples]
    total = sum(weights)
    mean_load, mean_peak = (_dot(weights, values) / total for values in (loads, peaks))
    load_spread, covariance, peak_spread = 1e-12, 0.0, 1.0
    for weight, load, peak in zip(weights, loads, peaks, strict=True):
        load, peak = load - mean_load, peak - mean_peak
        load_spread += weight * load * load
        covariance += weight * load * peak
        peak_spread += weight * peak * peak
    slope = covariance / load_spread
    squared_error = max(peak_spread - slope * covariance, total * NOISE_BYTES**2)
    return replace(
        curve,
        base=mean_peak - slope * mean_load,
        slope=slope,
        squared_error=squared_error,
        slope_error=math.sqrt(squared_error / (len(samples) - 2) / load_spread),
        mean_load=mean_load,
        explained=1 - squared_error / peak_spread,
    )


def _is_explained(curve: CostCurve, samples: Sequence[PeakSample]) -> bool:
    growth = curve.slope * (1 - curve.shape.at(min(sample.size for sample in samples)))
    # Many curves are tried, again and again, so a few samples must fit very well.
    least_t_statistic = 4 + 60 / (len(samples) - 2) ** 2
    return (
        curve.shape.plateau == math.inf
        and growth >= MIN_GROWTH_BYTES
        and curve.explained >= MIN_EXPLAINED
        and curve.slope >= least_t_statistic * curve.slope_error
    )


def _may_be_a_leak(curve: CostCurve, risen: Sequence[PeakSample], samples: Sequence[PeakSample]) -> bool:
    """Peaks also follow size if each request leaks the same and requests happen to grow."""
    rises = [sample.peak - sample.rest for sample in risen]
    if curve.squared_error * _penalty(risen) < _dot(_centred(rises), _centred(rises)):
        return False
    # An allocator that keeps what is freed looks the same, until smaller requests come and raise nothing.
    reused = [s for s in samples if not s.has_risen and s.peak > curve.expected(s) + curve.slope / 4]
    return len(reused) < 2 or sorted(rises)[len(rises) // 2] < curve.slope / 20
