"""The stretch of a series over which it has lately grown, and the statistics that tell causes apart."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise

from headroom.analysis.growth.series import Point

MIN_POINTS = 12
MIN_SECONDS = 45.0
SAME_GROWTH_RATIO = 1.15  # If twice as long a look back finds less than this much more, it began within it.
LEVEL_RATIO = 0.03  # Of the growth: so near to its start or its end, a series counts as level.

Measure = Callable[[Point], float]


def smooth(values: Sequence[float]) -> list[float]:
    """Medians of three, which drop a spike and leave a rise as it is. Each end takes its neighbour's."""
    inner = [sorted(three)[1] for three in zip(values, values[1:], values[2:], strict=False)]
    return [inner[0], *inner, inner[-1]]


def find_episode(points: Sequence[Point], least_bytes: float) -> "GrowthEpisode | None":
    """The latest growth of at least `least_bytes`, without the level time before it or most of that after."""
    if len(points) < MIN_POINTS:
        return None
    times, held = [point.time for point in points], smooth([point.held for point in points])

    def start_of(seconds: float) -> int:
        return bisect_left(times, times[-1] - seconds)

    def growth_in(seconds: float) -> float:
        return held[-1] - held[start_of(seconds)]

    seconds = MIN_SECONDS
    while (
        start_of(seconds)
        and not least_bytes <= growth_in(seconds) > growth_in(2 * seconds) / SAME_GROWTH_RATIO
    ):
        seconds *= 2
    first = min(range(start_of(2 * seconds), len(points)), key=held.__getitem__)
    growth = held[-1] - held[first]
    if growth < least_bytes:
        return None
    first = max(i for i in range(first, len(points)) if held[i] <= held[first] + LEVEL_RATIO * growth)
    top = next(i for i in range(first, len(points)) if held[i] >= held[-1] - LEVEL_RATIO * growth)
    end = max(bisect_left(times, times[top] + (times[top] - times[first]) / 2), first + MIN_POINTS) + 1
    return GrowthEpisode(points[max(0, first - 1) : end])


class GrowthEpisode:
    """Points over which memory grew, cut into quarters by time. The two at the ends only steady the rest."""

    def __init__(self, points: Sequence[Point]) -> None:
        self.points = points
        self.start, self.end = points[1], points[-2]
        self.seconds = self.end.time - self.start.time
        times = [point.time for point in points]
        self.cuts = [1, *(bisect_left(times, self.start.time + self.seconds * k / 4) for k in (1, 2, 3))]
        self.cuts.append(len(points) - 2)
        self.growth = self.rise(lambda point: point.held)

    @property
    def is_long_enough(self) -> bool:
        has_quarters = all(end - start >= 2 for start, end in pairwise(self.cuts))
        return has_quarters and len(self.points) >= MIN_POINTS and self.seconds >= MIN_SECONDS

    @property
    def top_at(self) -> float:
        held = smooth([point.held for point in self.points])
        near = held[-1] - LEVEL_RATIO * abs(self.growth)
        return next(point.time for point, level in zip(self.points, held, strict=True) if level >= near)

    def rises(self, measure: Measure) -> list[float]:
        """How much a level rose in each quarter."""
        values = smooth([measure(point) for point in self.points])
        return [values[end] - values[start] for start, end in pairwise(self.cuts)]

    def rise(self, measure: Measure) -> float:
        values = smooth([measure(point) for point in self.points])
        return values[-1] - values[0]

    def means(self, measure: Measure) -> list[float]:
        """A level's mean in each quarter."""
        quarters = (self.points[start : end + 1] for start, end in pairwise(self.cuts))
        return [sum(map(measure, quarter)) / len(quarter) for quarter in quarters]

    def steps(self, measure: Measure) -> list[float]:
        return [after - before for before, after in pairwise(map(measure, self.points))]

    def worst_fall(self, measure: Measure) -> float:
        highest, worst = -math.inf, 0.0
        for value in smooth([measure(point) for point in self.points]):
            highest = max(highest, value)
            worst = max(worst, highest - value)
        return worst

    def slope(self, measure: Measure, of: Measure, beside: Sequence[Measure]) -> tuple[float, float]:
        """How `measure` moves with `of` from point to point, net of `beside`, and its standard error.

        Any two things that rise over time are correlated. Their changes are so only if they are linked.
        """
        columns = [self.steps(each) for each in (*beside, of, measure)]
        for done in range(len(beside)):
            columns[done + 1 :] = [_residuals(column, columns[done]) for column in columns[done + 1 :]]
        xs, ys = columns[-2:]
        if (spread := _dot(xs, xs)) < 1:
            return 0.0, math.inf
        left = _residuals(ys, xs)
        return _dot(xs, ys) / spread, math.sqrt(_dot(left, left) / max(1, len(xs) - len(columns)) / spread)

    def misfit(self, measure: Measure, count: Measure) -> float:
        """How badly `measure` follows a count, at a rate for each quarter, as a negative log-likelihood."""
        ys, xs, seconds = self.steps(measure), self.steps(count), self.steps(lambda point: point.time)
        squares = 0.0
        for start, end in pairwise([0, *self.cuts[1:-1], len(ys)]):
            counted = sum(xs[start:end])
            rate = max(0.0, sum(ys[start:end])) / counted if counted > 0 else 0.0
            squares += sum((ys[i] - rate * xs[i]) ** 2 / seconds[i] for i in range(start, end))
        return (len(ys) - 4) / 2 * math.log(squares + 1)


def _dot(xs: Sequence[float], ys: Sequence[float]) -> float:
    return sum(x * y for x, y in zip(xs, ys, strict=True))


def _residuals(ys: Sequence[float], xs: Sequence[float]) -> list[float]:
    spread = _dot(xs, xs)
    slope = _dot(xs, ys) / spread if spread > 1e-9 else 0.0
    return [y - slope * x for x, y in zip(xs, ys, strict=True)]
